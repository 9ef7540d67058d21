/**
 * The rules that act on a tag: a conntrack zone, then DNAT and masquerade, or a refusal or a drop. The NAT chains see
 * only a flow's first packet, so refusals and drops spare replies and open connections.
 */
import { TRANSPORTS } from "../../plan/plan.ts";
import {
  type Chain,
  CLEAR_PRIORITY,
  DSTNAT,
  FROM_NODE,
  HAS_NO_TAG,
  HAS_TAG,
  IS_MASQUERADED_REPLY,
  IS_NOT_UDP,
  IS_REPLY,
  inEachFamily,
  isProtocol,
  masqueradeMark,
  NOT_LOOPED_BACK,
  RAW,
  type Rule,
  type RuleOptions,
  SRCNAT,
  tagId,
} from "./chain.ts";
import {
  ACCEPT,
  assign,
  type Clause,
  CT_STATE,
  CT_STATUS,
  constant,
  ct,
  DROP,
  daddr,
  daddrType,
  dnat,
  dport,
  goto,
  hasAny,
  inFamily,
  is,
  isIn,
  isLoopback,
  isNot,
  isNotIn,
  jump,
  LOCAL,
  mapped,
  masked,
  masquerade,
  meta,
  PORT_UNREACHABLE,
  RESET,
  RETURN,
  redirect,
  type Selector,
  saddr,
  sport,
  tcpFlags,
  update,
} from "./expressions.ts";
import { ADDRESS } from "./fields.ts";
import { ADMIT_OUTSIDE_CLIENT, endAdmission, forwardChains } from "./forward-rules.ts";
import { LOCALHOST_CHAINS } from "./localhost-rules.ts";
import { PORT_BLOCK, SETS } from "./sets.ts";
import { bits, DROP_REASONS, FIRST_BACKEND_ID, TAG } from "./tag.ts";
import { UNCLAIMED_CHAINS } from "./unclaimed-rules.ts";
import { TAKE_REPORT, YIELD_CHAINS } from "./yield-rules.ts";

const [SYN, RST] = [0x02, 0x04];
const TFTP_PORT = 69;
/** RFC 7600 sets this address aside for a sender that has none. It never reaches the wire. */
const DUMMY_ADDRESS = "192.0.0.8";

const portBlock: Selector = masked(dport, 0x10000 - PORT_BLOCK);
const HAS_FRONTEND_PORT: Clause = isIn(SETS.ports, portBlock);
const NAMES_NO_BACKEND: Clause = is(masked(meta.priority, TAG.id & -FIRST_BACKEND_ID), 0);

const CHECK_UDP_REPLY: Rule = [isProtocol("udp"), IS_REPLY, isNot(ct.originalZone, 0), jump("from_backend")];

/** While an upgrade moves a TCP flow, its segments find no entry for some microseconds. Passed on, they draw a reset. */
const HOLD_MID_STREAM: readonly Clause[] = [
  isProtocol("tcp"),
  is(masked(tcpFlags, SYN), 0),
  isIn(SETS.holds, meta.nfproto),
  DROP,
];

/** The node's own UDP comes here before the old programs. Masquerade would give a flow that is half moved a new port. */
const LEAVE_TO_OLD_PROGRAMS: Rule = [
  is(masked(meta.priority, bits(TAG.prefixMask, TAG.fromSlots)), TAG.prefix),
  isIn(SETS.holds, meta.nfproto),
  ACCEPT,
];

/**
 * NAT skips a segment that conntrack finds outside the window. Its receiver then knows no such connection, and answers
 * with a reset that would end the real one. kube-proxy's iptables mode drops all that is invalid, which also breaks
 * connections that pass the node in only one direction.
 */
const IS_STRAY_RESET: Rule = [is(ct.state, CT_STATE.invalid), isProtocol("tcp"), hasAny(tcpFlags, RST)];

/** Few packets are invalid or related, so the rules for those have a chain of their own. */
const CHECK_IRREGULAR: Rule = [hasAny(ct.state, CT_STATE.invalid | CT_STATE.related), jump("irregular")];
const IRREGULAR: Chain = {
  name: "irregular",
  rules: [
    [...IS_STRAY_RESET, FROM_NODE, DROP],
    [...IS_STRAY_RESET, isNot(daddrType, LOCAL), DROP],
  ],
};

/** A UDP flow that was taken over has a tag from the agent that asks for no zone. */
const NOTE_TAKEN_OVER: Rule = [HAS_TAG, isProtocol("udp"), update(SETS.unzoned, { key: [tagId] })];

/**
 * Backends often have their Service's port. A packet for one leaves after two lookups here, where the slots would take
 * six. Linux 6.1 can look into a map only for an assignment, which the slots undo.
 */
function sieve(name: string, next: string, ...only: Clause[]): Chain {
  const byAddress = inEachFamily((family) => [
    [...only, assign(meta.priority, mapped(SETS.frontends[family], daddr(family), meta.l4proto, dport))],
  ]);
  const rules = [...byAddress, [isIn(SETS.otherPorts, portBlock), ...only]];
  return { name, rules: rules.map((rule) => [...rule, goto(next)]) };
}

const SIEVES: readonly Chain[] = [
  sieve("untagged", "tag_from_slots"),
  sieve("untagged_datagram", "tag_datagram", isNot(ct.state, CT_STATE.untracked)),
];

const ARRIVALS: readonly Chain[] = [
  {
    // After raw, because the first rule to give a packet a zone or a helper wins.
    name: "arriving",
    base: { type: "filter", hook: "prerouting", priority: RAW + 10 },
    rules: [
      [HAS_TAG, goto("tagged")],
      [isProtocol("udp"), HAS_FRONTEND_PORT, NOT_LOOPED_BACK, goto("untagged_datagram")],
    ],
  },
  {
    name: "tagged",
    rules: [[hasAny(meta.priority, TAG.zone), goto("set_zone")], TAKE_REPORT, NOTE_TAKEN_OVER],
  },
  {
    // Ahead of kube-proxy and portmap. At their priority, the table that was loaded last would win.
    name: "arriving_nat",
    base: { type: "nat", hook: "prerouting", priority: DSTNAT - 10 },
    rules: [
      HOLD_MID_STREAM,
      [IS_NOT_UDP, HAS_FRONTEND_PORT, HAS_NO_TAG, jump("untagged")],
      [HAS_TAG, goto("translate_or_defer")],
    ],
  },
  {
    // A qdisc would read a tag as a class.
    name: "arrived",
    base: { type: "filter", hook: "prerouting", priority: DSTNAT + 1 },
    rules: [
      [HAS_TAG, CLEAR_PRIORITY],
      CHECK_IRREGULAR,
      CHECK_UDP_REPLY,
      [...IS_MASQUERADED_REPLY, goto("route_localhost_reply")],
    ],
  },
];

const OWN_PACKETS: readonly Chain[] = [
  {
    // A socket can choose its own priority, and a tunnel's outer packet inherits one, so no tag is trusted here.
    name: "sending",
    base: { type: "filter", hook: "output", priority: RAW + 10 },
    rules: [
      [HAS_TAG, CLEAR_PRIORITY],
      [isProtocol("udp"), HAS_FRONTEND_PORT, goto("untagged_datagram")],
    ],
  },
  {
    // Between conntrack and NAT. A flow's first packet still needs its tag.
    name: "sending_tracked",
    base: { type: "filter", hook: "output", priority: DSTNAT - 10 },
    rules: [
      [HAS_TAG, hasAny(ct.status, CT_STATUS.confirmed), CLEAR_PRIORITY],
      CHECK_IRREGULAR,
      CHECK_UDP_REPLY,
      [inFamily("IPv4"), isLoopback(saddr("IPv4")), goto("route_localhost_request")],
    ],
  },
  {
    name: "sending_nat",
    base: { type: "nat", hook: "output", priority: DSTNAT - 10 },
    rules: [
      HOLD_MID_STREAM,
      LEAVE_TO_OLD_PROGRAMS,
      [IS_NOT_UDP, HAS_FRONTEND_PORT, jump("untagged")],
      [HAS_TAG, goto("translate_or_defer")],
    ],
  },
];

const ZONES: readonly Chain[] = [
  {
    name: "tag_datagram",
    rules: [
      [jump("tag_from_slots")],
      [HAS_TAG, hasAny(meta.priority, TAG.fromSlots), goto("set_zone")],
      NOTE_TAKEN_OVER,
    ],
  },
  {
    // Replies carry no tag, so a zone is for the original direction alone. Before conntrack, the state is "invalid"
    // unless a NOTRACK or CT rule has claimed the packet. TFTP's helper would not find related flows across zones.
    name: "set_zone",
    rules: [
      ...[isNot(dport, TFTP_PORT), IS_NOT_UDP].map((mayHaveZone) => [
        is(ct.state, CT_STATE.invalid),
        mayHaveZone,
        assign(ct.originalZone, mapped(SETS.zones, tagId)),
        RETURN,
      ]),
      [IS_NOT_UDP, RETURN],
      [is(ct.state, CT_STATE.untracked), RETURN],
      // With no zone, an open flow would find its entry and never come to the NAT chains.
      [is(tagId, DROP_REASONS.source_range), goto("deny")],
      [is(tagId, DROP_REASONS.external_range), goto("deny")],
      [update(SETS.unzoned, { key: [tagId] })],
    ],
  },
  {
    // A flow that has moved leaves its old entry behind, which a backend that goes on sending would keep alive.
    name: "from_backend",
    rules: inEachFamily((family) => {
      const [stopped, key] = [SETS.stoppedBackends[family], [ct.originalZone, saddr(family)]];
      return [
        [isIn(stopped, ...key), isNotIn(SETS.draining, ct.originalZone), update(stopped, { key }), DROP],
      ];
    }),
  },
];

function translation(options: RuleOptions): Chain[] {
  const [mark, masqueradePorts] = [masqueradeMark(options), options.masqueradePorts];
  const setMark = assign(meta.mark, masked(meta.mark, bits(~mark), mark));
  const withPorts = TRANSPORTS.map((protocol) => [isProtocol(protocol), masquerade(masqueradePorts)]);
  return [
    {
      name: "translate",
      rules: [
        [hasAny(meta.priority, TAG.fromSlots), jump("report")],
        [NAMES_NO_BACKEND, goto("stop")],
        [hasAny(meta.priority, TAG.masquerade), setMark],
        ADMIT_OUTSIDE_CLIENT,
        // See localhost-rules.ts.
        [
          FROM_NODE,
          inFamily("IPv4"),
          isLoopback(saddr("IPv4")),
          assign(saddr("IPv4"), constant(ADDRESS.IPv4, DUMMY_ADDRESS)),
        ],
        ...inEachFamily((family) => [
          ...TRANSPORTS.map((protocol) => [isProtocol(protocol), dnat(family, SETS.backends[family], tagId)]),
          [dnat(family, SETS.rangeBackends[family], tagId)],
        ]),
        // The backend has gone since the tag was written.
        [DROP],
      ],
    },
    {
      name: "leaving_nat",
      base: { type: "nat", hook: "postrouting", priority: SRCNAT - 10 },
      rules: [
        [HAS_TAG, CLEAR_PRIORITY],
        [hasAny(ct.status, CT_STATUS.dnat), jump("leaving_translated")],
        [hasAny(meta.mark, mark), goto("hide_client")],
      ],
    },
    {
      name: "leaving_translated",
      rules: [
        [endAdmission(options)],
        // A backend on the client's own bridge would answer it directly. With br_netfilter that does no harm, and such
        // a packet comes here with no input device.
        [is(meta.iifkind, "bridge"), is(meta.oifkind, "bridge"), goto("between_bridges")],
      ],
    },
    {
      name: "between_bridges",
      rules: inEachFamily((family) => [
        [isIn(SETS.bridgeSubnets[family], saddr(family), daddr(family)), setMark],
      ]),
    },
    {
      // The mark is cleared, or a tunnel's outer packet would be masqueraded too.
      name: "hide_client",
      rules: [
        [assign(meta.mark, masked(meta.mark, bits(~mark)))],
        ...(masqueradePorts ? withPorts : []),
        [masquerade()],
      ],
    },
  ];
}

const STOPS: readonly Chain[] = [
  {
    name: "stop",
    rules: [
      // `reject` would fail the node's send() with EPERM. Nobody can listen on port 0, so this is a plain refusal. It
      // leaves a conntrack entry, which must not be the one that the flow has once it is served.
      [
        FROM_NODE,
        isProtocol("udp"),
        is(tagId, DROP_REASONS.no_backend),
        isNot(ct.originalZone, 0),
        redirect(0),
      ],
      [
        FROM_NODE,
        isProtocol("udp"),
        is(tagId, DROP_REASONS.undeclared_port),
        isNot(dport, TFTP_PORT),
        redirect(0),
      ],
      [is(tagId, DROP_REASONS.no_backend), goto("refuse")],
      [is(tagId, DROP_REASONS.undeclared_port), goto("refuse")],
      [DROP],
    ],
  },
  { name: "deny", rules: [[hasAny(meta.priority, TAG.fromSlots), jump("report")], [DROP]] },
  {
    name: "refuse",
    rules: [
      [isProtocol("tcp"), RESET],
      [isProtocol("udp"), PORT_UNREACHABLE],
      // SCTP takes a port unreachable for a passing fault. From port 0 of the node it gets an ABORT.
      ...inEachFamily((family) => [[isProtocol("sctp"), dnat(family, SETS.backends[family], tagId)]]),
      [isProtocol("sctp"), PORT_UNREACHABLE],
      [DROP],
    ],
  },
  {
    name: "report",
    rules: [
      [NAMES_NO_BACKEND, update(SETS.drops, { key: [tagId] })],
      [isNotIn(SETS.monitors, meta.nfproto), RETURN],
      ...inEachFamily((family) =>
        TRANSPORTS.map((protocol) => [
          isProtocol(protocol),
          update(SETS[`${protocol}Events`][family], {
            key: [saddr(family), sport, daddr(family), dport, meta.priority],
          }),
        ]),
      ),
    ],
  },
];

export function tagChains(options: RuleOptions): Chain[] {
  return [
    ...SIEVES,
    ...ARRIVALS,
    ...OWN_PACKETS,
    IRREGULAR,
    ...ZONES,
    ...translation(options),
    ...forwardChains(options),
    ...STOPS,
    ...LOCALHOST_CHAINS,
    ...UNCLAIMED_CHAINS,
    ...YIELD_CHAINS,
  ];
}
