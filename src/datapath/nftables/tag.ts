/** What the table keeps in a packet's priority, the only field that both tc and nftables can write freely. */

/** A decision: this backend, or this reason to stop. bpf/lb/tag.h has the same numbers. */
export const TAG = {
  prefix: 0xfb00_0000,
  prefixMask: 0xff00_0000,
  masquerade: 0x0080_0000,
  zone: 0x0040_0000,
  /** tc did not write it, and so has neither counted nor reported it. */
  fromSlots: 0x0020_0000,
  id: 0x001f_ffff,
} as const;

/** Lower ids are the numbers of `enum drop_reason`. The same goes for conntrack zones. */
export const FIRST_BACKEND_ID: number = 64;

export const DROP_REASONS = {
  no_backend: 1,
  no_local_backend: 2,
  source_range: 3,
  backends_changing: 4,
  external_range: 19,
  undeclared_port: 20,
  unallocated_address: 21,
} as const;

export type DropReason = keyof typeof DROP_REASONS;

/** A frontend that the table has found for a packet with no tag. It is replaced by a tag within one hook. */
export const FRONTEND = {
  prefix: 0xf000_0000,
  prefixMask: 0xf800_0000,
  masqueradesAll: 0x0400_0000,
  hasExternalRanges: 0x0200_0000,
  hasSourceRanges: 0x0100_0000,
  outsideLocal: 0x0080_0000,
  /** The client gets the Local set. At first this is what holds for pods and the node. */
  local: 0x0040_0000,
  service: 0x003f_ffff,
} as const;

/** Joins bits, with no sign. */
export function bits(...parts: readonly (number | false)[]): number {
  return parts.reduce<number>((all, part) => all | (part || 0), 0) >>> 0;
}
