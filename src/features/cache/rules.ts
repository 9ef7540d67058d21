import { isProtocol, SRCNAT } from "../../datapath/nftables/chain.ts";
import { assign, CT_STATE, constant, ct, hasAny, is, meta } from "../../datapath/nftables/expressions.ts";
import { PRIORITY } from "../../datapath/nftables/fields.ts";
import type { Extension } from "../../datapath/nftables/table.ts";
import { CT_FLAGS } from "../../native-conntrack.ts";

/** bpf/features/cache/learn.h has the same number. The egress hook takes it off again. */
const NOT_TO_CACHE = assign(meta.priority, constant(PRIORITY, 0xfd00_0001));

/** A helper must read every packet of its flow. An invalid packet is not translated, though the next one will be. */
export const CACHE_RULES: Extension = {
  name: "cache",
  sets: [],
  chains: [
    {
      name: "cache_forward",
      base: { type: "filter", hook: "forward", priority: SRCNAT },
      rules: [
        [hasAny(ct.status, CT_FLAGS.helper), NOT_TO_CACHE],
        [is(ct.state, CT_STATE.invalid), NOT_TO_CACHE],
      ],
    },
    {
      // A tunnel's outer header is cached only as its device made it.
      name: "cache_output",
      base: { type: "filter", hook: "output", priority: SRCNAT },
      rules: [[isProtocol("udp"), hasAny(ct.status, CT_FLAGS.snat | CT_FLAGS.dnat), NOT_TO_CACHE]],
    },
  ],
};
