import { readdirSync } from "node:fs";
import { join } from "node:path";
import { codeOf, Fault } from "../fault.ts";
import type { Process } from "../host/processes.ts";
import { ownerOf } from "../inspect/ports.ts";
import { firstFew } from "../model/text.ts";
import { readTextFile } from "../text-file.ts";
import { type Finding, notChecked, ok, orOk, warning } from "./finding.ts";
import { kernelIsAtLeast } from "./host.ts";
import type { NodeUnderCheck } from "./node.ts";

const SIDECARS: readonly string[] = ["pilot-agent", "linkerd2-proxy", "kuma-dp", "ztunnel"];
const NESTED_RUNTIMES: readonly string[] = ["dockerd", "kubelet", "k3s-server", "k3s-agent"];
const MESH_PLUGINS: readonly string[] = ["istio-cni", "linkerd-cni", "kuma-cni"];
const CONTROL_PLANE = /\/(istiod(-.+)?|linkerd-proxy-injector|kuma-control-plane)$/;

interface Plugin {
  readonly file: string;
  readonly type: string;
}

function pluginsIn(file: string): Plugin[] {
  const plugins: Plugin[] = [];
  try {
    JSON.parse(readTextFile(file), (key, value: unknown) => {
      if (key === "type" && typeof value === "string") plugins.push({ file, type: value });
      return value;
    });
  } catch (error) {
    throw new Fault(
      `${file} cannot be read (${codeOf(error) ?? "not JSON"}). Mend the file, or run doctor as root.`,
    );
  }
  return plugins;
}

/** The runtime uses the first file by name, and Multus hands on to the others. */
function activePlugins(folder: string): Plugin[] {
  const remedy = "Run doctor on the node once the CNI is installed, or name its folder with --cni-conf-dir.";
  let names: string[];
  try {
    names = readdirSync(folder);
  } catch (error) {
    throw new Fault(`${folder} cannot be read (${codeOf(error)}). ${remedy}`);
  }
  const [first, ...rest] = names
    .filter((name) => /\.(conf|conflist|json)$/.test(name))
    .sort()
    .map((name) => join(folder, name));
  if (first === undefined) throw new Fault(`${folder} has no CNI configuration. ${remedy}`);
  const plugins = pluginsIn(first);
  return plugins.some(({ type }) => type.startsWith("multus"))
    ? [...plugins, ...rest.flatMap(pluginsIn)]
    : plugins;
}

export function portmap({ cniConfDir }: NodeUnderCheck): Finding[] {
  const findings = activePlugins(cniConfDir)
    .filter(({ type }) => type === "portmap")
    .map(({ file }) =>
      warning(
        `${file} has the portmap plugin, which writes netfilter rules for the hostPorts that Fairlead serves.`,
        "Take portmap out of the CNI's plugin list once Fairlead runs and you will not go back to kube-proxy.",
      ),
    );
  return orOk(findings, "The CNI's configuration has no portmap.");
}

function pluginsAmong(folder: string, wanted: (type: string) => boolean): string[] {
  try {
    return activePlugins(folder).flatMap(({ type }) => (wanted(type) ? [`the CNI plugin ${type}`] : []));
  } catch (error) {
    // The portmap check reports an unreadable configuration, and there are other signs.
    if (error instanceof Fault) return [];
    throw error;
  }
}

function resolvesForPods(node: NodeUnderCheck): boolean {
  return node.state()?.tables.settings.get(0)?.podSockets ?? node.socketLb !== "host";
}

function inPods(processes: readonly Process[], names: readonly string[]): string[] {
  return processes
    .filter(({ name, hostNetwork }) => !hostNetwork && names.includes(name))
    .map(({ name, pid }) => `${name} (${pid})`);
}

export function podNetworks(node: NodeUnderCheck): Finding[] {
  const services = [...(node.state()?.tables.services.entries() ?? [])];
  if (!resolvesForPods(node) || services.some(([, { socketLb }]) => socketLb === "host"))
    return [ok("Pods' TCP keeps the Service's address, for all Services or for annotated ones.")];
  const signs = [
    ...pluginsAmong(node.cniConfDir, (type) => type.startsWith("multus")),
    ...inPods(node.processes().all, NESTED_RUNTIMES).map((process) => `a pod's own ${process}`),
  ];
  if (signs.length === 0) return [ok("No sign of a pod with a network of its own was seen from here.")];
  return [
    warning(
      `Pods may have networks of their own: ${firstFew(signs)}. Their routes and NAT rules see a backend's address and not the Service's.`,
      "Annotate the Services that they dial with fairlead/socket-lb=host, or run the agent with --socket-lb=host.",
    ),
  ];
}

export function bandwidth(node: NodeUnderCheck): Finding[] {
  if (kernelIsAtLeast(6, 6)) return [ok("This kernel lets the bandwidth plugin share a veth with Fairlead.")];
  const findings = activePlugins(node.cniConfDir)
    .filter(({ type }) => type === "bandwidth")
    .map(({ file }) =>
      warning(
        `${file} has the bandwidth plugin. Before Linux 6.6 it cannot share a veth with Fairlead, so a pod with an egress limit fails to start, or is not served.`,
        "Upgrade to 6.6, or set no egress limit, by annotation or in that file.",
      ),
    );
  return orOk(findings, "The CNI's configuration has no bandwidth plugin.");
}

export async function crio(node: NodeUnderCheck): Promise<Finding[]> {
  const { tables, unread } = await node.ruleset();
  const findings = tables
    .filter(({ name, chains }) => name === "crio-hostports" || chains.has("CRIO-HOSTPORTS-MASQ"))
    .map(({ label }) =>
      warning(
        `CRI-O writes rules for the hostPorts that Fairlead serves, in ${label}.`,
        "Once Fairlead runs, set disable_hostport_mapping = true in CRI-O's configuration.",
      ),
    );
  return orOk([...findings, ...unread], "CRI-O has written no hostPort rules.");
}

export function mesh(node: NodeUnderCheck): Finding[] {
  const tables = node.state()?.tables;
  if (!resolvesForPods(node)) return [ok("With --socket-lb=host, sidecars see the ClusterIP.")];
  const { all, seesNode } = node.processes();
  const services = new Set([...(tables?.names.entries() ?? [])].map(([, name]) => ownerOf(name)));
  const signs = [
    ...inPods(all, SIDECARS).map((process) => `the proxy ${process}`),
    ...pluginsAmong(node.cniConfDir, (type) => MESH_PLUGINS.includes(type)),
    ...[...services].filter((name) => CONTROL_PLANE.test(name)).map((name) => `the Service ${name}`),
  ];
  if (signs.length > 0)
    return [
      warning(
        `There is a mesh: ${firstFew(signs)}. Under --socket-lb=all its sidecars see a backend's address and not the ClusterIP, and Istio's waypoints are passed by.`,
        "Run the agent with --socket-lb=host.",
      ),
    ];
  if (seesNode) return [ok("No sidecar of Istio, Linkerd or Kuma runs here.")];
  return [
    notChecked(
      "No mesh was found, but the pods' processes cannot be seen from here.",
      "Run doctor on the node. If pods have sidecars, set --socket-lb=host.",
    ),
  ];
}
