/** What the files of rules share. */
import { FAMILIES } from "../../model/address.ts";
import type { Family } from "../../model/records.ts";
import type { NftBase } from "../../native-nftables.ts";
import type { PodDetection } from "../../plan/devices.ts";
import type { Transport } from "../../plan/plan.ts";
import {
  assign,
  type Clause,
  CT_DIRECTION,
  CT_STATUS,
  constant,
  ct,
  hasAny,
  inFamily,
  is,
  isNot,
  masked,
  meta,
  type Selector,
} from "./expressions.ts";
import { PRIORITY, PROTOCOL_NUMBERS } from "./fields.ts";
import { bits, DROP_REASONS, type DropReason, FIRST_BACKEND_ID, TAG } from "./tag.ts";

export type Rule = readonly Clause[];

export interface Chain {
  readonly name: string;
  readonly base?: NftBase;
  readonly rules: readonly Rule[];
}

/** The flags that the rules depend on. */
export interface RuleOptions {
  readonly podDetection: PodDetection;
  readonly localhostNodePorts: boolean;
  readonly localhostHostPorts: boolean;
  readonly masqueradeBit: number;
  /** Undefined leaves the choice of ports to the kernel. */
  readonly masqueradePorts: readonly [number, number] | undefined;
  readonly timeouts: { readonly udp: number; readonly udpStream: number };
}

export const masqueradeMark = ({ masqueradeBit }: Pick<RuleOptions, "masqueradeBit">): number =>
  bits(1 << masqueradeBit);

/** The addon takes up to 49 days. */
export const timeoutMs = (seconds: number): number => Math.min(1000 * seconds, 0xffff_ffff);

/** The rules once for each family. */
export function inEachFamily(rules: (family: Family) => readonly Rule[]): Rule[] {
  return FAMILIES.flatMap((family) => rules(family).map((rule) => [inFamily(family), ...rule]));
}

export const isProtocol = (protocol: Transport): Clause => is(meta.l4proto, PROTOCOL_NUMBERS[protocol]);
export const IS_NOT_UDP: Clause = isNot(meta.l4proto, PROTOCOL_NUMBERS.udp);
/** In the output hook a packet has no input device. */
export const FROM_NODE: Clause = is(meta.iif, 0);

/** What the node sends to itself has passed the output hook already. */
export const NOT_LOOPED_BACK: Clause = isNot(meta.iif, 1);

export const IS_REPLY: Clause = is(ct.direction, CT_DIRECTION.reply);
export const IS_MASQUERADED_REPLY: Rule = [hasAny(ct.status, CT_STATUS.snat), IS_REPLY];

export const HAS_TAG: Clause = is(masked(meta.priority, TAG.prefixMask), TAG.prefix);
export const HAS_NO_TAG: Clause = isNot(masked(meta.priority, TAG.prefixMask), TAG.prefix);
export const CLEAR_PRIORITY: Clause = assign(meta.priority, constant(PRIORITY, 0));
export const tagId: Selector = masked(meta.priority, TAG.id);

export const NAMES_BACKEND: Clause = hasAny(meta.priority, TAG.id & -FIRST_BACKEND_ID);

export function tagDrop(reason: DropReason): Clause {
  return assign(meta.priority, constant(PRIORITY, bits(TAG.prefix, TAG.fromSlots, DROP_REASONS[reason])));
}

export const setPriorityBit = (bit: number): Clause =>
  assign(meta.priority, masked(meta.priority, bits(~bit), bit));
export const clearPriorityBit = (bit: number): Clause =>
  assign(meta.priority, masked(meta.priority, bits(~bit)));

/** Netfilter's standard priorities, which ours are set against. */
export const RAW: number = -300;
export const DSTNAT: number = -100;
export const SRCNAT: number = 100;
