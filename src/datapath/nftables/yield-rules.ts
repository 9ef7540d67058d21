/**
 * What the table does on a node that has lost its agent, once tc has found kube-proxy there (bpf/lb/lease.h).
 *
 * It *defers* from then until an agent is back: a tag acts only on what kube-proxy and portmap have not translated, since
 * their rules are newer than ours even if kube-proxy stops again. It *yields* while kube-proxy runs: a Service's tag does
 * nothing at all, since kube-proxy may have deleted or closed that Service.
 */
import { type Chain, CLEAR_PRIORITY, HAS_TAG, inEachFamily, type Rule, tagId } from "./chain.ts";
import {
  ACCEPT,
  assign,
  daddr,
  daddrType,
  dport,
  goto,
  is,
  isIn,
  isNotIn,
  jump,
  LOCAL,
  mapped,
  masked,
  meta,
  type Selector,
  update,
} from "./expressions.ts";
import { SETS } from "./sets.ts";
import { DROP_REASONS, TAG } from "./tag.ts";

const [PROXY_STARTED, PROXY_RUNS] = [62, 63];

/** Both sets have one element at most, which every tag finds. */
const anyTag: Selector = masked(meta.priority, TAG.prefixMask);

/** For a tagged packet. */
export const TAKE_REPORT: Rule = [is(masked(meta.priority, TAG.id & ~1), PROXY_STARTED), goto("proxy_found")];
/** For a NAT chain that comes after all others. */
export const SERVE_DEFERRED: Rule = [HAS_TAG, isIn(SETS.deferring, anyTag), goto("deferred")];

export const YIELD_CHAINS: readonly Chain[] = [
  {
    name: "proxy_found",
    rules: [
      [is(tagId, PROXY_RUNS), update(SETS.yielding, { key: [anyTag] })],
      [update(SETS.deferring, { key: [anyTag] }), CLEAR_PRIORITY],
    ],
  },
  {
    name: "translate_or_defer",
    rules: [
      [isNotIn(SETS.deferring, anyTag), goto("translate")],
      // kube-proxy does not know these ranges, and would let the client in.
      [is(tagId, DROP_REASONS.external_range), goto("translate")],
    ],
  },
  { name: "deferred", rules: [[isIn(SETS.yielding, anyTag), jump("leave_services")], [goto("translate")]] },
  {
    // hostPorts and port ranges are all that is left.
    name: "leave_services",
    rules: inEachFamily((family) => [
      [
        assign(meta.priority, mapped(SETS.frontends[family], daddr(family), meta.l4proto, dport)),
        CLEAR_PRIORITY,
        ACCEPT,
      ],
      [isIn(SETS.nodePortKeys[family], meta.l4proto, dport), is(daddrType, LOCAL), CLEAR_PRIORITY, ACCEPT],
    ]),
  },
];
