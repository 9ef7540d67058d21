/** The addon's interface to conntrack. It shows only the entries of protocols that have ports. */

/** The packets of one direction. */
export interface CtTuple {
  readonly protocol: "tcp" | "udp" | "sctp";
  readonly src: string;
  readonly dst: string;
  readonly sport: number;
  readonly dport: number;
  /** 0 by default. */
  readonly zone?: number;
}

/** The kernel's IPS_* bits. */
export const CT_FLAGS = { seenReply: 0x02, assured: 0x04, snat: 0x10, dnat: 0x20, helper: 0x2000 } as const;

/** The kernel's TCP_CONNTRACK_* states, each at its number. */
export const TCP_STATES = [
  "none",
  "syn_sent",
  "syn_recv",
  "established",
  "fin_wait",
  "close_wait",
  "last_ack",
  "time_wait",
  "close",
  "syn_sent2",
] as const;

export interface CtEntry {
  readonly original: CtTuple;
  /** With NAT, this is not the reverse of `original`. */
  readonly reply: CtTuple;
  readonly status: number;
  /** Until it expires. */
  readonly seconds: number;
  readonly mark: number;
  /** The kernel's number for the state of TCP or SCTP. */
  readonly state: number;
  /** Since 1970, or 0 unless nf_conntrack_timestamp is on. */
  readonly startedMs: number;
}

export interface CtFilter {
  readonly family: "IPv4" | "IPv6";
  /** An entry must have all of these bits. */
  readonly status: number;
  /** And none of these. */
  readonly without?: number;
  readonly protocol?: CtTuple["protocol"];
  /** The source port of replies. It counts only with a protocol. */
  readonly replyPort?: number;
}

export interface Conntrack {
  /** Starts a listing, which the kernel filters, and ends any earlier one. The calls below work meanwhile. */
  list(filter: CtFilter): void;
  /** The next hundred or so, or undefined after the last. */
  nextEntries(): CtEntry[] | undefined;
  /** By the tuple of either direction. */
  find(tuple: CtTuple): CtEntry | undefined;
  /** False if another entry has one of the tuples. `liberal` turns off the check of TCP's window. */
  create(entry: Omit<CtEntry, "startedMs"> & { readonly liberal?: boolean }): boolean;
  /** Turns off the check of a TCP entry's window. False if there was no such entry. */
  loosen(tuple: CtTuple): boolean;
  /** By the tuple of either direction. False if there was no such entry. */
  delete(tuple: CtTuple): boolean;
  close(): void;
}
