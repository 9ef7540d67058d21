/**
 * Uneven shares. A backend then stands in several slots of its set, so every algorithm follows the shares with no
 * knowledge of them, and so does a set that is only partly written.
 */
import { apportion } from "./apportion.ts";
import {
  type Backend,
  type BackendSet,
  isIn,
  type Plan,
  type Pool,
  type PortPlan,
  type SlotCounts,
} from "./plan.ts";

/** With this many, a pool's share is within a quarter of a point. */
const FEWEST_SLOTS = 400;
/** Of the backend with the least share, so that a tenth of that is still a slot. */
const SLOTS_FOR_BACKEND = 10;
const MOST_SLOTS = { ofPort: 20_000, ofService: 50_000 } as const;
/** With more, each would have too few slots. */
const MOST_PORTS = 100;
/** A backend's entry has one byte for its group. */
const GROUPS = 256;

interface Members {
  readonly weight: number;
  readonly ids: readonly string[];
}

/** Undefined if the Service can have uneven shares. */
export function whyNotWeighted({ ports }: Plan): string | undefined {
  return ports.length > MOST_PORTS
    ? `the Service has more than ${MOST_PORTS} ports, counted in each family`
    : undefined;
}

export function poolsOf({ pools, backends }: PortPlan): readonly Pool[] {
  return pools ?? [{ weight: 1, backends }];
}

/** The pools that serve the set. One whose pods are all terminating does so only if none has a ready pod. */
function membersOf(port: PortPlan, set: BackendSet): Members[] {
  const pools = poolsOf(port)
    .map(({ weight, backends }) => ({ weight, members: [...backends].filter(([, each]) => isIn(each, set)) }))
    .filter(({ weight, members }) => weight > 0 && members.length > 0);
  const ready = pools.filter(({ members }) => members.some(([, { state }]) => state === "ready"));
  return (ready.length > 0 ? ready : pools).map(({ weight, members }) => ({
    weight,
    ids: members.map(([id]) => id).sort(),
  }));
}

/** The others take up what some do not get. If there are no others, all share evenly. */
function weightsInPool(ids: readonly string[], { fractions }: PortPlan): number[] {
  const parts = ids.map((id) => fractions?.get(id) ?? 1);
  const whole = parts.filter((part) => part === 1).length;
  const spare = parts.reduce((sum, part) => sum + 1 - part, 0);
  return parts.map((part) => (whole === 0 ? 1 : part === 1 ? 1 + spare / whole : part));
}

/** Undefined if one slot for each member does the same. */
function countSlots(
  all: readonly Members[],
  set: BackendSet,
  port: PortPlan,
  most: number,
): SlotCounts | undefined {
  const isWithheld = (id: string): boolean => port.withheld?.[set].has(id) ?? false;
  const left = all
    .map(({ weight, ids }) => ({ weight, ids: ids.filter((id) => !isWithheld(id)) }))
    .filter(({ ids }) => ids.length > 0);
  const pools = (left.length > 0 ? left : all).map((pool) => ({
    ...pool,
    weights: weightsInPool(pool.ids, port),
  }));
  const isEven = pools.every(({ weights }) => weights.every((weight) => weight === 1));
  if (all.length <= 1 && isEven && !all[0]?.ids.some(isWithheld)) return undefined;

  const sum = pools.reduce((total, { weight }) => total + weight, 0);
  const leastShare = Math.min(...pools.map(({ weight, ids }) => weight / sum / ids.length));
  const wanted = 100 * Math.ceil(Math.max(FEWEST_SLOTS, SLOTS_FOR_BACKEND / leastShare) / 100);
  const members = pools.reduce((total, { ids }) => total + ids.length, 0);
  const ofPools = apportion(
    Math.min(wanted, Math.max(most, members)),
    pools.map(({ weight }) => weight),
  );
  const counts = new Map<string, number>();
  for (const [index, { ids, weights }] of pools.entries()) {
    const parts = apportion(ofPools[index] ?? 0, weights);
    for (const [nth, id] of ids.entries()) counts.set(id, (counts.get(id) ?? 0) + (parts[nth] ?? 0));
  }
  return counts;
}

function shareOutPort(port: PortPlan, most: number): PortPlan {
  const members = { cluster: membersOf(port, "cluster"), local: membersOf(port, "local") };
  const [inCluster, inLocal] = [members.cluster, members.local].map(
    (pools) => new Set(pools.flatMap(({ ids }) => ids)),
  );
  const groups = new Map<string, number>();
  const groupOf = (id: string): number => {
    const kind = [port.fractions?.get(id), ...poolsOf(port).map(({ backends }) => backends.has(id))].join();
    if (!groups.has(kind)) groups.set(kind, groups.size % GROUPS);
    return groups.get(kind) ?? 0;
  };
  const backends = new Map<string, Backend>();
  for (const [id, backend] of port.backends) {
    const [inClusterSet = false, inLocalSet = false] = [inCluster?.has(id), inLocal?.has(id)];
    backends.set(id, { ...backend, inClusterSet, inLocalSet, group: groupOf(id) || undefined });
  }
  const usesLocal = port.frontends.some(({ outside }) => outside === "local");
  const slots = {
    cluster: countSlots(members.cluster, "cluster", port, most),
    local: usesLocal ? countSlots(members.local, "local", port, most) : undefined,
  };
  return { ...port, backends, slots };
}

/** Turns what features have asked for into slots. It is the last step of a Service's plan. */
export function shareOut(ports: readonly PortPlan[]): readonly PortPlan[] {
  const asks = ({ pools, fractions }: PortPlan): boolean => pools !== undefined || fractions !== undefined;
  if (!ports.some(asks)) return ports;
  const most = Math.min(MOST_SLOTS.ofPort, Math.floor(MOST_SLOTS.ofService / ports.length));
  return ports.map((port) => (asks(port) ? shareOutPort(port, most) : port));
}
