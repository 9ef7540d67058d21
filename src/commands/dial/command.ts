/** For `kubectl fairlead migrate`: which frontends answer this node, and one of its pods. */
import { Resolver } from "node:dns/promises";
import { codeOf } from "../../fault.ts";
import { readProcesses } from "../../host/processes.ts";
import { printJson } from "../shared/output.ts";
import { inNetworkOf } from "../shared/pod-network.ts";
import { probe } from "../shared/probe.ts";

const DNS = "/dns";

/** Even a server's error is an answer. */
function answersDns(server: string): Promise<boolean> {
  const resolver = new Resolver({ timeout: 2000, tries: 1 });
  resolver.setServers([server]);
  return resolver.resolveSoa("cluster.local").then(
    () => true,
    (error) => codeOf(error) !== "ETIMEOUT" && codeOf(error) !== "ECONNREFUSED",
  );
}

async function answers(target: string): Promise<[string, boolean]> {
  if (target.endsWith(DNS)) return [target, await answersDns(target.slice(0, -DNS.length))];
  return [target, (await probe([target], "tcp")).get(target) === "open"];
}

/** From the oldest pod, so that two runs mostly choose the same. Nothing, if that ends meanwhile. */
async function fromPod(targets: readonly string[]): Promise<object> {
  const [oldest] = readProcesses()
    .filter(({ name, hostNetwork }) => !hostNetwork && name === "pause")
    .sort((a, b) => a.started - b.started);
  if (!oldest) return {};
  return inNetworkOf<object>(oldest.pid, ["dial", "--no-pod", ...targets]).then(
    (answers) => ({ [`the pod of process ${oldest.pid}`]: Object.values(answers)[0] }),
    () => ({}),
  );
}

/** Each target is address:port, with /dns after it for a lookup over UDP. */
export async function dial(targets: readonly string[], { pod }: { pod: boolean }): Promise<void> {
  const [own, ofPod] = await Promise.all([Promise.all(targets.map(answers)), pod ? fromPod(targets) : {}]);
  await printJson({ "the node": Object.fromEntries(own), ...ofPod });
}
