/** Reads one rule of nftables by following what its expressions put into the kernel's registers. */
import type { ListedElement, ListedExpression, ListedRule, NftTableName } from "../native-nftables.ts";
import { type Action, endpointIn, type Field, type Match, NFPROTO, OTHER, type Rule } from "./rules.ts";
import { actionOf, matchesOf } from "./xtables.ts";

export type ElementsOf = (set: string) => readonly ListedElement[];

/** What a register holds: a field of the packet, or one of some constants. */
interface Content {
  readonly field: Field;
  readonly size: number;
  readonly mask?: Buffer | undefined;
  readonly values?: readonly Buffer[];
}

const UNKNOWN: Content = { field: "other", size: 4 };

/** By the kind of expression and its key, or for a payload its header and offset. */
const FIELDS: Readonly<Record<string, readonly [Field, size: number]>> = {
  "meta 1": ["ethertype", 2],
  "meta 4": ["iif", 4],
  "meta 5": ["oif", 4],
  "meta 6": ["iifname", 16],
  "meta 7": ["oifname", 16],
  "meta 15": ["nfproto", 1],
  "meta 16": ["protocol", 1],
  "ct 0": ["ct state", 4],
  "ct 2": ["ct status", 4],
  "ip 9": ["protocol", 1],
  "ip 12": ["saddr", 4],
  "ip 16": ["daddr", 4],
  "ip6 6": ["protocol", 1],
  "ip6 8": ["saddr", 16],
  "ip6 24": ["daddr", 16],
  "transport 2": ["dport", 2],
};

const [NETWORK_HEADER, TRANSPORT_HEADER] = [1, 2];
const [VERDICT_REGISTER, DESTINATION_NAT, INTERVAL_END] = [0, 1, 1];
/** Expressions that neither end a rule nor write a register. */
const HARMLESS: readonly string[] = ["counter", "log", "notrack", "objref", "last", "masq", "redir"];

/** Registers 1 to 4 have 16 bytes each. Those from 8 on are the same memory, in words of 4. */
const wordOf = (register: number = 0): number => (register < 8 ? 4 * (register - 1) : register - 8);

function verdictOf({ verdict = 0, chain = "" }: Pick<ListedElement, "verdict" | "chain">): Action {
  const code = verdict | 0;
  if (code === -3 || code === -4) return { kind: code === -3 ? "jump" : "goto", chain };
  return {
    kind:
      code === 0 ? "drop" : code === 1 ? "accept" : code === -5 ? "return" : code < 0 ? "next" : "unknown",
  };
}

function oneLess(bytes: Buffer): Buffer {
  const less = BigInt(`0x${bytes.toString("hex")}`) - 1n;
  return Buffer.from(less.toString(16).padStart(2 * bytes.length, "0"), "hex");
}

/** A set of intervals with one field has an element for each start, and one just past each end. */
function spansOf(
  elements: readonly ListedElement[],
): { element: ListedElement; first: Buffer; last: Buffer }[] {
  const isEnd = ({ flags = 0 }: ListedElement): boolean => Boolean(flags & INTERVAL_END);
  const ends = elements
    .flatMap((element) => (isEnd(element) ? (element.key ?? []) : []))
    .sort(Buffer.compare);
  return elements.flatMap((element) => {
    const first = element.key;
    if (!first || isEnd(element)) return [];
    const end = ends.find((each) => each.compare(first) > 0);
    const open = ends.length > 0 ? Buffer.alloc(first.length, 0xff) : (element.keyEnd ?? first);
    return { element, first, last: end ? oneLess(end) : open };
  });
}

class RuleReader {
  readonly #registers = new Map<number, Content>();
  readonly #elementsOf: ElementsOf;
  readonly matches: Match[] = [];
  #family: string;

  constructor(table: NftTableName, elementsOf: ElementsOf) {
    this.#family = table.family;
    this.#elementsOf = elementsOf;
  }

  /** Gives what the rule does, if this expression says. A verdict map has an outcome for each element. */
  read(expression: ListedExpression): Pick<Rule, "matches" | "action">[] | undefined {
    if (expression.kind === "lookup" && expression.to === VERDICT_REGISTER)
      return this.#verdictMap(expression);
    const action = this.#action(expression);
    if (action && action.kind !== "next") return [{ matches: [], action }];
    if (!action) this.#follow(expression);
    return undefined;
  }

  #action(expression: ListedExpression): Action | undefined {
    const { kind, to, name = "", revision = 0, info = Buffer.alloc(0) } = expression;
    if (kind === "immediate" && to === VERDICT_REGISTER) return verdictOf(expression);
    if (kind === "target") return actionOf({ name, revision, info }, this.#family === "ip6");
    if (kind === "nat")
      return expression.type === DESTINATION_NAT ? this.#dnat(expression) : { kind: "next" };
    if (kind === "reject") return { kind: "drop" };
    if (kind === "queue") return { kind: "unknown" };
    return HARMLESS.includes(kind) ? { kind: "next" } : undefined;
  }

  #follow(expression: ListedExpression): void {
    const { kind, name = "", revision = 0, info = Buffer.alloc(0) } = expression;
    if (kind === "match") this.matches.push(...matchesOf({ name, revision, info }));
    else if (kind === "cmp" || kind === "range") this.#compare(expression);
    else if (expression.to !== undefined) this.#registers.set(wordOf(expression.to), this.#load(expression));
    else if (kind === "lookup") this.matches.push(this.#membership(expression));
    else if (kind !== "meta" && kind !== "ct" && kind !== "payload") {
      // An unknown expression may end the rule, and may have written any register.
      this.matches.push(OTHER);
      this.#registers.clear();
    }
  }

  #at(register: number | undefined): Content {
    return this.#registers.get(wordOf(register)) ?? UNKNOWN;
  }

  #load(expression: ListedExpression): Content {
    const { kind, data, set, from, mask, xor } = expression;
    if (data) return { ...UNKNOWN, values: [data] };
    if (set) {
      this.matches.push(OTHER);
      return { ...UNKNOWN, values: this.#elementsOf(set).flatMap((element) => element.data ?? []) };
    }
    if (kind === "bitwise") return mask && !xor?.some(Boolean) ? { ...this.#at(from), mask } : UNKNOWN;
    return this.#loadField(expression);
  }

  #loadField({ kind, key, base, offset, size }: ListedExpression): Content {
    const header = base === NETWORK_HEADER ? this.#family : base === TRANSPORT_HEADER ? "transport" : kind;
    const [field, whole = 0] = FIELDS[`${header} ${key ?? offset}`] ?? [];
    return field && (size ?? 0) <= whole ? { field, size: size ?? whole } : { ...UNKNOWN, size: size ?? 4 };
  }

  #compare({ from, op = 0, data = Buffer.alloc(0), last }: ListedExpression): void {
    const { field, mask } = this.#at(from);
    const [lowest, highest] = [Buffer.alloc(data.length), Buffer.alloc(data.length, 0xff)];
    // The operators are ==, !=, <, <=, > and >=.
    const range: [Buffer, Buffer] =
      op < 2 ? [data, last ?? data] : op === 3 || op === 4 ? [lowest, data] : [data, highest];
    this.matches.push({ field, mask, ranges: [range], negated: op === 1 || op === 2 || op === 4 });
    // In an inet table, such a match comes before any on the IP header.
    if (op === 0 && field === "nfproto") this.#family = data[0] === NFPROTO.IPv4 ? "ip" : "ip6";
    if (op === 0 && field === "ethertype") this.#family = data[0] === 0x08 ? "ip" : "ip6";
  }

  /** A named set may be a long list of banned addresses, and changes under the rule. */
  #membership({ from, set = "", flags }: ListedExpression): Match {
    const { field, mask, size } = this.#at(from);
    const spans = set.startsWith("__") ? spansOf(this.#elementsOf(set)) : [];
    if (spans[0]?.first.length !== size) return OTHER;
    return { field, mask, ranges: spans.map(({ first, last }) => [first, last]), negated: Boolean(flags) };
  }

  #verdictMap({ from, set = "" }: ListedExpression): Pick<Rule, "matches" | "action">[] {
    return spansOf(this.#elementsOf(set)).map(({ element, first, last }) => {
      const matches: Match[] = [];
      for (let at = 0; at < first.length; ) {
        const { field, mask, size } = this.#registers.get(wordOf(from) + at / 4) ?? UNKNOWN;
        matches.push({
          field,
          mask,
          ranges: [[first.subarray(at, at + size), last.subarray(at, at + size)]],
        });
        at += 4 * Math.ceil(size / 4);
      }
      return { matches, action: verdictOf(element) };
    });
  }

  /** The port has a register of its own, or follows the address in a map's value. */
  #dnat({ family, addressFrom, portFrom }: ListedExpression): Action {
    const size = family === NFPROTO.IPv4 ? 4 : 16;
    const targets = (this.#at(addressFrom).values ?? []).flatMap((value) => {
      const port = value.length > size ? value.subarray(size) : portFrom && this.#at(portFrom).values?.[0];
      return port ? endpointIn(value.subarray(0, size), port) : [];
    });
    return { kind: "dnat", targets };
  }
}

export function readRule(
  table: NftTableName,
  { handle, expressions }: ListedRule,
  elementsOf: ElementsOf,
): Rule[] {
  const reader = new RuleReader(table, elementsOf);
  for (const expression of expressions) {
    const outcomes = reader.read(expression);
    if (outcomes)
      return outcomes.map(({ matches, action }) => ({
        matches: [...reader.matches, ...matches],
        action,
        id: handle,
      }));
  }
  return [{ matches: reader.matches, action: { kind: "next" }, id: handle }];
}
