import { codeOf, Fault, messageOf } from "../../fault.ts";
import { FEATURES } from "../../features/index.ts";
import { causeAndRemedy, type Finding, notChecked } from "../../model/finding.ts";
import { conntrack, maps, nodePorts } from "./capacity.ts";
import { bandwidth, crio, podNetworks, portmap } from "./cni.ts";
import { devices, programOrder } from "./devices.ts";
import { firewall } from "./firewall.ts";
import { flags } from "./flags.ts";
import { agent, cgroup, forwarding, kernel, privileges } from "./host.ts";
import { kernelMounts } from "./kernel-mounts.ts";
import { kubeProxy, kubeProxyRules } from "./kube-proxy.ts";
import { kubeProxySettings } from "./kube-proxy-settings.ts";
import { type DoctorOptions, type NodeUnderCheck, nodeUnderCheck } from "./node.ts";
import { acceptRules, hairpin, packetPath } from "./packet-path.ts";

const CHECKS: Readonly<Record<string, (node: NodeUnderCheck) => Finding[] | Promise<Finding[]>>> = {
  privileges,
  kernel,
  "kernel-mounts": kernelMounts,
  agent,
  "packet-path": packetPath,
  flags,
  cgroup,
  forwarding,
  "kube-proxy": kubeProxy,
  "kube-proxy-rules": kubeProxyRules,
  "kube-proxy-settings": kubeProxySettings,
  portmap,
  "cri-o": crio,
  bandwidth,
  firewall,
  "accept-rules": acceptRules,
  hairpin,
  devices,
  "program-order": programOrder,
  "pod-networks": podNetworks,
  "node-ports": nodePorts,
  maps,
  conntrack,
};

const FEATURE_CHECKS: typeof CHECKS = Object.fromEntries(
  FEATURES.flatMap(({ checks = {} }) => Object.entries(checks)).map(([name, check]) => [
    name,
    (node: NodeUnderCheck): Finding[] => {
      const state = node.state();
      return state ? check(state) : [];
    },
  ]),
);

function couldNotRun(error: unknown): Finding {
  if (error instanceof Fault) return notChecked(...causeAndRemedy(error.message));
  if (codeOf(error) === undefined) throw error;
  return notChecked(`${messageOf(error)}.`, "Run doctor as root on the node.");
}

export async function examine(options: DoctorOptions): Promise<({ check: string } & Finding)[]> {
  const node = nodeUnderCheck(options);
  const report: ({ check: string } & Finding)[] = [];
  // One at a time, since a check that blocks the event loop would make another time out.
  for (const [check, run] of Object.entries({ ...CHECKS, ...FEATURE_CHECKS })) {
    try {
      report.push(...(await run(node)).map((finding) => ({ check, ...finding })));
    } catch (error) {
      report.push({ check, ...couldNotRun(error) });
    }
  }
  return report;
}
