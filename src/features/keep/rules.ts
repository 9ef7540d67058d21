/** The rules of the backend's node. bpf/features/keep has the rest. */
import {
  type Chain,
  CLEAR_PRIORITY,
  DSTNAT,
  inEachFamily,
  isProtocol,
  RAW,
  type Rule,
  SRCNAT,
} from "../../datapath/nftables/chain.ts";
import {
  assign,
  type Clause,
  CT_DIRECTION,
  CT_STATE,
  ct,
  DROP,
  goto,
  inFamily,
  is,
  isIn,
  isNot,
  masked,
  meta,
  RETURN,
  type Selector,
  saddr,
  sport,
  tcpFlags,
} from "../../datapath/nftables/expressions.ts";
import { PORT } from "../../datapath/nftables/fields.ts";
import type { Extension } from "../../datapath/nftables/ruleset.ts";
import { NftSet } from "../../datapath/nftables/set.ts";
import type { Family } from "../../model/records.ts";
import { CT_FLAGS } from "../../native-conntrack.ts";

/** bpf/features/keep/conntrack.h says why these flags mean a restored entry. */
export const RESTORED: { status: number; without: number } = {
  status: CT_FLAGS.snat | CT_FLAGS.helper,
  without: CT_FLAGS.dnat,
};
const MUST_BE_RESTORED = 0xfc00_0001;
const SYN = 0x02;

const IS_RESTORED: Clause = is(masked(ct.status, RESTORED.status | RESTORED.without), RESTORED.status);
/** An ICMP error has a source of its own. */
const IS_RESTORED_REQUEST: Rule = [
  IS_RESTORED,
  is(ct.direction, CT_DIRECTION.original),
  isNot(ct.state, CT_STATE.related),
];

function setSource(name: string, source: (family: Family) => Selector): Chain {
  const rewrites = inEachFamily((family) => [[assign(saddr(family), source(family))]]);
  // An entry with a helper is a masqueraded flow's, and has the flag for its own reason.
  return { name, rules: [[isNot(ct.helper, "none"), RETURN], ...rewrites] };
}

export const KEEP_RULES: Extension = {
  name: "keep",
  sets: [],
  chains: [
    {
      name: "keep_arrived",
      base: { type: "filter", hook: "prerouting", priority: DSTNAT + 2 },
      rules: [[is(meta.priority, MUST_BE_RESTORED), CLEAR_PRIORITY, goto("require_restored")]],
    },
    {
      // The entry may have gone since tc made it. Where the node's rules keep a flow out of zone 0, none can restore it.
      name: "require_restored",
      rules: [
        [IS_RESTORED, RETURN],
        [is(ct.state, CT_STATE.untracked), RETURN],
        [isNot(ct.originalZone, 0), RETURN],
        [DROP],
      ],
    },
    // NAT changes the source only after the firewall. Before routing, rp_filter would object.
    ...(["forward", "input"] as const).map((hook) => ({
      name: `keep_${hook}`,
      base: { type: "filter", hook, priority: RAW } as const,
      rules: [[...IS_RESTORED_REQUEST, goto("show_client")]],
    })),
    setSource("show_client", (family) => ct.replyDaddr(family)),
    {
      // For IPv6 that write upsets the sum that the kernel keeps of a received packet, unless a second one undoes it.
      name: "keep_received",
      base: { type: "filter", hook: "input", priority: SRCNAT - 1 },
      rules: [[inFamily("IPv6"), ...IS_RESTORED_REQUEST, goto("show_entry_node")]],
    },
    setSource("show_entry_node", (family) => ct.originalSaddr(family)),
  ],
};

/** The ports of this node's backends whose connections may move. */
export const MOVABLE_PORTS: NftSet = new NftSet("movable_ports", { key: [PORT] });

/** While a connection moves, its backend's segments find no entry for some microseconds. Sent on, they draw a reset. */
export const MOVE_RULES: Extension = {
  name: "moves",
  sets: [[MOVABLE_PORTS]],
  chains: [
    {
      name: "moving_nat",
      base: { type: "nat", hook: "postrouting", priority: SRCNAT - 20 },
      rules: [
        [
          isProtocol("tcp"),
          is(masked(tcpFlags, SYN), 0),
          is(masked(ct.status, CT_FLAGS.snat | CT_FLAGS.dnat), 0),
          isIn(MOVABLE_PORTS, sport),
          DROP,
        ],
      ],
    },
  ],
};
