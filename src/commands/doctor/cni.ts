import { readdirSync } from "node:fs";
import { join } from "node:path";
import { hasTcx } from "../../datapath/kernel-support.ts";
import { codeOf, Fault } from "../../fault.ts";
import { type Finding, ok, orOk, warning } from "../../model/finding.ts";
import { loadNative } from "../../native.ts";
import { labelOf } from "../../netfilter/rules.ts";
import { readTextFile } from "../../text-file.ts";
import type { NodeUnderCheck } from "./node.ts";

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
  const remedy =
    "Once the CNI is installed, run `kubectl fairlead doctor`, or name its folder with --cni-conf-dir.";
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

/** A pod with netfilter rules of its own is not resolved in connect(), but nothing shows a pod's routes. */
export function podNetworks(node: NodeUnderCheck): Finding[] {
  const tables = node.state()?.tables;
  const resolvesForPods = tables?.settings.get(0)?.podSockets ?? node.socketLb !== "host";
  if (
    !resolvesForPods ||
    [...(tables?.services.entries() ?? [])].some(([, { socketLb }]) => socketLb === "host")
  )
    return [ok("Pods' TCP keeps the Service's address, for all Services or for annotated ones.")];
  const multus = activePlugins(node.cniConfDir).find(({ type }) => type.startsWith("multus"));
  if (!multus) return [ok("The CNI's configuration gives pods no second network.")];
  return [
    warning(
      `The CNI plugin ${multus.type} gives pods second networks. Their routes see a backend's address and not the Service's.`,
      "Annotate the Services that they dial with fairlead/socket-lb=host, or run the agent with --socket-lb=host.",
    ),
  ];
}

export function bandwidth(node: NodeUnderCheck): Finding[] {
  const findings = activePlugins(node.cniConfDir)
    .filter(({ type }) => type === "bandwidth" && !hasTcx(loadNative()))
    .map(({ file }) =>
      warning(
        `${file} has the bandwidth plugin. This kernel has no TCX, so it cannot share a veth with Fairlead, and a pod with an egress limit may fail to start.`,
        "Upgrade to Linux 6.6, or set no egress limit, by annotation or in that file.",
      ),
    );
  return orOk(findings, "No bandwidth plugin is in the way.");
}

export async function crio(node: NodeUnderCheck): Promise<Finding[]> {
  const { tables, unread } = await node.ruleset();
  const findings = tables
    .filter(({ name, chains }) => name === "crio-hostports" || chains.has("CRIO-HOSTPORTS-MASQ"))
    .map((table) =>
      warning(
        `CRI-O writes rules for the hostPorts that Fairlead serves, in ${labelOf(table)}.`,
        "Once Fairlead runs, set disable_hostport_mapping = true in CRI-O's configuration.",
      ),
    );
  return orOk([...findings, ...unread], "CRI-O has written no hostPort rules.");
}
