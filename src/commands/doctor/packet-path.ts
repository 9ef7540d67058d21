/** Checks of what the packet path needs from netfilter. */
import { readFileSync } from "node:fs";
import { notedPorts } from "../../datapath/iptables/openings.ts";
import { placementIn } from "../../datapath/iptables/placement.ts";
import { TABLE } from "../../datapath/nftables/sets.ts";
import { whyNotAgentsTable } from "../../datapath/nftables/table.ts";
import { ifReadable } from "../../host/processes.ts";
import { type Finding, fatal, ok, orOk, warning } from "../../model/finding.ts";
import { firstFew } from "../../model/text.ts";
import { loadNative } from "../../native.ts";
import { type Chain, labelOf } from "../../netfilter/rules.ts";
import { NOT_FOR_PODS, type NodeUnderCheck } from "./node.ts";

export function packetPath(node: NodeUnderCheck): Finding[] {
  const state = node.state();
  if (!state) return [ok("The agent will write its nftables table.")];
  const fault = whyNotAgentsTable(state.nftables, state.pins);
  if (fault) return [fatal(fault.cause, fault.remedy)];
  return [ok(`The nftables table ${TABLE.family} ${TABLE.name} is the one that the agent wrote.`)];
}

function isClosed(chain: Chain, ourChain: string): boolean {
  const { dropsByDefault, jumps } = placementIn(chain, ourChain);
  return dropsByDefault && jumps.length === 0;
}

export async function acceptRules(node: NodeUnderCheck): Promise<Finding[]> {
  const state = node.state();
  if (!state) return [ok("No ACCEPT rules are due in iptables.")];
  const needed = notedPorts(state.pins).length > 0 ? ["FORWARD", "INPUT"] : ["FORWARD"];
  const { tables, unread } = await node.ruleset();
  const findings = tables
    .filter(({ name, program }) => name === "filter" && program !== "nftables")
    .flatMap((table) =>
      [...table.chains]
        .filter(([name, chain]) => needed.includes(name) && isClosed(chain, `FAIRLEAD-${name}`))
        .map(([name]) =>
          warning(
            `Chain ${name} of ${labelOf(table)} drops by default, and lacks Fairlead's ACCEPT rules for ${name === "INPUT" ? "healthCheckNodePorts" : "Service traffic"}.`,
            table.program === "iptables-legacy"
              ? "Set the chart's value iptablesLegacy. Without the chart, keep this running: fairlead-iptables-legacy"
              : "Start the agent. If it runs, its log says why it cannot add them.",
          ),
        ),
    );
  return orOk(
    [...findings, ...unread],
    "Each iptables chain that drops by default has Fairlead's ACCEPT rules.",
  );
}

function filtersBridges(): boolean {
  return ["iptables", "ip6tables"].some(
    (name) => ifReadable(() => readFileSync(`/proc/sys/net/bridge/bridge-nf-call-${name}`, "utf8")) === "1\n",
  );
}

/**
 * With br_netfilter, a packet whose backend is its sender stays on the bridge, which sends none back out of its port.
 * A promiscuous bridge used to pass a copy up the stack, but today's kernels strip that copy of its NAT.
 */
export function hairpin(node: NodeUnderCheck): Finding[] {
  const native = loadNative();
  const links = filtersBridges() ? node.devices().filter(({ entry }) => entry.role.startsWith("pod")) : [];
  const findings = links.flatMap(({ link: bridge }) => {
    if (bridge.kind !== "bridge" || NOT_FOR_PODS.test(bridge.name)) return [];
    const ports = links
      .filter(({ link }) => link.master === bridge.index && native.hasHairpin(link.index) === false)
      .map(({ link }) => link.name);
    if (ports.length === 0) return [];
    return warning(
      `The bridge ${bridge.name} has no hairpin mode on ${firstFew(ports)}. A pod's UDP to itself through a Service is lost, as under kube-proxy.`,
      "Set hairpinMode in the CNI's bridge plugin. Its promiscMode does the same only on older kernels.",
    );
  });
  return orOk(
    [...findings, ...bridgedUplinks(node)],
    "No bridge keeps Service traffic from going back the way it came.",
  );
}

function bridgedUplinks(node: NodeUnderCheck): Finding[] {
  const devices = filtersBridges() ? node.devices() : [];
  const hasNic = (index: number): boolean =>
    devices.some(({ link, entry }) => entry.role === "uplink_port" && link.master === index);
  return devices
    .filter(({ link }) => link.kind === "bridge" && hasNic(link.index))
    .map(({ link }) =>
      warning(
        `br_netfilter filters the uplink ${link.name}. What comes in by a NIC of that bridge cannot reach a backend beyond the same NIC, as under kube-proxy.`,
        "Set net.bridge.bridge-nf-call-iptables and bridge-nf-call-ip6tables to 0. Then give a bridge of pods nf_call_iptables 1 and nf_call_ip6tables 1 with ip link.",
      ),
    );
}
