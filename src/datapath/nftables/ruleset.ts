import type { ListedChain, NftCommand } from "../../native-nftables.ts";
import { TRANSPORTS } from "../../plan/plan.ts";
import { type Chain, type Rule, type RuleOptions, timeoutMs } from "./chain.ts";
import type { NftSet } from "./set.ts";
import { ALL_SETS, SETS } from "./sets.ts";
import { slotChains } from "./slot-rules.ts";
import { tagChains } from "./tag-rules.ts";

/** How long an element stays in each set that packets or commands fill. */
function timeouts({ timeouts }: RuleOptions): ReadonlyMap<NftSet, number> {
  const both = (sets: Record<string, NftSet>, milliseconds: number): [NftSet, number][] =>
    Object.values(sets).map((set) => [set, milliseconds]);
  return new Map([
    ...both(SETS.udpFlows, timeoutMs(timeouts.udp)),
    ...both(SETS.stoppedBackends, timeoutMs(timeouts.udpStream)),
    [SETS.draining, 1000],
    // An open flow follows its frontend to another Service after at most this long.
    ...both(SETS.udpFrontends, 200),
    ...TRANSPORTS.flatMap((protocol) => both(SETS[`${protocol}Events`], 1000)),
    [SETS.monitors, 3000],
    // Long enough for a killed agent to be started again.
    [SETS.holds, 15_000],
    // Long enough for kube-proxy to be started again.
    [SETS.yielding, 90_000],
    [SETS.unzoned, 3_600_000],
  ]);
}

/** Makes the table anew, with its rules and empty sets. Services change only the sets' elements. */
export function ruleset(options: RuleOptions): NftCommand[] {
  const [chains, timeoutOf] = [[...tagChains(options), ...slotChains(options)], timeouts(options)];
  return [
    // To delete a table that is not there would fail.
    { op: "add table" },
    { op: "delete table" },
    { op: "add table" },
    ...ALL_SETS.map((set) => set.create(timeoutOf.get(set))),
    ...addChains(chains),
  ];
}

/** Turns commands that make the table anew into ones that keep the chains and sets which it has and still needs. */
export function changeRules(
  present: { chains: readonly ListedChain[]; sets: readonly string[] },
  anew: readonly NftCommand[],
): NftCommand[] {
  const chains = new Set(anew.map((command) => command.op === "add chain" && command.chain));
  const sets = new Set(anew.map((command) => command.op === "add set" && command.set));
  return [
    ...present.chains.map(({ name }): NftCommand => ({ op: "flush chain", chain: name })),
    ...present.chains
      .filter(({ name }) => !chains.has(name))
      .map(({ name }): NftCommand => ({ op: "delete chain", chain: name })),
    ...present.sets.filter((set) => !sets.has(set)).map((set): NftCommand => ({ op: "delete set", set })),
    ...anew.filter(({ op }) => op !== "delete table"),
  ];
}

function addRules(chain: string, rules: readonly Rule[]): NftCommand[] {
  return rules.map((rule) => ({ op: "add rule", chain, expressions: rule.flat() }));
}

function addChains(chains: readonly Chain[]): NftCommand[] {
  return [
    ...chains.map(({ name, base }): NftCommand => ({ op: "add chain", chain: name, ...(base && { base }) })),
    ...chains.flatMap(({ name, rules }) => addRules(name, rules)),
  ];
}

/** What a feature has in the table while it is in use. It may use only the kinds of expression that the core does. */
export interface Extension {
  readonly name: string;
  /** Each with the timeout of its elements, if they expire. */
  readonly sets: readonly (readonly [NftSet, timeoutMs?: number])[];
  readonly chains: readonly Chain[];
  /** Rules that go first in chains of the core, by their names. */
  readonly prepends?: Readonly<Record<string, readonly Rule[]>>;
}

/** From a table with the core and the extensions `before`, to one with those `after`. Sets stay. */
export function changeExtensions(
  core: readonly NftCommand[],
  before: readonly Extension[],
  after: readonly Extension[],
): NftCommand[] {
  const [added, removed] = [
    after.filter((each) => !before.includes(each)),
    before.filter((each) => !after.includes(each)),
  ];
  const refill = (chain: string): NftCommand[] => [
    { op: "flush chain", chain },
    ...after.flatMap(({ prepends }) => addRules(chain, prepends?.[chain] ?? [])),
    ...core.filter((command) => command.op === "add rule" && command.chain === chain),
  ];
  return [
    ...added.flatMap(({ sets, chains }) => [
      ...sets.map(([set, ms]) => set.create(ms)),
      ...addChains(chains),
    ]),
    ...[...added, ...removed].flatMap(({ prepends = {} }) => Object.keys(prepends)).flatMap(refill),
    ...(["flush chain", "delete chain"] as const).flatMap((op) =>
      removed.flatMap(({ chains }) => chains.map(({ name }): NftCommand => ({ op, chain: name }))),
    ),
  ];
}
