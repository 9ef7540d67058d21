/** A copy of the lab whose two nodes both run one candidate. */
import type { ApiServer } from "../test/lab/api/server.ts";
import { KubeProxy } from "../test/lab/kube-proxy.ts";
import { Lab } from "../test/lab/lab.ts";
import { type CniName, FAST_PATH } from "../test/lab/network/network.ts";
import type { Node } from "../test/lab/network/node.ts";
import { CANDIDATES, type Candidate } from "./names.ts";
import { PROGRAMS_ON_A, PROGRAMS_ON_B, TO_POD_A, TO_POD_B } from "./objects.ts";
import { progress } from "./progress.ts";
import { startClient, startServer, type Tool } from "./tools.ts";

export interface NodePair {
  readonly candidate: Candidate;
  readonly cni: CniName;
  readonly lab: Lab;
  readonly clients: { readonly pod: Tool; readonly outside: Tool };
}

export const hasProxy = (candidate: Candidate): boolean =>
  candidate !== CANDIDATES.floor && candidate !== CANDIDATES.floorAgain;

async function startProxy(candidate: Candidate, lab: Lab, node: Node, api: ApiServer): Promise<void> {
  if (candidate === "nftables" || candidate === "iptables")
    await KubeProxy.start(node, api, { mode: candidate });
  else await lab.startAgent(node, { flags: candidate === CANDIDATES.fast ? FAST_PATH : [] });
}

export async function openPair(candidate: Candidate, cni: CniName, api: ApiServer): Promise<NodePair> {
  progress(`Two nodes with ${candidate}, ${cni}`);
  const lab = await Lab.start({ cni, store: api, agents: false });
  await Promise.all([startServer(lab.podOnA, "a"), startServer(lab.podOnB, "b")]);
  const services = [...TO_POD_A.slice(0, 1), ...TO_POD_B.slice(0, 1), PROGRAMS_ON_A, PROGRAMS_ON_B];
  // In this order, the routes end up at node-a.
  for (const node of hasProxy(candidate) ? [lab.nodeB, lab.nodeA] : []) {
    await startProxy(candidate, lab, node, api);
    for (const { externalIP } of services) await lab.route(externalIP, node);
  }
  const clients = { pod: await startClient(lab.client), outside: await startClient(lab.outside) };
  return { candidate, cni, lab, clients };
}
