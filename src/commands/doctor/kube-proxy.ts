import { type Finding, notChecked, ok, orOk, SEE_THE_NODE, warning } from "../../model/finding.ts";
import { firstFew } from "../../model/text.ts";
import { loadNative } from "../../native.ts";
import { labelOf } from "../../netfilter/rules.ts";
import { askProxy, isKubeProxy } from "../shared/kube-proxy.ts";
import { hostListeners } from "../shared/listeners.ts";
import { agentIsRunning } from "../shared/state.ts";
import type { NodeUnderCheck } from "./node.ts";

const METRICS_PORT = 10249;
const HEALTH_PORT = 10256;
const REMOVE = "Once Fairlead is ready on this node, run: kubectl fairlead migrate";

/** Empty if whatever listens there gives no answer. */
async function proxyMode(host: string): Promise<string> {
  return (await askProxy({ host, port: METRICS_PORT }, "/proxyMode"))?.trim() ?? "";
}

export async function kubeProxy(node: NodeUnderCheck): Promise<Finding[]> {
  const listeners = hostListeners().filter(({ protocol }) => protocol === "tcp");
  const modes = await Promise.all(
    listeners.filter(({ port }) => port === METRICS_PORT).map(({ addr }) => proxyMode(addr)),
  );
  const { all, seesNode } = node.processes();
  const signs = [
    ...all.filter(isKubeProxy).map(({ pid }) => `it is process ${pid}`),
    ...modes
      .filter((mode) => /^(iptables|ipvs|nftables)$/.test(mode))
      .map((mode) => `port ${METRICS_PORT} answers in ${mode} mode`),
  ];
  if (signs.length > 0) return [warning(`kube-proxy is running: ${firstFew(signs)}.`, REMOVE)];

  const held = listeners.find(({ port }) => port === METRICS_PORT || port === HEALTH_PORT);
  if (held && !modes.includes("fairlead")) {
    const state = node.state();
    if (!state || !agentIsRunning(state))
      return [
        warning(
          `Port ${held.port} is taken, probably by kube-proxy.`,
          `This names the process: ss -lntp sport = :${held.port}`,
        ),
      ];
  }
  if (seesNode) return [ok("kube-proxy is not running.")];
  // A kube-proxy that started after the agent finds these ports taken, and runs without them.
  return [
    notChecked(
      "kube-proxy is not on its usual ports, but the node's processes cannot be seen from here.",
      SEE_THE_NODE,
    ),
  ];
}

export async function kubeProxyRules(node: NodeUnderCheck): Promise<Finding[]> {
  const { tables, unread } = await node.ruleset();
  const left = [
    ...tables.filter(({ name, chains }) => name === "kube-proxy" || chains.has("KUBE-SERVICES")).map(labelOf),
    ...loadNative()
      .links()
      .flatMap(({ name }) => (name === "kube-ipvs0" ? ["the device kube-ipvs0"] : [])),
  ];
  if (left.length === 0) return orOk([...unread], "kube-proxy has left no rules.");
  return [
    warning(
      `kube-proxy's rules are there, and go stale once it stops: ${firstFew(left)}.`,
      "Run `kubectl fairlead migrate`. Without the chart, run `kube-proxy --cleanup` once it has stopped.",
    ),
  ];
}
