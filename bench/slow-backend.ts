/** Latency when one of four backends is slow, by algorithm and beside kube-proxy. */
import type { ApiServer } from "../test/lab/api/server.ts";
import { ipv4 } from "../test/lab/family.ts";
import { KubeProxy } from "../test/lab/kube-proxy.ts";
import { Lab } from "../test/lab/lab.ts";
import { PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { median, quantile, type Recorder, rotated } from "./samples.ts";
import { startQueue, type Tool } from "./tools.ts";

/** At random, the slow one is busy 80% of the time. */
const SERVICE_TIMES_MS = [4, 4, 4, 20];
const [PER_SECOND, REQUESTS] = [160, 800];

interface Candidate {
  readonly name: string;
  readonly client: Tool;
  readonly address: string;
}

async function candidatesOn(lab: Lab, proxy: string, algorithms: readonly string[]): Promise<Candidate[]> {
  const backends = [lab.podOnA, lab.podOnB, await lab.addPod(lab.nodeA), await lab.addPod(lab.nodeB)];
  for (const [i, pod] of backends.entries()) await startQueue(pod, "serve", SERVICE_TIMES_MS[i] ?? 0);
  const client = await startQueue(lab.client, "ask", PER_SECOND, REQUESTS);
  const ports = [{ port: PORTS.greet, targetPort: PORTS.greet }];
  const candidates: Candidate[] = [];
  for (const algorithm of algorithms) {
    const web = await lab.service({
      annotations: { "fairlead/algorithm": algorithm },
      ports,
      backends,
      serve: false,
    });
    candidates.push({ name: `${proxy}, ${algorithm}`, client, address: web.clusterIP(ipv4) });
  }
  return candidates;
}

export async function measureSlowBackend(api: ApiServer, rounds: number, record: Recorder): Promise<void> {
  progress("A slow backend");
  const ours = await Lab.start({ cni: "routed", ipv6: false });
  const theirs = await Lab.start({ store: api, cni: "routed", ipv6: false, agents: false });
  const candidates = [
    ...(await candidatesOn(ours, "Fairlead", ["least-connections", "round-robin", "random"])),
    ...(await candidatesOn(theirs, "nftables", ["random"])),
  ];
  await (await KubeProxy.start(theirs.nodeA, api)).sync();
  for (const round of range(rounds)) {
    for (const { name, client, address } of rotated(candidates, round)) {
      const latencies = await client.tell(address, round).numbers();
      record("slowMedian", name, median(latencies));
      record("slowP99", name, quantile(latencies, 0.99));
    }
  }
  await Promise.all([ours.close(), theirs.close()]);
}
