/** Follows the IPv4 sets of the table as its rules do. */
import { readElements } from "../../../src/datapath/nftables/read.ts";
import type { NftSet } from "../../../src/datapath/nftables/set.ts";
import { PORT_BLOCK, SETS, TABLE } from "../../../src/datapath/nftables/sets.ts";
import { FRONTEND, TAG } from "../../../src/datapath/nftables/tag.ts";
import type { Nftables } from "../../../src/native-nftables.ts";
import { type FrontendKey, frontendId } from "../../../src/plan/plan.ts";

const rowsOf = (nftables: Nftables, set: NftSet) => readElements(nftables, set).map(({ values }) => values);

function intervalsOf(nftables: Nftables, set: NftSet): Buffer[] {
  const records: Buffer[] = [];
  nftables.listElements(TABLE, set.name);
  for (let part = nftables.nextElements(); part; part = nftables.nextElements())
    for (let at = 0; at < part.records.length; at += set.recordSize)
      records.push(part.records.subarray(at, at + set.recordSize));
  return records;
}

/** The backend that each id is translated to. */
export function tableBackends(nftables: Nftables): Map<unknown, string> {
  const rows = [SETS.backends.IPv4, SETS.rangeBackends.IPv4].flatMap((set) => rowsOf(nftables, set));
  return new Map(rows.map(([id, addr, port = 0]) => [id, `${addr}:${port}`]));
}

function frontendsIn(nftables: Nftables, rangePorts: readonly number[]): [FrontendKey, number][] {
  const entry = (
    addr: unknown,
    protocol: unknown,
    port: unknown,
    value: unknown,
    match: FrontendKey["match"],
  ) => [{ addr, protocol: protocol === 6 ? "tcp" : "udp", port, match }, value] as [FrontendKey, number];
  const [ports, otherPorts] = [SETS.ports, SETS.otherPorts].map(
    (set) => new Set(rowsOf(nftables, set).flat()),
  );
  return [
    ...rowsOf(nftables, SETS.frontends.IPv4).map(([addr, protocol, port, value]) =>
      entry(addr, protocol, port, value, "address"),
    ),
    ...rowsOf(nftables, SETS.nodePorts.IPv4).map(([protocol, port, value]) =>
      entry("0.0.0.0", protocol, port, value, "node_port"),
    ),
    ...intervalsOf(nftables, SETS.tcpPortRanges.IPv4).flatMap((record) =>
      rangePorts
        .filter((port) => record.readUInt16BE(4) <= port && port <= record.readUInt16BE(12))
        .map((port) =>
          entry(record.subarray(0, 4).join("."), 6, port, record.readUInt32LE(16), "port_range"),
        ),
    ),
  ].filter(([{ match, port }]) => {
    const block = port - (port % PORT_BLOCK);
    return ports?.has(block) && (match === "address" || otherPorts?.has(block));
  });
}

/** For each frontend and origin, the backends that may answer, and for each frontend those of the /24 ranges that may ask. */
export function tableRoutes(nftables: Nftables, rangePorts: readonly number[], ranges: readonly string[]) {
  const backends = tableBackends(nftables);
  const slots = [SETS.slots1, SETS.slots8].flatMap((set) => rowsOf(nftables, set));
  const admitted = intervalsOf(nftables, SETS.sourceRanges.IPv4).map(
    (record) => `${record.readUInt32BE(0)} ${record.subarray(4, 8).join(".")}/24`,
  );
  const routes = new Map<string, string[]>();
  for (const [key, value] of frontendsIn(nftables, rangePorts)) {
    const service = value & FRONTEND.service;
    for (const [origin, isLocal] of [
      ["inside", FRONTEND.local],
      ["outside", FRONTEND.outsideLocal],
    ] as const) {
      const own = slots.filter(([set]) => set === (value & isLocal ? service | FRONTEND.local : service));
      const names = own.map((row) => backends.get(Number(row.at(-1)) & TAG.id) ?? "nothing");
      routes.set(`${frontendId(key)} ${origin}`, [...new Set(names)].sort());
    }
    const admits = (cidr: string) =>
      !(value & FRONTEND.hasSourceRanges) || admitted.includes(`${service} ${cidr}`);
    routes.set(`${frontendId(key)} admits`, ranges.filter(admits));
  }
  return routes;
}
