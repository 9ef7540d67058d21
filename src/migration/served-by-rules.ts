/** Reads from the kernel which frontends kube-proxy's rules serve, and with which backends. */
import { canonical, familyOf, UNSPECIFIED, withPort } from "../model/address.ts";
import type { Family } from "../model/records.ts";
import { optionOf, type SavedTable, savedTables } from "./iptables.ts";
import { virtualServices } from "./ipvs.ts";
import type { Mode } from "./kube-proxy.ts";
import { KUBE_PROXY_TABLE, listTable, nftTables, targetsIn } from "./nftables.ts";

/** The backends of each frontend, as `backendId` gives them, by `ruleKey`. */
export type Served = Map<string, readonly string[]>;

/** A NodePort has the unspecified address of its family. */
export function ruleKey(protocol: string, addr: string, port: number | string): string {
  return `${protocol} ${canonical(addr) ?? addr} ${port}`;
}

interface Chain {
  readonly next: string[];
  readonly backends: string[];
}

function backendsFrom(chains: ReadonlyMap<string, Chain>, name: string): string[] {
  const chain = chains.get(name);
  return chain ? [...chain.backends, ...chain.next.flatMap((next) => backendsFrom(chains, next))] : [];
}

function readNat({ family, rules }: SavedTable, served: Served): void {
  const chains = new Map<string, Chain>();
  for (const { chain, target, line } of rules) {
    const entry = chains.get(chain) ?? { next: [], backends: [] };
    chains.set(chain, entry);
    if (target === "DNAT") entry.backends.push(optionOf(line, "--to-destination") ?? "");
    else entry.next.push(target);
  }
  for (const { chain, target, line } of rules) {
    if (!/^KUBE-(SERVICES|NODEPORTS)$/.test(chain) || !/^KUBE-(SVC|SVL|EXT|FW)-/.test(target)) continue;
    const addr =
      chain === "KUBE-SERVICES" ? (optionOf(line, "-d")?.split("/")[0] ?? "") : UNSPECIFIED[family];
    served.set(
      ruleKey(optionOf(line, "-p") ?? "", addr, optionOf(line, "--dport") ?? ""),
      backendsFrom(chains, target),
    );
  }
}

function readNftTable(text: string, family: Family, served: Served): void {
  const chains = new Map<string, Chain>();
  for (const [, name = "", body = ""] of text.matchAll(/^\tchain (\S+) \{\n((?:\t\t.*\n)*)/gm)) {
    chains.set(name, {
      next: [...body.matchAll(/(?:goto|jump) ([^\s,]+)/g)].map(([, next = ""]) => next),
      backends: targetsIn(body),
    });
  }
  const elements = text.matchAll(
    /(?:([\da-f.:]+) \. )?(tcp|udp|sctp) \. (\d+) : goto ((?:service|local|external)-[^\s,]+)/g,
  );
  for (const [, addr = UNSPECIFIED[family], protocol = "", port = "", chain = ""] of elements)
    served.set(ruleKey(protocol, addr, port), backendsFrom(chains, chain));
}

const READERS: Readonly<Record<Mode, (served: Served) => Promise<void>>> = {
  async iptables(served) {
    for (const table of await savedTables()) if (table.name === "nat") readNat(table, served);
  },
  async nftables(served) {
    for (const table of (await nftTables()).filter(({ name }) => name === KUBE_PROXY_TABLE))
      readNftTable(await listTable(table), table.family === "ip" ? "IPv4" : "IPv6", served);
  },
  async ipvs(served) {
    for (const { protocol, addr, port, servers } of await virtualServices()) {
      const backends = servers
        .filter(({ weight }) => weight > 0)
        .map((server) => withPort(server.addr, server.port));
      // IPVS has a NodePort once for each address of the node.
      for (const each of [addr, UNSPECIFIED[familyOf(addr)]])
        served.set(ruleKey(protocol, each, port), backends);
    }
  },
};

/** Leaves out the rules of other families, which may be from before or half written. */
export async function servedByRules(mode: Mode, families: readonly Family[]): Promise<Served> {
  const served: Served = new Map();
  await READERS[mode](served);
  return new Map([...served].filter(([key]) => families.includes(familyOf(key.split(" ")[1] ?? ""))));
}
