/** Each kind of traffic on each path, under each proxy. The proxies keep running. */
import { carriedBy } from "../test/kernel/fast-path/support.ts";
import { inPodRange } from "../test/lab/addresses.ts";
import type { ApiServer } from "../test/lab/api/server.ts";
import { type CniName, cnis } from "../test/lab/network/network.ts";
import { CANDIDATES, on, PATHS, type Path } from "./names.ts";
import { type Live, TO_POD_A, TO_POD_B } from "./objects.ts";
import { hasProxy, type NodePair, openPair } from "./pair.ts";
import { KINDS, type Recorder } from "./samples.ts";
import { type Runner, takeTurn, takeTurns } from "./traffic.ts";

interface Course {
  readonly cni: CniName;
  readonly services: readonly Live[];
  readonly by: "IPv4" | "IPv6" | "pod" | "externalIP";
}

const COURSES: Readonly<Record<Path, Course>> = {
  [PATHS.routed]: { cni: "routed", services: TO_POD_A, by: "IPv4" },
  [PATHS.bridge]: { cni: "bridge", services: TO_POD_A, by: "IPv4" },
  [PATHS.ipv6]: { cni: "routed", services: TO_POD_A, by: "IPv6" },
  [PATHS.direct]: { cni: "routed", services: TO_POD_A, by: "pod" },
  [PATHS.routes]: { cni: "routed", services: TO_POD_B, by: "IPv4" },
  [PATHS.vxlan]: { cni: "bridge", services: TO_POD_B, by: "IPv4" },
  [PATHS.outside]: { cni: "routed", services: TO_POD_B, by: "externalIP" },
};

function runnerOn(path: Path, { candidate, cni, clients }: NodePair): Runner | undefined {
  const { by, services, cni: wanted } = COURSES[path];
  const name = on(candidate, path);
  if (cni !== wanted || (candidate === CANDIDATES.floorAgain && path !== PATHS.routed)) return undefined;
  if (by === "externalIP") {
    const addresses = services.map(({ externalIP }) => externalIP);
    return hasProxy(candidate) ? { name, client: clients.outside, addresses } : undefined;
  }
  const family = by === "IPv6" ? by : "IPv4";
  const direct = by === "pod" || !hasProxy(candidate);
  const addresses = services.map(({ pod, clusterIP }) => (direct ? inPodRange(pod, 2) : clusterIP)[family]);
  return { name, client: clients.pod, addresses };
}

async function checkFastPath(pair: NodePair): Promise<void> {
  const { nodes } = pair.lab;
  const carried = (): number => nodes.reduce((sum, node) => sum + carriedBy(node), 0);
  for (const runner of Object.values(PATHS).flatMap((path) => runnerOn(path, pair) ?? [])) {
    for (const kind of ["tcp", "udp", "throughput"] as const) {
      const before = carried();
      await takeTurn(runner, kind);
      if (carried() === before) throw new Error(`The fast path carried no ${kind} for ${runner.name}.`);
    }
  }
  if (!nodes.every(carriedBy)) throw new Error("The fast path carried nothing on a node that has it.");
}

export async function openPairs(api: ApiServer): Promise<NodePair[]> {
  const pairs: NodePair[] = [];
  for (const candidate of Object.values(CANDIDATES)) {
    for (const cni of candidate === CANDIDATES.floorAgain ? (["routed"] as const) : cnis)
      pairs.push(await openPair(candidate, cni, api));
  }
  return pairs;
}

export async function measurePaths(
  pairs: readonly NodePair[],
  rounds: number,
  record: Recorder,
): Promise<void> {
  const measures = Object.fromEntries(KINDS.map((kind) => [kind, kind]));
  // Those that are compared with each other are next to each other.
  const runners = Object.values(PATHS).flatMap((path) => pairs.flatMap((pair) => runnerOn(path, pair) ?? []));
  for (const pair of pairs) if (pair.candidate === CANDIDATES.fast) await checkFastPath(pair);
  await takeTurns(runners, measures, rounds, record);
}
