/** A node that dies, beside kube-proxy, and what failover costs while all is well. */
import { setTimeout as sleep } from "node:timers/promises";
import { cutOff, dialWhile } from "../test/kernel/failover/support.ts";
import type { ApiServer } from "../test/lab/api/server.ts";
import { ipv4 } from "../test/lab/family.ts";
import { KubeProxy } from "../test/lab/kube-proxy.ts";
import { Lab } from "../test/lab/lab.ts";
import { PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { type Recorder, TIMELINE } from "./samples.ts";
import { FAILOVER_COST, WITH_FAILOVER } from "./targets.ts";
import { startClient, startServer, type Tool } from "./tools.ts";
import { takeTurns } from "./traffic.ts";

const PER_SECOND = 10;

/** When each connection began, in seconds from the cut, and whether it failed. */
type Trace = [at: number, failed: boolean][];

async function traceDeath(name: string, api: ApiServer): Promise<Trace> {
  const lab = await Lab.start({ store: api, cni: "routed", ipv6: false, agents: false });
  if (name !== "nftables")
    await lab.startAgent(lab.nodeA, { flags: name === WITH_FAILOVER ? ["--failover"] : [] });
  const web = await lab.service({ backends: [lab.podOnA, lab.podOnB] });
  if (name === "nftables") await (await KubeProxy.start(lab.nodeA, api)).sync();
  let cutAt = 0;
  const dials = await dialWhile(
    () => lab.client.dial(web.clusterIP(ipv4), 80),
    PER_SECOND,
    async () => {
      await sleep(500 - TIMELINE.from * 1000);
      await cutOff(lab, lab.nodeB);
      cutAt = performance.now();
      await sleep(TIMELINE.to * 1000);
    },
  );
  await lab.close();
  return dials.map(({ at, error }) => [(at - cutAt) / 1000, error !== undefined]);
}

function failedPercent(trace: Trace, from: number, to: number): number {
  const within = trace.filter(([at]) => at >= from && at < to);
  return (100 * within.filter(([, failed]) => failed).length) / within.length;
}

export async function measureDeadNode(api: ApiServer, rounds: number, record: Recorder): Promise<void> {
  for (const name of [WITH_FAILOVER, "Fairlead", "nftables"]) {
    progress(`A dead node: ${name}`);
    const all: Trace = [];
    for (const _ of range(rounds)) {
      const trace = await traceDeath(name, api);
      record("lastFailure", name, trace.findLast(([, failed]) => failed)?.[0] ?? 0);
      record("lateFailures", name, failedPercent(trace, 3, TIMELINE.to));
      all.push(...trace);
    }
    for (let at = TIMELINE.from; at < TIMELINE.to; at += TIMELINE.step)
      record("failuresOverTime", name, failedPercent(all, at, at + TIMELINE.step));
  }
}

interface CostCandidate {
  readonly name: string;
  readonly lab: Lab;
  readonly clients: Readonly<Record<"failoverSocket" | "failoverPacket", Tool>>;
  readonly addresses: Readonly<Record<"failoverSocket" | "failoverPacket", string>>;
}

async function costCandidate(name: string): Promise<CostCandidate> {
  const lab = await Lab.start({ cni: "routed", ipv6: false, agents: false });
  await lab.startAgent(lab.nodeA, {
    flags: name === FAILOVER_COST.on ? ["--failover"] : [],
  });
  const backends = [lab.podOnA, await lab.addPod(lab.nodeA)];
  const ports = [{ port: PORTS.greet, targetPort: PORTS.greet }];
  const web = await lab.service({ externalIPs: true, ports, backends, serve: false });
  for (const pod of backends) await startServer(pod, "a");
  const clients = {
    failoverSocket: await startClient(lab.client),
    failoverPacket: await startClient(lab.outside),
  };
  return {
    name,
    lab,
    clients,
    addresses: { failoverSocket: web.clusterIP(ipv4), failoverPacket: web.externalIP(ipv4) },
  };
}

export async function measureFailoverCost(rounds: number, record: Recorder): Promise<void> {
  progress("Failover while all is well");
  const candidates: CostCandidate[] = [];
  for (const name of Object.values(FAILOVER_COST)) candidates.push(await costCandidate(name));
  for (const measure of ["failoverSocket", "failoverPacket"] as const) {
    const runners = candidates.map(({ name, clients, addresses }) => ({
      name,
      client: clients[measure],
      addresses: [addresses[measure]],
    }));
    await takeTurns(runners, { connect: measure }, rounds, record);
  }
  for (const { lab } of candidates) await lab.close();
}
