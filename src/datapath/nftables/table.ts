import { createHash } from "node:crypto";
import { messageOf } from "../../fault.ts";
import type { Native } from "../../native.ts";
import type { Nftables, NftCommand } from "../../native-nftables.ts";
import { deleteTable, listChains } from "../../netfilter/nftables.ts";
import { removeAcceptChains } from "../iptables/accept-chains.ts";
import { noteOpenings } from "../iptables/openings.ts";
import { sumOfHashes, viewOf } from "../maps/digest.ts";
import { WriteError } from "../maps/table.ts";
import type { Pins } from "../state/pins.ts";
import { changeExtensions, changeRules, type Extension } from "./ruleset.ts";
import type { Element, NftSet } from "./set.ts";
import { ALL_SETS, TABLE } from "./sets.ts";
import { commandsFor, hashOfLastRecord, recordOf, Transaction } from "./transaction.ts";

const NAME = `the nftables table ${TABLE.name}`;
const PIN_PREFIX = "table-";
/** A transaction of this many elements holds up the agent for a few milliseconds. */
const ENOUGH_ELEMENTS = 2000;
const RETRY_MS = 1000;

/** Gives every element that some part of the agent has added, and not deleted. */
export type Contents = () => Iterable<Element>;

function idOf([set, ...values]: Element): string {
  return set.name + JSON.stringify(values);
}

function hashOf(commands: readonly NftCommand[]): string {
  return createHash("sha256").update(JSON.stringify(commands)).digest("hex").slice(0, 16);
}

function unpin(pins: Pins): void {
  for (const name of pins.list("")) if (name.startsWith(PIN_PREFIX)) pins.remove("", name);
}

/** Undefined if the kernel's table is one that an agent wrote for these maps, with all its rules. */
export function whyNotAgentsTable(
  nftables: Nftables,
  pins: Pins,
): { cause: string; remedy: string } | undefined {
  const table = nftables.table(TABLE);
  const prefix = `${PIN_PREFIX}${table?.handle}-${table?.rules}-`;
  if (table?.dormant === false && pins.list("").some((name) => name.startsWith(prefix))) return undefined;
  const fault = table
    ? "was changed or restored by another program, so packets may go to the wrong backends"
    : "is missing, so only TCP that is resolved in connect() is served";
  return {
    cause: `The nftables table ${TABLE.family} ${TABLE.name} ${fault}.`,
    remedy: "Start the agent, which writes it anew. If it runs, its log says why it cannot.",
  };
}

/** Deletes the table, if there is one, and the ACCEPT rules that go with it. */
export async function removeTable(native: Native, pins: Pins): Promise<void> {
  const nftables = native.openNftables();
  try {
    if (nftables.table(TABLE)) await deleteTable(nftables, TABLE);
    removeAcceptChains(nftables);
  } finally {
    nftables.close();
  }
  noteOpenings(pins, undefined);
  unpin(pins);
}

/**
 * Our nftables table. All in it follows from the BPF maps, so whatever goes wrong with it has one remedy: to write it
 * anew, in one transaction. Changes wait for `commit`, and reach the kernel together.
 */
export class NftTable {
  readonly nftables: Nftables;
  readonly #native: Native;
  readonly #pins: Pins;
  readonly #core: readonly NftCommand[];
  /** The sets outlast a restart while this is the same. So a release that gives a set's elements a new meaning must rename it. */
  readonly #setsHash: string;
  #extensions: readonly Extension[] = [];
  #rulesHash: string | undefined;
  readonly #contents: Contents[] = [];
  /** For each set, the sum of its elements' hashes, and how often it has been changed. */
  readonly #digests = new Map(ALL_SETS.map((set) => [set, { sum: 0, changes: 0 }]));
  /** Undefined while the kernel's table is not known to match, and changes only count towards the digests. */
  #pending: Transaction | undefined;
  /** What the ruleset's generation is if nobody else has written. */
  #generation = 0;
  #othersHaveWritten = false;
  #failure: { error: WriteError; at: number } | undefined;
  /** How often the table or one of its sets was written anew. */
  #rewrites = 0;

  constructor(native: Native, pins: Pins, ruleset: readonly NftCommand[]) {
    this.nftables = native.openNftables();
    this.#native = native;
    this.#pins = pins;
    this.#core = ruleset;
    this.#setsHash = hashOf(ruleset.filter(({ op }) => op === "add set"));
  }

  /** Whether the last attempt to write the table failed. */
  get failed(): boolean {
    return this.#failure !== undefined;
  }

  include(contents: Contents): void {
    this.#contents.push(contents);
  }

  /** Adds a feature's chains, or takes them away. Its sets stay. If the kernel refuses, this throws and nothing changes. */
  extend(extension: Extension, on: boolean): void {
    if (on === this.#extensions.includes(extension)) return;
    const others = this.#extensions.filter((each) => each !== extension);
    const wanted = on ? [...others, extension].sort((a, b) => a.name.localeCompare(b.name)) : others;
    if (this.#pending) this.check();
    if (this.#pending) this.#send(changeExtensions(this.#core, this.#extensions, wanted));
    this.#extensions = wanted;
    this.#rulesHash = undefined;
    for (const [set] of extension.sets)
      if (!on) this.#digests.delete(set);
      else this.#digests.set(set, { sum: 0, changes: 0 });
    if (this.#pending) this.#pin();
  }

  add(element: Element): void {
    this.#change("add elements", element);
  }

  delete(element: Element): void {
    this.#change("delete elements", element);
  }

  /** Changes only what differs, and returns whether anything did. */
  replace(before: readonly Element[], after: readonly Element[]): boolean {
    const both = before.length > 0 && after.length > 0;
    const [had, wanted] = both ? [new Set(before.map(idOf)), new Set(after.map(idOf))] : [];
    const gone = wanted ? before.filter((element) => !wanted.has(idOf(element))) : before;
    const added = had ? after.filter((element) => !had.has(idOf(element))) : after;
    for (const element of gone) this.delete(element);
    for (const element of added) this.add(element);
    return gone.length + added.length > 0;
  }

  /**
   * Call it once every element has been added. An earlier run's table stays, with the UDP flows that it remembers. Any
   * other may have been saved before a reboot, and would name stale ids.
   */
  *start(): Generator<void> {
    this.#generation = this.nftables.generation();
    if (!this.#isIntact() && !this.#tryChangeRules()) return this.#rebuild();
    this.#pending = new Transaction();
    this.#othersHaveWritten = true;
    yield* this.audit();
  }

  /** Throws a WriteError if the kernel does not have all changes afterwards. */
  commit(): void {
    if (this.#pending?.size === 0) return;
    if (this.#pending && this.#trySend(this.#pending.commands)) this.#pending = new Transaction();
    else this.#rebuild();
  }

  /** Keeps transactions short. Call it only where the elements so far serve traffic rightly. */
  commitIfLarge(): void {
    if ((this.#pending?.size ?? 0) >= ENOUGH_ELEMENTS) this.commit();
  }

  /** For an element that packets may have added. A transaction that fails makes the kernel wait, so it is added first. */
  deleteIfPresent(element: Element): void {
    this.add(element);
    this.delete(element);
  }

  /** Puts the table back if it or a rule of it has gone. It costs one system call unless some program has written. */
  check(): void {
    const generation = this.nftables.generation();
    if (generation === this.#generation && this.#pending) return;
    this.#generation = generation;
    this.#othersHaveWritten = true;
    if (!this.#pending || !this.#isIntact()) this.#rebuild();
  }

  /** How often the table or a set has had to be written anew since this was last asked. */
  takeRewrites(): number {
    const rewrites = this.#rewrites;
    this.#rewrites = 0;
    return rewrites;
  }

  /** Writes anew each set whose elements are not ours. One that we change meanwhile is left to the next audit. */
  *audit(): Generator<void> {
    this.check();
    if (!this.#othersHaveWritten) return;
    this.#othersHaveWritten = false;
    const wrong = new Set<NftSet>();
    const reader = this.#native.openNftables();
    try {
      for (const [set, digest] of this.#digests) {
        if (set.options.dynamic) continue;
        this.commit();
        const changes = digest.changes;
        const sum = yield* sumInKernel(reader, set);
        if (changes !== digest.changes) this.#othersHaveWritten = true;
        else if (sum !== digest.sum) wrong.add(set);
      }
    } finally {
      reader.close();
    }
    if (wrong.size > 0) this.#refill(wrong);
  }

  #change(op: "add elements" | "delete elements", element: Element): void {
    const [set] = element;
    const [record, digest] = [recordOf(element), this.#digests.get(set)];
    if (!digest) throw new Error(`${set.name} is no set of the table`);
    digest.sum = (digest.sum + (op === "add elements" ? 1 : -1) * hashOfLastRecord(set)) | 0;
    digest.changes++;
    this.#pending?.push(op, set, record);
  }

  #send(commands: readonly NftCommand[]): void {
    this.nftables.commit(TABLE, commands);
    this.#generation++;
  }

  /** A change fails if the table is not as we left it. If it is for another cause, the rebuild will name that. */
  #trySend(commands: readonly NftCommand[]): boolean {
    try {
      this.#send(commands);
      return true;
    } catch {
      return false;
    }
  }

  *#elements(wanted: (set: NftSet) => boolean): Generator<Element> {
    for (const contents of this.#contents)
      for (const element of contents()) if (wanted(element[0])) yield element;
  }

  #refill(sets: ReadonlySet<NftSet>): void {
    this.commit();
    const flushes = Array.from(sets, ({ name }): NftCommand => ({ op: "flush set", set: name }));
    const elements = this.#elements((set) => sets.has(set));
    if (this.#trySend([...flushes, ...commandsFor("add elements", elements)])) this.#rewrites += sets.size;
    else this.#rebuild();
  }

  get #ruleset(): NftCommand[] {
    return [...this.#core, ...changeExtensions(this.#core, [], this.#extensions)];
  }

  /** A pin, which a reboot removes, names the table that this node's maps belong with. It ends in a hash of the rules. */
  #pinPrefix(): string | undefined {
    const table = this.nftables.table(TABLE);
    return table && !table.dormant
      ? `${PIN_PREFIX}${table.handle}-${table.rules}-${this.#setsHash}-`
      : undefined;
  }

  #pinName(): string | undefined {
    const prefix = this.#pinPrefix();
    this.#rulesHash ??= hashOf(this.#ruleset);
    return prefix && prefix + this.#rulesHash;
  }

  #isIntact(): boolean {
    const name = this.#pinName();
    return name !== undefined && this.#pins.has("", name);
  }

  /** For an earlier run's table with other rules. To write it anew would lose the packets that are passing through it. */
  #tryChangeRules(): boolean {
    const prefix = this.#pinPrefix();
    if (!prefix || !this.#pins.list("").some((name) => name.startsWith(prefix))) return false;
    const [chains, sets] = [listChains(this.nftables, TABLE), this.nftables.sets(TABLE)];
    const ofNewSets = commandsFor(
      "add elements",
      this.#elements(({ name }) => !sets.includes(name)),
    );
    // A crash must not leave the new rules with the old pin.
    unpin(this.#pins);
    if (!this.#trySend([...changeRules({ chains, sets }, this.#ruleset), ...ofNewSets])) return false;
    this.#pin();
    return true;
  }

  #rebuild(): void {
    this.#pending = undefined;
    if (this.#failure && performance.now() - this.#failure.at < RETRY_MS) throw this.#failure.error;
    const all = this.#elements(() => true);
    const commands = [...this.#ruleset, ...commandsFor("add elements", all)];
    try {
      this.#send(commands);
    } catch (error) {
      this.#failure = { error: new WriteError(NAME, withCommand(error, commands)), at: performance.now() };
      throw this.#failure.error;
    }
    this.#failure = undefined;
    this.#pending = new Transaction();
    this.#rewrites++;
    for (const digest of this.#digests.values()) digest.changes++;
    this.#pin();
  }

  #pin(): void {
    unpin(this.#pins);
    const name = this.#pinName();
    if (name) this.#pins.note("", name);
  }
}

function* sumInKernel(reader: Nftables, set: NftSet): Generator<void, number> {
  let sum = 0;
  reader.listElements(TABLE, set.name);
  for (let part = reader.nextElements(); part; part = reader.nextElements()) {
    // A record of another size is not ours, and must only come out differently.
    sum =
      (sum + sumOfHashes(viewOf(part.records), part.count, Math.floor(part.records.length / part.count))) | 0;
    yield;
  }
  return sum;
}

function withCommand(error: unknown, commands: readonly NftCommand[]): unknown {
  const command = commands[(error as { command?: number }).command ?? -1];
  if (!command) return error;
  const subject = "set" in command ? command.set : "chain" in command ? command.chain : TABLE.name;
  return new Error(`${messageOf(error)}, at "${command.op}" for ${subject}`, { cause: error });
}
