/**
 * The rules that tag a packet which no BPF hook has seen: the node's own UDP, SCTP and bound TCP, what a new pod sends
 * before its device has a hook, and what IPsec has just decrypted. They follow bpf/tc.h step by step, but:
 * - With session affinity all slots hold one backend, which stays while it is in the set, whatever the timeout.
 * - The tag takes the place of a socket's SO_PRIORITY.
 * - No rule can see a listener, so the agent lists in a set the host processes that keep their address.
 * - The counts of drops begin again when the table is written anew.
 */
import type { Family } from "../../model/records.ts";
import { TRANSPORTS } from "../../plan/plan.ts";
import {
  type Chain,
  CLEAR_PRIORITY,
  clearPriorityBit,
  FROM_NODE,
  inEachFamily,
  isProtocol,
  NAMES_BACKEND,
  type Rule,
  type RuleOptions,
  setPriorityBit,
  tagDrop,
  tagId,
  timeoutMs,
} from "./chain.ts";
import {
  assign,
  type Clause,
  daddr,
  daddrType,
  dport,
  goto,
  hasAny,
  inNetworkOrder,
  ipv6DaddrEnd,
  is,
  isIn,
  isLoopback,
  isNot,
  isNotIn,
  jhash,
  jump,
  LOCAL,
  mapped,
  masked,
  meta,
  RETURN,
  remove,
  type Selector,
  saddr,
  sport,
  startsWith,
  update,
} from "./expressions.ts";
import { DEVICE_NAME } from "./fields.ts";
import type { NftSet } from "./set.ts";
import { SETS } from "./sets.ts";
import { FRONTEND, TAG } from "./tag.ts";

const ETHERNET = 1;

const HAS_FRONTEND: Clause = is(masked(meta.priority, FRONTEND.prefixMask), FRONTEND.prefix);
const HAS_NO_FRONTEND: Clause = isNot(masked(meta.priority, FRONTEND.prefixMask), FRONTEND.prefix);
const service: Selector = masked(meta.priority, FRONTEND.service);
const serviceAndSet: Selector = masked(meta.priority, FRONTEND.service | FRONTEND.local);

const setPriority = (map: NftSet, ...key: readonly Selector[]): Clause =>
  assign(meta.priority, mapped(map, ...key));

const STEPS: readonly Chain[] = [
  {
    name: "tag_from_slots",
    rules: [
      // DNAT comes before the kernel's check for martians, and would open localhost to the LAN.
      ...inEachFamily((family) => [[isLoopback(daddr(family)), isNot(meta.iif, 0), RETURN]]),
      [HAS_FRONTEND, CLEAR_PRIORITY],
      [jump("find_frontend")],
      [HAS_FRONTEND, jump("check_source")],
      [HAS_FRONTEND, isProtocol("udp"), goto("keep_or_pick")],
      [HAS_FRONTEND, goto("pick")],
    ],
  },
  {
    name: "check_source",
    rules: inEachFamily((family) => [
      [
        hasAny(meta.priority, FRONTEND.hasExternalRanges),
        isLoopback(daddr(family), "!="),
        isNotIn(SETS.externalRanges[family], inNetworkOrder(service), saddr(family)),
        tagDrop("external_range"),
        RETURN,
      ],
      [
        hasAny(meta.priority, FRONTEND.hasSourceRanges),
        isNotIn(SETS.sourceRanges[family], inNetworkOrder(service), saddr(family)),
        tagDrop("source_range"),
        RETURN,
      ],
    ]),
  },
];

/** In the order of bpf/lb/frontend.h. Whatever the kernel takes for a local address counts as the node's. */
function findFrontend({ localhostNodePorts, localhostHostPorts }: RuleOptions): Chain {
  const rules = inEachFamily((family) => {
    const dialled = [daddr(family), meta.l4proto, dport];
    const onNode = (
      name: "hostIp" | "nodePort" | "hostPort",
      key: readonly Selector[],
      onLoopback: boolean,
      ...more: Clause[]
    ): Rule => [
      isIn(SETS[`${name}Keys`][family], ...key),
      ...(onLoopback ? [] : [isLoopback(daddr(family), "!=")]),
      ...more,
      is(daddrType, LOCAL),
      setPriority(SETS[`${name}s`][family], ...key),
      RETURN,
    ];
    const servesNodePorts = isIn(SETS.nodePortAddresses[family], saddr(family), daddr(family));
    return [
      [isIn(SETS.listeners[family], ...dialled), RETURN],
      [setPriority(SETS.frontends[family], ...dialled), RETURN],
      onNode("hostIp", dialled, localhostHostPorts),
      onNode("nodePort", [meta.l4proto, dport], localhostNodePorts, servesNodePorts),
      onNode("hostPort", [meta.l4proto, dport], localhostHostPorts),
      ...TRANSPORTS.map((protocol) => [
        isProtocol(protocol),
        setPriority(SETS[`${protocol}PortRanges`][family], daddr(family), dport),
      ]),
    ];
  });
  return { name: "find_frontend", rules };
}

/**
 * A UDP flow keeps its tag while that backend is serving and belongs to the Service that the frontend leads to. The
 * priority cannot hold both a service and a tag, so the service is first noted in a set whose elements soon expire.
 */
function healing({ timeouts }: RuleOptions): Chain[] {
  const flowOf = (family: Family): Selector[] => [
    sport,
    dport,
    family === "IPv4" ? daddr(family) : ipv6DaddrEnd,
    saddr(family),
  ];
  return [
    {
      name: "keep_or_pick",
      rules: [
        [jump("keep")],
        [HAS_NO_FRONTEND, RETURN],
        [jump("pick")],
        // With no zone, a flow that is not new after all finds its entry, and keeps its backend and source port.
        [FROM_NODE, isIn(SETS.adopting, meta.nfproto), NAMES_BACKEND, clearPriorityBit(TAG.fromSlots)],
        ...inEachFamily((family) => [
          [NAMES_BACKEND, update(SETS.udpFlows[family], { key: flowOf(family), data: meta.priority })],
        ]),
      ],
    },
    {
      name: "keep",
      rules: [
        ...inEachFamily((family) => {
          const [flows, key] = [SETS.udpFlows[family], flowOf(family)];
          return [
            [
              update(SETS.udpFrontends[family], { key: [service, daddr(family), dport] }),
              setPriority(flows, ...key),
              setPriority(SETS.udpBackends, tagId),
              isIn(SETS.udpFrontends[family], meta.priority, daddr(family), dport),
              setPriority(flows, ...key),
              update(flows, { key, data: meta.priority, timeoutMs: timeoutMs(timeouts.udpStream) }),
              RETURN,
            ],
            // The flow is new.
            [HAS_FRONTEND, RETURN],
            [remove(flows, { key, data: meta.priority })],
          ];
        }),
        [CLEAR_PRIORITY, goto("find_frontend")],
      ],
    },
  ];
}

/** A device that the agent does not know as an uplink, and of a kind that may lead to a pod. */
const POD_DEVICES: readonly Rule[] = ["veth", "bridge", "netkit", "tun"].map((kind) => [
  is(meta.iifkind, kind),
  is(meta.iiftype, ETHERNET),
  isNotIn(SETS.uplinks, meta.iifname),
]);

function podClients({ podDetection: how }: RuleOptions): readonly Rule[] {
  if (how.by === "device") return POD_DEVICES;
  if (how.by === "bridge") return [[is(meta.iifname, how.name)]];
  if (how.by === "prefix")
    return Buffer.byteLength(how.name) < DEVICE_NAME.size ? [[startsWith(meta.iifname, how.name)]] : [];
  return inEachFamily((family) => [[isIn(SETS.podCidrs[family], saddr(family), daddr(family))]]);
}

/** A slot's tag asks for masquerade as an outside client needs it. bpf/lb/client.h gives the reasons for the rest. */
function picking(options: RuleOptions): Chain[] {
  const masqueradesAll: Rule = [hasAny(meta.priority, FRONTEND.masqueradesAll), goto("pick_masqueraded")];
  const hairpin = inEachFamily((family) => [
    [isIn(SETS.localBackends[family], tagId, saddr(family)), setPriorityBit(TAG.masquerade)],
  ]);
  return [
    {
      name: "pick",
      rules: [
        [FROM_NODE, goto("pick_masqueraded")],
        ...podClients(options).map((isPod) => [...isPod, goto("pick_for_pod")]),
        [clearPriorityBit(FRONTEND.local)],
        [hasAny(meta.priority, FRONTEND.outsideLocal), setPriorityBit(FRONTEND.local)],
        [goto("pick_on_uplink")],
      ],
    },
    {
      name: "pick_for_pod",
      rules: [
        ...POD_DEVICES.map((isPod) => [...isPod, goto("pick_on_pod_device")]),
        [goto("pick_on_uplink")],
      ],
    },
    { name: "pick_on_uplink", rules: [masqueradesAll, [jump("pick_slot")], ...hairpin] },
    {
      name: "pick_on_pod_device",
      rules: [masqueradesAll, [jump("pick_slot")], [clearPriorityBit(TAG.masquerade)], ...hairpin],
    },
    { name: "pick_masqueraded", rules: [[jump("pick_slot")], [setPriorityBit(TAG.masquerade)]] },
  ];
}

/** By a hash, so that two CPUs which race on a new flow agree, and a UDP flow that was forgotten stays put. */
const PICK_SLOT: Chain = {
  name: "pick_slot",
  rules: [
    [isIn(SETS.served, serviceAndSet), update(SETS.connections, { key: [service] })],
    ...inEachFamily((family) => [
      [setPriority(SETS.slots64, serviceAndSet, jhash([saddr(family), sport], 64)), RETURN],
      [setPriority(SETS.slots8, serviceAndSet, jhash([saddr(family), sport], 8)), RETURN],
    ]),
    [setPriority(SETS.slots1, serviceAndSet), RETURN],
    // No backend anywhere refuses the client. None on this node drops its packet.
    [isIn(SETS.served, service), tagDrop("no_local_backend"), RETURN],
    [tagDrop("no_backend")],
  ],
};

export function slotChains(options: RuleOptions): Chain[] {
  return [...STEPS, findFrontend(options), ...healing(options), ...picking(options), PICK_SLOT];
}
