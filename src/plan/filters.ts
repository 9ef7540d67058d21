/** Which devices the detour of bpf/legacy/packet/filter.h needs, for pods whose veths have a tc filter. */
import type { Link } from "../native.ts";

/** bpf/legacy/packet/filter.h has the same address. */
export const FILTER_EXIT_MAC: string = "02:fa:14:1e:ad:00";

const PREFIX = "fairlead";
/** A device's name has room for seven more digits, and the flag on a packet for a little more. */
const MAX_INDEX = 9_999_999;

/** The macvlan that takes the packets of a routed veth once they have passed its filter. */
export function filterExitName(veth: number): string {
  return `${PREFIX}${veth}`;
}

export function vethOf(exit: Link): number {
  return Number(exit.name.slice(PREFIX.length)) || 0;
}

export function isFilterExit({ kind, name, mac }: Link): boolean {
  return kind === "macvlan" && mac === FILTER_EXIT_MAC && name.startsWith(PREFIX);
}

export interface FilterPlan {
  /** The veths whose packets can take the detour now, and their bridges. */
  readonly ready: ReadonlySet<number>;
  /** The veths that still need a macvlan. */
  readonly missing: readonly Link[];
  /** The macvlans that no veth needs, or that someone has set down. */
  readonly surplus: readonly Link[];
}

export function planFilters(links: readonly Link[], filteredPods: readonly Link[]): FilterPlan {
  const exits = new Map(links.filter(isFilterExit).map((link) => [link.name, link]));
  const bridges = new Set(links.filter(({ kind }) => kind === "bridge").map(({ index }) => index));
  const ready = new Set<number>();
  const missing: Link[] = [];
  for (const veth of filteredPods.filter(({ index }) => index <= MAX_INDEX)) {
    const name = filterExitName(veth.index);
    if (bridges.has(veth.master)) ready.add(veth.index).add(veth.master);
    else if (exits.get(name)?.up && exits.delete(name)) ready.add(veth.index);
    else if (veth.master === 0) missing.push(veth);
  }
  return { ready, missing, surplus: [...exits.values()] };
}
