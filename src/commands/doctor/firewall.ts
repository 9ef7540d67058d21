import ipaddr from "ipaddr.js";
import { FAMILIES, familyOf } from "../../model/address.ts";
import { type Finding, fatal, orOk, warning } from "../../model/finding.ts";
import type { Family } from "../../model/records.ts";
import { firstFew } from "../../model/text.ts";
import { type Link, loadNative, type Route } from "../../native.ts";
import { familiesOf, labelOf, type Table } from "../../netfilter/rules.ts";
import { type Packet, verdicts } from "../../netfilter/trace.ts";
import { hostListeners } from "../shared/listeners.ts";
import { NOT_FOR_PODS, type NodeUnderCheck } from "./node.ts";

/** Linux's VXLAN port, IANA's VXLAN port, and Geneve's. */
const OVERLAY_PORTS: readonly number[] = [8472, 4789, 6081];
const LOCAL_TABLE = 255;
const OUTSIDE = { IPv4: "203.0.113.1", IPv6: "2001:db8:ffff::1" } as const;

interface Sample {
  readonly what: string;
  readonly packet: Packet;
  readonly report: typeof fatal;
  readonly remedy: string;
}

function uplinkOf(family: Family): Link | undefined {
  const [index] = loadNative().defaultDevices(family);
  return index === undefined ? undefined : loadNative().links(index)[0];
}

/** An address that a pod behind the route could have: that of a host route, or else the subnet's .2. */
function addressOn({ address, prefixLength }: Route): ipaddr.IPv4 | ipaddr.IPv6 {
  const bytes = ipaddr.parse(address).toByteArray();
  const last = prefixLength < 8 * bytes.length - 1 ? bytes.length - 1 : -1;
  return ipaddr.fromByteArray(bytes.map((byte, i) => (i === last ? byte | 2 : byte)));
}

function findPod(node: NodeUnderCheck, family: Family): { pod: string; device: Link } | undefined {
  for (const { link, entry } of node.devices()) {
    if (!entry.role.startsWith("pod") || NOT_FOR_PODS.test(link.name)) continue;
    const found = loadNative()
      .routes(family, link.index)
      .filter(({ table, address }) => table !== LOCAL_TABLE && address !== "")
      .map(addressOn)
      .find((address) => address.range() !== "linkLocal");
    if (found) return { pod: found.toString(), device: link };
  }
  return undefined;
}

function podSamples(node: NodeUnderCheck, family: Family): Sample[] {
  const found = findPod(node, family);
  if (!found) return [];
  const { pod, device } = found;
  const toPod = { hook: "forward", family, protocol: "tcp", dst: pod, oif: device } as const;
  const uplink = uplinkOf(family);
  const remedy = "Accept forwarded traffic from and to the pods' CIDR there.";
  return [
    {
      what: `${family} traffic between pods`,
      packet: { ...toPod, src: pod, iif: device },
      report: fatal,
      remedy,
    },
    // A cluster may have no outside clients.
    {
      what: `${family} Service traffic from outside to the pod ${pod}`,
      packet: { ...toPod, src: OUTSIDE[family], iif: uplink, translated: true },
      report: warning,
      remedy: "Add this rule there, since no other table can open it: ct status dnat accept",
    },
  ];
}

function overlaySamples(node: NodeUnderCheck): Sample[] {
  if (!node.devices().some(({ link }) => link.kind === "vxlan" || link.kind === "geneve")) return [];
  return hostListeners()
    .filter(({ protocol, port }) => protocol === "udp" && OVERLAY_PORTS.includes(port))
    .map(({ addr, port }) => {
      const family = familyOf(addr);
      return {
        what: `the overlay's ${family} UDP port ${port}`,
        packet: { hook: "input", family, protocol: "udp", dport: port, iif: uplinkOf(family) },
        report: fatal,
        remedy: `Accept UDP port ${port} from the other nodes there.`,
      };
    });
}

/** A drop that depends on ports, marks or sets is the operator's own policy, and no finding. */
function judge(table: Table, chain: string, samples: readonly Sample[]): Finding[] {
  const hook = table.chains.get(chain)?.hook;
  const dropped = samples
    .filter(({ packet }) => packet.hook === hook && familiesOf(table).includes(packet.family))
    // Fairlead opens iptables itself, which the check accept-rules sees to. Its rules accept no other new flow.
    .filter(({ packet }) => !packet.translated || table.program === "nftables")
    .filter(({ packet }) => !verdicts(table, chain, packet, "FAIRLEAD-FORWARD").has("accept"));
  const worst = dropped.find(({ report }) => report === fatal) ?? dropped[0];
  const what = firstFew(dropped.map((sample) => sample.what));
  return worst ? [worst.report(`Chain ${chain} of ${labelOf(table)} drops ${what}.`, worst.remedy)] : [];
}

export async function firewall(node: NodeUnderCheck): Promise<Finding[]> {
  const { tables, unread } = await node.ruleset();
  const pods = FAMILIES.flatMap((family) => podSamples(node, family));
  const samples = [...pods, ...overlaySamples(node)];
  const findings = tables.flatMap((table) =>
    [...table.chains.keys()].flatMap((chain) => judge(table, chain, samples)),
  );
  return orOk(
    [...findings, ...unread],
    pods.length > 0
      ? "No chain drops all of the pods' traffic."
      : "The node has no pod with a network of its own.",
  );
}
