import { readdirSync } from "node:fs";
import { join } from "node:path";
import { codeOf, Fault } from "../fault.ts";
import { ownerOf } from "../inspect/ports.ts";
import { firstFew } from "../model/text.ts";
import { readTextFile } from "../text-file.ts";
import { type Finding, notChecked, ok, orOk, warning } from "./finding.ts";
import type { NodeUnderCheck } from "./node.ts";

const SIDECARS: readonly string[] = ["pilot-agent", "linkerd2-proxy", "kuma-dp"];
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
        "Once Fairlead runs, take portmap out of the CNI's plugin list.",
      ),
    );
  return orOk(findings, "The CNI's configuration has no portmap.");
}

function meshPlugins(folder: string): string[] {
  try {
    return activePlugins(folder).flatMap(({ type }) =>
      MESH_PLUGINS.includes(type) ? [`the CNI plugin ${type}`] : [],
    );
  } catch (error) {
    // The portmap check reports an unreadable configuration, and there are other signs of a mesh.
    if (error instanceof Fault) return [];
    throw error;
  }
}

export function mesh(node: NodeUnderCheck): Finding[] {
  const tables = node.state()?.tables;
  const podSockets = tables?.settings.get(0)?.podSockets ?? node.socketLb !== "host";
  if (!podSockets) return [ok("With --socket-lb=host, sidecars see the ClusterIP.")];
  const { all, seesNode } = node.processes();
  const services = new Set([...(tables?.names.entries() ?? [])].map(([, name]) => ownerOf(name)));
  const signs = [
    ...all
      .filter(({ name, hostNetwork }) => !hostNetwork && SIDECARS.includes(name))
      .map(({ name, pid }) => `the sidecar ${name} (${pid})`),
    ...meshPlugins(node.cniConfDir),
    ...[...services].filter((name) => CONTROL_PLANE.test(name)).map((name) => `the Service ${name}`),
  ];
  if (signs.length > 0)
    return [
      warning(
        `There is a mesh: ${firstFew(signs)}. Under --socket-lb=all its sidecars see a backend's address and not the ClusterIP.`,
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
