/**
 * kube-proxy masquerades an outside client of a local backend, and a DROP policy in iptables accepts it by that mark.
 * We leave the client's address, so such a flow's first packet has the same bit in its connection mark instead.
 */
import { type Chain, inEachFamily, masqueradeMark, type Rule, type RuleOptions, SRCNAT } from "./chain.ts";
import {
  assign,
  type Clause,
  CT_STATUS,
  ct,
  daddr,
  daddrType,
  dport,
  hasAny,
  is,
  isIn,
  jump,
  LOCAL,
  masked,
  meta,
  RETURN,
} from "./expressions.ts";
import { SETS } from "./sets.ts";
import { bits, TAG } from "./tag.ts";

/** For a packet that is about to be translated. */
export const ADMIT_OUTSIDE_CLIENT: Rule = [
  is(masked(meta.priority, TAG.masquerade), 0),
  isIn(SETS.uplinks, meta.iifname),
  jump("admit"),
];

/** The bit must not last, or a rule that restores the connection mark would give it to later packets. */
export function endAdmission(options: RuleOptions): Clause {
  return assign(ct.mark, masked(ct.mark, bits(~masqueradeMark(options))));
}

export function forwardChains(options: RuleOptions): Chain[] {
  const mark = masqueradeMark(options);
  return [
    {
      name: "admit",
      rules: [
        // portmap opens no firewall for a hostPort.
        ...inEachFamily((family) => [
          [isIn(SETS.hostIpKeys[family], daddr(family), meta.l4proto, dport), RETURN],
          [isIn(SETS.hostPortKeys[family], meta.l4proto, dport), is(daddrType, LOCAL), RETURN],
        ]),
        [assign(ct.mark, masked(ct.mark, bits(~mark), mark))],
      ],
    },
    {
      name: "received_admitted",
      base: { type: "nat", hook: "input", priority: SRCNAT - 10 },
      rules: [[hasAny(ct.status, CT_STATUS.dnat), endAdmission(options)]],
    },
  ];
}
