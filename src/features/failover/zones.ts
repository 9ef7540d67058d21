/** What failures mean for a port's plan. */
import { type Backend, type BackendSet, isIn, type Pool, type PortPlan } from "../../plan/plan.ts";
import { poolsOf } from "../../plan/shares.ts";

/** Each by its `backendId`. The limit on ejections may leave a failing backend in. */
export interface Failures {
  readonly failing: ReadonlySet<string>;
  readonly ejected: Readonly<Record<BackendSet, ReadonlySet<string>>>;
}

/** Only topology hints keep a ready backend out of its pool's Cluster set. */
function isStandby({ state, inClusterSet }: Backend): boolean {
  return state === "ready" && !inClusterSet;
}

/** The backends that failed stay in the set, so that they are still probed, and affinity returns with them. */
function leaveZoneIfFailed(pool: Pool, failing: ReadonlySet<string>): Pool {
  const all = [...pool.backends];
  if (all.some(([id, { inClusterSet }]) => inClusterSet && !failing.has(id))) return pool;
  const widened = all.map(
    ([id, each]) => [id, isStandby(each) ? { ...each, inClusterSet: true } : each] as const,
  );
  return { ...pool, backends: new Map(widened) };
}

function countStandby(pools: readonly Pool[]): number {
  const inUse = pools.filter(({ weight }) => weight > 0);
  const ids = new Set<string>();
  for (const { backends } of inUse) for (const [id, backend] of backends) if (isStandby(backend)) ids.add(id);
  for (const id of ids) if (inUse.some(({ backends }) => backends.get(id)?.inClusterSet)) ids.delete(id);
  return ids.size;
}

/** A pool whose members have all failed gives its share to the others, whatever the limit on ejections. */
function withheldFrom(
  set: BackendSet,
  pools: readonly Pool[],
  { failing, ejected }: Failures,
): ReadonlySet<string> {
  const members = pools.map(({ weight, backends }) =>
    [...backends].flatMap(([id, backend]) =>
      weight > 0 && backend.state === "ready" && isIn(backend, set) ? id : [],
    ),
  );
  const failed = members.filter((ids) => ids.every((id) => failing.has(id)));
  return failed.length < members.length ? new Set([...ejected[set], ...failed.flat()]) : ejected[set];
}

/** For a port that has failover. Most of a zone may be ejected, which is too much to pass over, so those get no slot. */
export function withFailures(port: PortPlan, failures: Failures | undefined): PortPlan {
  const standby = countStandby(poolsOf(port));
  if (!failures) return standby > 0 ? { ...port, standby } : port;
  const pools = poolsOf(port).map((pool) => leaveZoneIfFailed(pool, failures.failing));
  const withheld = {
    cluster: withheldFrom("cluster", pools, failures),
    local: withheldFrom("local", pools, failures),
  };
  return standby === 0 ? { ...port, withheld } : { ...port, withheld, pools, standby: countStandby(pools) };
}
