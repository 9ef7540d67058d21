import type { BpfMap, BpfObject } from "../../native.ts";
import { type Codec, codecFor, enumMembers } from "./codec.ts";
import type { Layout } from "./layout.ts";
import { Table } from "./table.ts";

export type Tables = { readonly [N in keyof Layout]: Table<Layout[N][0], Layout[N][1]> };

const NAMES: readonly (keyof Layout)[] = [
  "frontends",
  "services",
  "names",
  "slots",
  "backends",
  "maglev",
  "ranges",
  "ext_ranges",
  "ports",
  "port_ranges",
  "port_spans",
  "cluster_ips",
  "svc_cidrs",
  "svc_bounds",
  "zones",
  "affinity",
  "udp_flows",
  "udp_streams",
  "version",
  "settings",
  "keys",
  "addresses",
  "devices",
  "wiring",
  "macs",
  "pod_cidrs",
  "flows",
  "flow_ports",
  "flow_table",
  "handover",
  "connections",
  "loads",
  "attempts",
  "suspects",
  "ejected",
  "heard",
  "listen_until",
  "monitor",
  "fast_devices",
  "fast_path",
  "fast_packets",
  "xdp_devices",
  "xdp_packets",
  "drops",
];

function sumOverCpus(cpus: number): Codec<bigint> {
  return {
    size: 8 * cpus,
    read(buffer, at) {
      let sum = 0n;
      for (let cpu = 0; cpu < cpus; cpu++) sum += buffer.readBigUInt64LE(at + 8 * cpu);
      return sum;
    },
    write: (buffer, at, value) => buffer.writeBigUInt64LE(value, at),
  };
}

const NO_BYTES: Codec<unknown> = { size: 0, read: () => undefined, write: () => {} };

/** Stands for a map that only the other packet path has. It reads as empty, and cannot be written. */
const ABSENT = {
  lookup: () => undefined,
  read: () => ({ count: 0, keys: Buffer.alloc(0), values: Buffer.alloc(0) }),
} as unknown as BpfMap;

export function exists({ map }: Pick<Table<unknown, unknown>, "map">): boolean {
  return map !== ABSENT;
}

/** The object gives the layouts, and need not be loaded. */
export function openTables(object: BpfObject, cpus: number, open: (name: string) => BpfMap): Tables {
  const shapes = new Map(object.maps().map((shape) => [shape.name, shape]));
  const tables = NAMES.map((short): [string, Table<unknown, unknown>] => {
    const name = `fl_${short}`;
    const shape = shapes.get(name);
    if (!shape) return [short, new Table(name, ABSENT, NO_BYTES, NO_BYTES)];
    if (!shape.key || !shape.value) throw new Error(`the BPF object has no BTF for ${name}`);
    const value = shape.type.startsWith("percpu_") ? sumOverCpus(cpus) : codecFor(shape.value);
    return [short, new Table<unknown, unknown>(name, open(name), codecFor(shape.key), value)];
  });
  return Object.fromEntries(tables) as unknown as Tables;
}

export function dropReasonsOf(object: BpfObject): string[] {
  const type = object.maps().find(({ name }) => name === "fl_drops")?.key;
  return type?.kind === "enum" ? [...enumMembers(type).keys()].filter((reason) => reason !== "none") : [];
}

/** The maps that can fill up. The others forget their oldest entries. */
const BOUNDED: readonly (keyof Layout)[] = [
  "frontends",
  "services",
  "backends",
  "slots",
  "maglev",
  "ranges",
  "ext_ranges",
  "port_ranges",
  "cluster_ips",
  "loads",
  "attempts",
  "ejected",
  "flows",
  "addresses",
  "devices",
];

export function boundedTables(tables: Tables): Pick<Table<unknown, unknown>, "name" | "map">[] {
  return BOUNDED.map((name) => tables[name]).filter(exists);
}
