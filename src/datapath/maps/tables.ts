import type { BpfMap, BpfObject } from "../../native.ts";
import { type Codec, codecFor, enumMembers } from "./codec.ts";
import type { Layout } from "./layout.ts";
import { Table } from "./table.ts";

export type Tables = { readonly [N in keyof Layout]: Table<Layout[N][0], Layout[N][1]> };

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

/** The object gives the layouts, and need not be loaded. Each map is opened when it is first used. */
export function openTables(object: BpfObject, cpus: number, open: (name: string) => BpfMap): Tables {
  const shapes = new Map(object.maps().map((shape) => [shape.name, shape]));
  const tableOf = (name: string): Table<unknown, unknown> => {
    const shape = shapes.get(name);
    if (!shape?.key || !shape.value) throw new Error(`the BPF object has no BTF for ${name}`);
    const value = shape.type.startsWith("percpu_") ? sumOverCpus(cpus) : codecFor(shape.value);
    return new Table<unknown, unknown>(name, open(name), codecFor(shape.key), value);
  };
  const opened: Record<string, Table<unknown, unknown>> = {};
  const get = (_: unknown, short: string): unknown => {
    // `await` asks for this.
    if (short === "then") return undefined;
    opened[short] ??= tableOf(`fl_${short}`);
    return opened[short];
  };
  return new Proxy(opened, { get }) as unknown as Tables;
}

/** For a map of one entry that tells the programs whether a feature is in use. */
export function setSwitch(table: Table<number, boolean>, on: boolean): void {
  if (table.get(0) !== on) table.set(0, on);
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
  "load_counts",
  "attempts",
  "ejected",
  "addresses",
  "devices",
];

export function boundedTables(tables: Tables): Pick<Table<unknown, unknown>, "name" | "map">[] {
  return BOUNDED.map((name) => tables[name]);
}
