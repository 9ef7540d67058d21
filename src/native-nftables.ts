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

export interface NftRule {
  readonly expressions: readonly NftExpression[];
  /** The handle of the rule that is to follow it. With none, it goes last. */
  readonly before?: number | undefined;
  /** The transport protocol, for an iptables match that belongs to one. */
  readonly matchProtocol?: number;
}

/** Bytes, or else a verdict's code with the chain that it leads to. */
interface Data {
  readonly data?: Buffer;
  readonly verdict?: number;
  readonly chain?: string;
}

/** native/nft_listing.cc says which kinds have which properties. */
export type ListedExpression = Data & { readonly kind: string } & Partial<
    Record<"from" | "to" | "op" | "key" | "flags" | "base" | "offset" | "size", number> &
      Record<"revision" | "type" | "family" | "addressFrom" | "portFrom", number> &
      Record<"name" | "set", string> &
      Record<"mask" | "xor" | "last" | "info", Buffer>
  >;

export interface ListedElement extends Data {
  readonly key?: Buffer;
  readonly keyEnd?: Buffer;
  readonly flags?: number;
}

export interface ListedRule {
  readonly chain: string;
  /** The handles of rules begin anew with each table. */
  readonly handle: number;
  readonly expressions: readonly ListedExpression[];
}

export interface ListedChain {
  readonly table: string;
  readonly name: string;
  readonly hook?: number;
  readonly policy?: number;
}

export interface CommitOptions {
  /** Fails with ERESTART unless the ruleset is still of this generation. */
  readonly generation?: number;
  /** Has the kernel check the commands, and change nothing. */
  readonly dryRun?: boolean;
}

export type NftCommand =
  | { readonly op: "add table" | "delete table" }
  | { readonly op: "add chain"; readonly chain: string; readonly base?: NftBase }
  | { readonly op: "flush chain" | "delete chain"; readonly chain: string }
  | ({ readonly op: "add rule"; readonly chain: string } & NftRule)
  | { readonly op: "delete rule"; readonly chain: string; readonly handle: number }
  | ({ readonly op: "add set"; readonly set: string } & NftSetShape)
  | { readonly op: "flush set" | "delete set"; readonly set: string }
  | ({ readonly op: "add elements" | "delete elements"; readonly set: string } & NftRecords);

export interface Nftables {
  /** All or nothing. An error's `command` is the index of the first one that failed. */
  commit(table: NftTableName, commands: readonly NftCommand[], options?: CommitOptions): void;
  /** Counts the transactions of all programs in this network namespace. */
  generation(): number;
  /** Undefined if there is no such table. One that is made anew gets another handle. */
  table(table: NftTableName): { handle: number; dormant: boolean; rules: number } | undefined;
  /** The tables of the three IP families. */
  tables(): (NftTableName & { handle: number; dormant: boolean })[];
  /** The chain of that name, or with none all chains of the table's family. Each list is empty for what does not exist. */
  chains(table: NftTableName, chain?: string): ListedChain[];
  rules(table: NftTableName, chain?: string): ListedRule[];
  sets(table: NftTableName): string[];
  elements(table: NftTableName, set: string): ListedElement[];
  /** Until `nextElements` has given undefined or thrown, all else throws EBUSY. */
  listElements(table: NftTableName, set: string): void;
  /** `packets` and `bytes` have each element's counter, if the set has those. */
  nextElements(): { count: number; records: Buffer; packets: number[]; bytes: number[] } | undefined;
  close(): void;
}
