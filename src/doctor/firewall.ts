import ipaddr from "ipaddr.js";
import { procNetRows } from "../host/proc-net.ts";
import { hostListeners } from "../inspect/listeners.ts";
import { FAMILIES, familyOf } from "../model/address.ts";
import type { Family } from "../model/records.ts";
import { firstFew } from "../model/text.ts";
import { loadNative } from "../native.ts";
import { type Finding, fatal, notChecked, orOk, warning } from "./finding.ts";
import { NOT_FOR_PODS, type NodeUnderCheck } from "./node.ts";
import { type Packet, type RuleTable, verdicts } from "./rules.ts";

/** Linux's VXLAN port, IANA's VXLAN port, and Geneve's. */
const OVERLAY_PORTS: readonly number[] = [8472, 4789, 6081];
const OUTSIDE = { IPv4: "203.0.113.1", IPv6: "2001:db8:ffff::1" } as const;

interface Route {
  readonly device: string;
  readonly bytes: number[];
  readonly length: number;
}

interface Sample {
  readonly what: string;
  readonly packet: Packet;
  readonly report: typeof fatal;
  readonly remedy: string;
}

function routes(family: Family): Route[] {
  const rows = procNetRows(family === "IPv4" ? "route" : "ipv6_route");
  if (family === "IPv6")
    return rows.map(([to = "", length = "", ...rest]) => ({
      device: rest.at(-1) ?? "",
      bytes: [...Buffer.from(to, "hex")],
      length: Number.parseInt(length, 16),
    }));
  return rows.slice(1).map(([device = "", to = "", ...rest]) => ({
    device,
    bytes: [...Buffer.from(to, "hex").swap32()],
    length: Number.parseInt(rest[5] ?? "", 16)
      .toString(2)
      .replaceAll("0", "").length,
  }));
}

function defaultDevice(family: Family): string | undefined {
  return routes(family).find(({ length, device }) => length === 0 && device !== "lo")?.device;
}

/** An address that a pod behind the route could have: that of a host route, or else the subnet's .2. */
function addressOn({ bytes, length }: Route): ipaddr.IPv4 | ipaddr.IPv6 {
  const last = bytes.length - 1;
  return ipaddr.fromByteArray(
    bytes.map((byte, i) => (i === last && length < 8 * bytes.length - 1 ? byte | 2 : byte)),
  );
}

function podSamples(node: NodeUnderCheck, family: Family): Sample[] {
  const podDevices = new Set(
    node
      .devices()
      .filter(({ entry }) => entry.role.startsWith("pod"))
      .map(({ link }) => link.name),
  );
  const all = routes(family);
  const own = new Set(
    loadNative()
      .addresses()
      .map(({ address }) => address),
  );
  const route = all.find((one) => {
    if (!podDevices.has(one.device) || NOT_FOR_PODS.test(one.device)) return false;
    // The IPv6 list has the local table too: the node's addresses and each subnet's anycast one.
    const anycast = family === "IPv6" && one.length === 128 && one.bytes.at(-1) === 0;
    return (
      !anycast &&
      !own.has(addressOn(one).toString()) &&
      !/^(linkLocal|multicast)$/.test(addressOn(one).range())
    );
  });
  if (!route) return [];
  const pod = addressOn(route).toString();
  const toPod = { hook: "forward", family, protocol: "tcp", dst: pod, oif: route.device } as const;
  const uplink = defaultDevice(family);
  const remedy = "Accept forwarded traffic from and to the pods' CIDR there.";
  return [
    {
      what: `${family} traffic between pods`,
      packet: { ...toPod, src: pod, iif: route.device },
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
        packet: { hook: "input", family, protocol: "udp", dport: port, iif: defaultDevice(family) },
        report: fatal,
        remedy: `Accept UDP port ${port} from the other nodes there.`,
      };
    });
}

function judge(table: RuleTable, chain: string, samples: readonly Sample[]): Finding[] {
  const hook = table.chains.get(chain)?.hook;
  const risks = samples
    .filter(({ packet }) => packet.hook === hook && table.families.includes(packet.family))
    // Fairlead opens iptables itself, which the check accept-rules sees to.
    .filter(({ packet }) => !packet.translated || table.program === "nft")
    .map((sample) => ({ ...sample, ends: verdicts(table, chain, sample.packet) }))
    .filter(({ ends }) => ends.has("drop"));
  const sure = risks.filter(({ ends }) => !ends.has("accept"));
  const worst = sure.find(({ report }) => report === fatal) ?? sure[0];
  const place = `Chain ${chain} of ${table.label}`;
  if (worst) return [worst.report(`${place} drops ${firstFew(sure.map(({ what }) => what))}.`, worst.remedy)];
  if (risks.length === 0) return [];
  return [
    notChecked(
      `${place} may drop ${risks[0]?.what}: that depends on ports, marks or sets.`,
      "Read that chain, or try: fairlead explain NAMESPACE/NAME --probe",
    ),
  ];
}

export async function firewall(node: NodeUnderCheck): Promise<Finding[]> {
  const { tables, unread } = await node.ruleset();
  const pods = FAMILIES.flatMap((family) => podSamples(node, family));
  const samples = [...pods, ...overlaySamples(node)];
  const findings = tables.flatMap((table) =>
    [...table.chains.keys()].flatMap((chain) => judge(table, chain, samples)),
  );
  if (pods.length === 0)
    findings.push(notChecked("No route leads to a pod yet.", "Run doctor again once this node has a pod."));
  return orOk([...findings, ...unread], "The rules let pods' traffic through.");
}
