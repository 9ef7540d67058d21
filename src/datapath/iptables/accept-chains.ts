import { codeOf } from "../../fault.ts";
import type { Nftables, NftCommand, NftRule, NftTableName } from "../../native-nftables.ts";
import { readChains } from "../../netfilter/nftables.ts";
import type { Openings } from "./openings.ts";
import { placementIn } from "./placement.ts";
import { acceptRules, jumpTo } from "./rules.ts";

const TABLES: readonly NftTableName[] = [
  { family: "ip", name: "filter" },
  { family: "ip6", name: "filter" },
];
const BUILT_IN = ["FORWARD", "INPUT"] as const;

/**
 * Our chains in the filter tables of iptables-nft. An accept in our own table would not help: a packet must pass every
 * table. They exist only where the built-in chain drops by default.
 */
export class AcceptChains {
  readonly #nftables: Nftables;
  /** The fingerprint of each chain, just after we have filled it. */
  readonly #filled = new Map<string, string>();
  #lastSynced: string | undefined;

  constructor(nftables: Nftables) {
    this.#nftables = nftables;
  }

  /**
   * Undefined removes the chains. It costs one system call unless the openings have changed or some program has
   * written. Returns false if another program wrote meanwhile, and it has to be called again.
   */
  sync(openings: Openings | undefined): boolean {
    const state = JSON.stringify([this.#nftables.generation(), openings]);
    if (state === this.#lastSynced) return true;
    const rules = openings && acceptRules(openings);
    try {
      for (const table of TABLES)
        for (const builtIn of BUILT_IN) this.#syncChain(table, builtIn, rules?.[builtIn] ?? []);
    } catch (error) {
      if (codeOf(error) === "ERESTART") return false;
      throw error;
    }
    this.#lastSynced = state;
    return true;
  }

  #syncChain(table: NftTableName, builtIn: string, rules: readonly NftRule[]): void {
    const chain = `FAIRLEAD-${builtIn}`;
    const id = `${table.family} ${chain}`;
    // After a restore, the handles that were read would name other programs' rules.
    const generation = this.#nftables.generation();
    const theirs = readChains(this.#nftables, table, builtIn).get(builtIn);
    const [ours] = this.#nftables.chains(table, chain);
    const place = theirs && placementIn(theirs, chain);
    const deleteJumps = (place?.jumps ?? []).map(
      (jump): NftCommand => ({ op: "delete rule", chain: builtIn, handle: Number(jump.id) }),
    );
    const commit = (...commands: NftCommand[]): void =>
      this.#nftables.commit(table, commands, { generation });

    if (!place?.dropsByDefault || rules.length === 0) {
      if (ours) commit(...deleteJumps, { op: "flush chain", chain }, { op: "delete chain", chain });
      return;
    }
    if (place.inPlace && this.#filled.get(id) === this.#fingerprint(table, chain, rules)) return;
    commit(
      { op: ours ? "flush chain" : "add chain", chain },
      ...rules.map((rule): NftCommand => ({ op: "add rule", chain, ...rule })),
      ...deleteJumps,
      { op: "add rule", chain: builtIn, before: place.before, ...jumpTo(chain) },
    );
    if (this.#nftables.rules(table, chain).length === rules.length)
      this.#filled.set(id, this.#fingerprint(table, chain, rules));
  }

  /** Changes whenever anybody adds, deletes or replaces a rule, or restores the table. */
  #fingerprint(table: NftTableName, chain: string, rules: readonly NftRule[]): string {
    const found = this.#nftables
      .tables()
      .find(({ family, name }) => family === table.family && name === table.name);
    return JSON.stringify([
      found?.handle,
      this.#nftables.rules(table, chain).map(({ handle }) => handle),
      rules,
    ]);
  }
}

export function removeAcceptChains(nftables: Nftables): void {
  const chains = new AcceptChains(nftables);
  for (let tries = 0; tries < 100; tries++) if (chains.sync(undefined)) return;
  throw new Error("cannot remove the ACCEPT rules from iptables: another program keeps writing to it");
}
