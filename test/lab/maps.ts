/** A node's pinned maps, read and written as the agent does. */
import type { Settings, Timeouts } from "../../src/datapath/maps/layout.ts";
import { openTables, type Tables } from "../../src/datapath/maps/tables.ts";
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

/** Gives a function that tells how many drops of each reason there have been since this call. */
export function watchDrops(node: Node): () => Record<string, number> {
  const { drops } = tablesOf(node);
  const before = new Map(drops.entries());
  return () => {
    const since = [...drops.entries()].map(([reason, n]) => [reason, Number(n - (before.get(reason) ?? 0n))]);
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
