import { isProtocol } from "../../datapath/nftables/chain.ts";
import {
  assign,
  CT_STATE,
  CT_STATUS,
  constant,
  ct,
  hasAny,
  is,
  masked,
  meta,
  type Selector,
} from "../../datapath/nftables/expressions.ts";
import { PRIORITY } from "../../datapath/nftables/fields.ts";
import type { Extension } from "../../datapath/nftables/ruleset.ts";
import { CT_FLAGS } from "../../native-conntrack.ts";

/** bpf/features/cache/learn.h has the same number. The egress hook takes it off again. */
const NOT_TO_CACHE = assign(meta.priority, constant(PRIORITY, 0xfd00_0001));

/** The four bytes that follow a UDP header, and what a VXLAN header has there, in host order. */
const vxlanFlags: Selector = {
  field: meta.mark.field,
  load: (to) => [{ kind: "payload", base: 2, offset: 8, size: 4, to }],
};
const HAS_VNI = 0x08;
/** After every rule that could set the priority again. Only conntrack's confirmation comes later. */
const LAST = 2 ** 31 - 2;

export const CACHE_RULES: Extension = {
  name: "cache",
  sets: [],
  chains: [
    {
      name: "cache",
      base: { type: "filter", hook: "postrouting", priority: LAST },
      rules: [
        // A helper must read every packet of its flow.
        [hasAny(ct.status, CT_FLAGS.helper), NOT_TO_CACHE],
        // This packet is not translated, though the next one will be.
        [is(ct.state, CT_STATE.invalid), NOT_TO_CACHE],
        // A flow's first datagram. Its port may have been a cached flow's, if conntrack has just lost that.
        [
          is(masked(ct.status, CT_STATUS.confirmed), 0),
          hasAny(ct.status, CT_FLAGS.snat | CT_FLAGS.dnat),
          isProtocol("udp"),
          NOT_TO_CACHE,
        ],
        // A tunnel's outer header is cached only as its device made it.
        [
          isProtocol("udp"),
          is(vxlanFlags, HAS_VNI),
          hasAny(ct.status, CT_FLAGS.snat | CT_FLAGS.dnat),
          NOT_TO_CACHE,
        ],
      ],
    },
  ],
};
