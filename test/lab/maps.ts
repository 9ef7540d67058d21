/** A node's pinned maps, read and written as the agent does. */
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { openTables, type Tables } from "../../src/datapath/maps/tables.ts";
import { DROP_REASONS } from "../../src/datapath/nftables/tag.ts";
import { HISTORY } from "../../src/datapath/state/layouts.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative, OBJECT_PATH } from "../../src/native.ts";
import { releaseOf } from "./agent.ts";
import type { Node } from "./network/node.ts";

const RELEASED_OBJECT = fileURLToPath(new URL("dist/fairlead.bpf.o", releaseOf("0.2.0")));
const isCurrent = (node: Node) => new Pins(node.bpffs).version() === HISTORY.version;

export function tablesOf(node: Node): Tables {
  const native = loadNative();
  const pins = new Pins(node.bpffs);
  const open = (name: string) => native.openMap(pins.path("maps", name));
  return openTables(
    native.openObject(isCurrent(node) ? OBJECT_PATH : RELEASED_OBJECT),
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
  const { drops } = tablesOf(node);
  const read = () => {
    const counts = new Map(Array.from(drops.entries(), ([reason, count]) => [reason, Number(count)]));
    const inTable = isCurrent(node) ? tableDrops(node) : undefined;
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
