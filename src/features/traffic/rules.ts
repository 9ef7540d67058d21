/** The table counts what no BPF program can: the replies and refusals of UDP, and what the slots decide. */
import {
  IS_REPLY,
  inEachFamily,
  isProtocol,
  NAMES_BACKEND,
  NOT_LOOPED_BACK,
  type Rule,
  tagId,
} from "../../datapath/nftables/chain.ts";
import {
  CT_STATE,
  CT_STATUS,
  ct,
  daddr,
  dport,
  goto,
  hasAny,
  is,
  isNot,
  jump,
  masked,
  meta,
  RETURN,
  sport,
  update,
} from "../../datapath/nftables/expressions.ts";
import { PORT, PRIORITY, PROTOCOL } from "../../datapath/nftables/fields.ts";
import type { Extension } from "../../datapath/nftables/ruleset.ts";
import { NftSet } from "../../datapath/nftables/set.ts";
import { BY_ZONE, familySets } from "../../datapath/nftables/sets.ts";
import { DROP_REASONS, TAG } from "../../datapath/nftables/tag.ts";

const counters = { dynamic: true, counts: true } as const;

/** By the backend's id. */
export const OPENED: NftSet = new NftSet("traffic_opened", { key: [PRIORITY], ...counters });
export const SENT: NftSet = new NftSet("traffic_sent", { key: [PRIORITY], ...counters });
/** By the backend's conntrack zone, since what comes back has no tag. */
export const RECEIVED: NftSet = new NftSet("traffic_received", { ...BY_ZONE, ...counters });
export const REFUSED: NftSet = new NftSet("traffic_refused", { ...BY_ZONE, ...counters });
/** By the frontend and the drop reason. */
export const STOPPED = familySets("traffic_stopped", (address) => ({
  key: [address, PROTOCOL, PORT, PRIORITY],
  ...counters,
}));

const { no_backend, no_local_backend, source_range, external_range } = DROP_REASONS;
/** The protocol, and the type and code, which stand where a source port would. */
const PORT_UNREACHABLE = { IPv4: [1, 0x0303], IPv6: [58, 0x0104] } as const;

const CHECK_ERROR: Rule = [is(ct.state, CT_STATE.related), IS_REPLY, NOT_LOOPED_BACK, jump("traffic_error")];

export const RULES: Extension = {
  name: "traffic",
  sets: [OPENED, SENT, RECEIVED, REFUSED, ...Object.values(STOPPED)].map((set) => [set]),
  // A base chain of its own would cost every packet more than these rules do.
  prepends: {
    set_zone: [[hasAny(meta.priority, TAG.fromSlots), update(SENT, { key: [tagId] })]],
    from_backend: [[NOT_LOOPED_BACK, update(RECEIVED, { key: [ct.originalZone] })]],
    irregular: [CHECK_ERROR],
    report: [[jump("traffic_report")]],
  },
  chains: [
    {
      name: "traffic_error",
      rules: inEachFamily((family) => [
        [
          is(meta.l4proto, PORT_UNREACHABLE[family][0]),
          is(sport, PORT_UNREACHABLE[family][1]),
          is(masked(ct.status, CT_STATUS.seenReply | CT_STATUS.dnat), CT_STATUS.dnat),
          isNot(ct.originalZone, 0),
          update(REFUSED, { key: [ct.originalZone] }),
        ],
      ]),
    },
    {
      name: "traffic_report",
      rules: [
        [NAMES_BACKEND, update(OPENED, { key: [tagId] })],
        // A dropped SYN comes again, so the socket's hook counts those.
        [isProtocol("tcp"), RETURN],
        ...[no_backend, no_local_backend, source_range, external_range].map((id) => [
          is(tagId, id),
          goto("traffic_stop"),
        ]),
      ],
    },
    {
      name: "traffic_stop",
      rules: inEachFamily((family) => [
        [update(STOPPED[family], { key: [daddr(family), meta.l4proto, dport, tagId] })],
      ]),
    },
  ],
};
