import { setTimeout as sleep } from "node:timers/promises";
import { protocols } from "./family.ts";
import type { Lab } from "./lab.ts";
import type { Service } from "./objects/service.ts";
import { servicePaths } from "./table.ts";
import { slowdown } from "./wait.ts";

const LONGEST_MS = 600_000;
const PATHS = [
  "ClusterIP from a pod",
  "ClusterIP from the node",
  "NodePort from the node's localhost",
  "NodePort of node-a from outside",
];

export interface Report {
  readonly requests: number;
  /** Each request that failed, and each open socket whose backend or source port changed. */
  readonly faults: string[];
}

export interface TrafficOptions {
  /** Whether to make new connections, and whether to keep sockets open and use them again. Both by default. */
  readonly fresh?: boolean;
  readonly lasting?: boolean;
  /** False leaves out the NodePort on localhost, which kube-proxy does not serve. */
  readonly localhost?: boolean;
  /** Between the requests of each path. */
  readonly pauseMs?: number;
}

/** Keeps TCP and UDP going through a NodePort Service, from a pod, the node and outside, until it is stopped. */
export async function startTraffic(
  lab: Lab,
  web: Service,
  { fresh = true, lasting = true, localhost = true, pauseMs = 25 * slowdown }: TrafficOptions = {},
): Promise<() => Promise<Report>> {
  const report = { requests: 0, faults: [] as string[] };
  const steps: (() => Promise<void>)[] = [];
  const routes = servicePaths
    .filter((path) => PATHS.includes(path.name) && (localhost || path.origin !== "localhost"))
    .flatMap((path) =>
      lab.families.flatMap((family) => protocols.map((protocol) => ({ path, family, protocol }))),
    );

  for (const { path, family, protocol } of routes) {
    const [host, target] = [path.from(lab), path.to(lab, web, family)];
    const fault = (what: string) => report.faults.push(`${path.name}, ${family.name} ${protocol}: ${what}`);
    if (fresh) {
      steps.push(async () => {
        const { error } = await host.dial(...target, { protocol });
        if (error) fault(`a new connection gave ${error} at ${new Date().toISOString()}`);
      });
    }
    if (lasting) {
      const socket = await host.open(...target, { protocol });
      const first = JSON.stringify(await socket.ask());
      steps.push(async () => {
        const answer = await socket.ask();
        if (answer.error || JSON.stringify(answer) !== first)
          fault(`${first} became ${JSON.stringify(answer)}`);
      });
    }
  }

  let end = performance.now() + LONGEST_MS;
  const loops = steps.map(async (step) => {
    while (performance.now() < end && report.faults.length < 20) {
      await step();
      report.requests++;
      await sleep(pauseMs * (0.5 + Math.random()));
    }
  });
  // A test that fails before it stops the traffic closes the lab under it.
  for (const loop of loops) loop.catch(() => {});
  return async () => {
    end = 0;
    await Promise.all(loops);
    return report;
  };
}
