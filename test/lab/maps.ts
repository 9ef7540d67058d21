/** A node's pinned maps, read and written as the agent does. */
import { spawnSync } from "node:child_process";
import type { Settings, Timeouts } from "../../src/datapath/maps/layout.ts";
import { exists, openTables, type Tables } from "../../src/datapath/maps/tables.ts";
import { DROP_REASONS } from "../../src/datapath/nftables/tag.ts";
import { HISTORY } from "../../src/datapath/state/layouts.ts";
import { objectPath } from "../../src/datapath/state/load.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative } from "../../src/native.ts";
import type { Node } from "./network/node.ts";

export function tablesOf(node: Node): Tables {
  const native = loadNative();
  const pins = new Pins(node.bpffs);
  const open = (name: string) => native.openMap(pins.path("maps", name));
  return openTables(
    native.openObject(objectPath(pins.version() === HISTORY.version ? "conntrack" : "legacy")),
    native.possibleCpus(),
    open,
  );
}

/** The drops that the nftables table has counted, by the number of their reason. */
function tableDrops(node: Node): Map<number, number> {
  const command = [`--net=/run/netns/${node.namespace}`, "nft", "list set inet fairlead drops"];
  const counts = spawnSync("nsenter", command, { encoding: "utf8" }).stdout.matchAll(
    /0:(\w+) counter packets (\d+)/g,
  );
  return new Map(Array.from(counts, ([, id = "", packets]) => [Number.parseInt(id, 16), Number(packets)]));
}

/** Gives a function that tells how many drops of each reason there have been since this call. */
export function watchDrops(node: Node): () => Record<string, number> {
  const { drops, zones } = tablesOf(node);
  const read = () => {
    const counts = new Map(Array.from(drops.entries(), ([reason, count]) => [reason, Number(count)]));
    const inTable = exists(zones) ? tableDrops(node) : undefined;
    for (const [reason, id] of Object.entries(DROP_REASONS))
      counts.set(reason, (counts.get(reason) ?? 0) + (inTable?.get(id) ?? 0));
    return counts;
  };
  const before = read();
  return () => {
    const since = [...read()].map(([reason, count]) => [reason, count - (before.get(reason) ?? 0)]);
    return Object.fromEntries(since.filter(([, count]) => count !== 0));
  };
}

/** Until the agent next checks its maps, so stop it first. */
export function setTimeouts(node: Node, seconds: Partial<Timeouts>): void {
  const { settings } = tablesOf(node);
  const now = settings.get(0) as Settings;
  settings.set(0, { ...now, seconds: { ...now.seconds, ...seconds } });
}

/** The client's entry of each flow to a port. */
export function flowsTo(node: Node, port: number) {
  const entries = [...tablesOf(node).flows.entries()];
  return entries.filter(([key, { translation }]) => translation.side === "client" && key.dport === port);
}
