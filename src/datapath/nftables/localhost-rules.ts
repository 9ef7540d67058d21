import { type Chain, IS_MASQUERADED_REPLY, inEachFamily, SRCNAT } from "./chain.ts";
import {
  assign,
  CT_DIRECTION,
  CT_STATUS,
  ct,
  daddr,
  goto,
  hasAny,
  inFamily,
  is,
  isLoopback,
  saddr,
} from "./expressions.ts";

/**
 * The kernel routes no loopback address off the node, unless route_localnet opens localhost to the LAN. So for as long
 * as a packet is being routed, it shows the address that it is masqueraded to. Conntrack sees only the real one.
 */
export const LOCALHOST_CHAINS: readonly Chain[] = [
  {
    name: "route_localhost_request",
    rules: [
      [
        inFamily("IPv4"),
        hasAny(ct.status, CT_STATUS.snat),
        is(ct.direction, CT_DIRECTION.original),
        assign(saddr("IPv4"), ct.replyDaddr("IPv4")),
      ],
    ],
  },
  {
    name: "route_localhost_reply",
    rules: inEachFamily((family) => [
      [isLoopback(daddr(family)), assign(daddr(family), ct.replyDaddr(family))],
    ]),
  },
  {
    // After NAT has restored the reply's source. Routing is over, so no check for martians follows.
    name: "received",
    base: { type: "filter", hook: "input", priority: SRCNAT + 1 },
    rules: [[...IS_MASQUERADED_REPLY, goto("deliver_localhost_reply")]],
  },
  {
    name: "deliver_localhost_reply",
    rules: inEachFamily((family) => [
      [isLoopback(ct.originalSaddr(family)), assign(daddr(family), ct.originalSaddr(family))],
    ]),
  },
];
