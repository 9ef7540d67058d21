/** Compares the agent with the kube-proxy beside it. */

import { guardsIn } from "../../config/guards.ts";
import { argumentsOf } from "../../host/processes.ts";
import { type Finding, fatal, ok, orOk, warning } from "../../model/finding.ts";
import { isKubeProxy, settingsAt } from "../shared/kube-proxy.ts";
import { agentProcesses } from "./flags.ts";
import type { Guards, NodeUnderCheck } from "./node.ts";

const REMEDIES: Readonly<Record<string, (value: string) => string>> = {
  nodePortAddresses: (value) =>
    `Set the chart's value nodePortAddresses to [${value}], or to [all] if you mean that.`,
  masqueradeAll: () =>
    "Give the agent --masquerade-all, or --masquerade-all=false, in the chart's extraArgs or config.",
  clusterCIDR: (value) => `Set the chart's value clusterCIDR to ${value}.`,
};

/** For a kube-proxy whose process is out of sight. */
async function askKubeProxy(): Promise<Guards> {
  const settings = await settingsAt({ host: "127.0.0.1", port: 10249 });
  const text = (name: string): string => String(settings.get(name) || "");
  return {
    nodePortAddresses: text("nodeportaddresses") || (text("mode") === "nftables" ? "primary" : ""),
    masqueradeAll: text("masqueradeall"),
    clusterCIDR: text("clustercidr") || text("clustercidrs"),
  };
}

function guardsOfAgent(node: NodeUnderCheck): Guards | undefined {
  if (node.agentArgs) return guardsIn(node.agentArgs, "/");
  const [agent] = agentProcesses(node);
  return agent && guardsIn(agent.args, `/proc/${agent.pid}/root`);
}

/** Fairlead serves localhost in every mode, which opens nothing to other hosts. */
const comparable = (list: string): string =>
  list
    .split(",")
    .filter((item) => item !== "localhost")
    .sort()
    .join();

export async function kubeProxySettings(node: NodeUnderCheck): Promise<Finding[]> {
  const pid = node.processes().all.find(isKubeProxy)?.pid;
  const guards = pid ? guardsIn(argumentsOf(pid).slice(1), `/proc/${pid}/root`) : await askKubeProxy();
  const theirs = Object.entries(guards).flatMap(([name, value]) =>
    value && value !== "false" ? { name, value } : [],
  );
  if (theirs.length === 0) return [ok("No kube-proxy here has a setting that the agent must share.")];
  const all = theirs.map(({ name, value }) => `${name}: ${value}`).join("; ");
  const ours = guardsOfAgent(node);
  if (!ours)
    return [ok(`The agent must share these settings of kube-proxy's, which helm install sees to: ${all}.`)];
  const findings = theirs.flatMap(({ name, value }) => {
    const [own, remedy] = [ours[name], REMEDIES[name]?.(value) ?? ""];
    if (own === undefined) return fatal(`kube-proxy has ${name}: ${value}, and the agent does not.`, remedy);
    if (own === "" || comparable(own) === comparable(value)) return [];
    return warning(
      `kube-proxy has ${name}: ${value}, and the agent ${own}.`,
      "If that is not meant, give both the same.",
    );
  });
  return orOk(findings, `The agent shares kube-proxy's ${all}.`);
}
