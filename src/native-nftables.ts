/** The addon's interface to nftables. Numbers are those of the kernel's linux/netfilter/nf_tables.h. */

export interface NftTableName {
  readonly family: "inet" | "ip" | "ip6";
  readonly name: string;
}

/** One of the kernel's expressions. native/nft_expression.cc lists the properties of each kind. */
export interface NftExpression {
  readonly kind: string;
  readonly [property: string]: number | string | Buffer | undefined;
}

export interface NftBase {
  readonly type: "filter" | "nat";
  readonly hook: "prerouting" | "input" | "forward" | "output" | "postrouting";
  readonly priority: number;
}

export interface NftSetShape {
  readonly flags: number;
  readonly keyType: number;
  readonly keySize: number;
  readonly dataType?: number;
  readonly dataSize?: number;
  /** For a set of intervals whose key has several fields. */
  readonly fieldSizes?: Buffer;
  readonly maxElements?: number;
  readonly timeoutMs?: number;
  /** What the `nft` program needs to list the set. */
  readonly userData?: Buffer;
  /** An expression of which each element gets a copy, such as a counter. */
  readonly each?: NftExpression;
}

/** Packed elements. Each is a key, then the end of its interval if it has one, then its data if it has any. */
export interface NftRecords {
  readonly keySize: number;
  readonly endSize: number;
  readonly dataSize: number;
  readonly records: Buffer;
}

export type NftCommand =
  | { readonly op: "add table" | "delete table" }
  | { readonly op: "add chain"; readonly chain: string; readonly base?: NftBase }
  | { readonly op: "add rule"; readonly chain: string; readonly expressions: readonly NftExpression[] }
  | ({ readonly op: "add set"; readonly set: string } & NftSetShape)
  | { readonly op: "flush set"; readonly set: string }
  | ({ readonly op: "add elements" | "delete elements"; readonly set: string } & NftRecords);

export interface Nftables {
  /** All or nothing. An error's `command` is the index of the first one that failed. */
  commit(table: NftTableName, commands: readonly NftCommand[]): void;
  /** Counts the transactions of all programs in this network namespace. */
  generation(): number;
  /** Undefined if there is no such table. One that is made anew gets another handle. */
  table(table: NftTableName): { handle: number; dormant: boolean; rules: number } | undefined;
  /** Until `nextElements` has given undefined or thrown, all else throws EBUSY. */
  listElements(table: NftTableName, set: string): void;
  /** `packets` has each element's counter, if the set has those. */
  nextElements(): { count: number; records: Buffer; packets: number[] } | undefined;
  close(): void;
}
