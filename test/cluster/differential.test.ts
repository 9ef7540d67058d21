/** Fairlead against the real kube-proxy. test/README.md says how to run it for longer. */
import { expect, it, onTestFinished } from "vitest";
import { carriedBy } from "../kernel/fast-path/support.ts";
import { families, protocols } from "../lab/family.ts";
import { useApiServer } from "../lab/fixtures.ts";
import { withFastPath } from "../lab/network/network.ts";
import { slowdown } from "../lab/wait.ts";
import { differences, LOCALHOST } from "./differential/compare.ts";
import { BLOCKED_BY_EACH_KIND, probeUnderNodeRules } from "./differential/node-rules.ts";
import { type Case, pathsOf } from "./differential/paths.ts";
import { probeRound, Tally } from "./differential/round.ts";
import { nextState, Random, type State } from "./differential/states.ts";
import { Subject } from "./differential/subject.ts";
import { Twins } from "./differential/twins.ts";
import { wiringOf } from "./differential/wirings.ts";

const SERVICES = 30;

function wholeNumber(variable: string, text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new Error(`${variable}: ${JSON.stringify(text)} is not a whole number above 0.`);
}

const seeds = (process.env.LAB_SEEDS || "1,2").split(",").map((text) => wholeNumber("LAB_SEEDS", text));
const cases = wholeNumber("LAB_CASES", process.env.LAB_CASES || "60");
const chosen = Boolean(process.env.LAB_SEEDS || process.env.LAB_CASES);
/** The first two seeds run in `make test`. These bring the other wirings. */
const MORE_SEEDS = chosen ? [] : [3, 4, 5, 6, 7, 8];

const api = useApiServer();

/** A Service that goes from state to state. */
class Slot {
  readonly #subject = new Subject(api);
  readonly #plain = new Subject(api);
  #state: State | undefined;

  async advance(random: Random): Promise<Case> {
    const previous = this.#state;
    const state = nextState(random, previous);
    this.#state = state;
    const drawn = {
      family: random.pick(families),
      port: random.pick([53, 80] as const),
      protocol: random.pick(protocols),
    };
    await Promise.all([
      this.#subject.become(state),
      this.#plain.become(state.affinity ? { ...state, affinity: false } : undefined),
    ]);
    return {
      state,
      previous,
      drawn,
      subject: this.#subject,
      plain: state.affinity ? this.#plain : this.#subject,
    };
  }

  async clear(): Promise<void> {
    await Promise.all([this.#subject.become(undefined), this.#plain.become(undefined)]);
  }
}

async function expectToAgree(seed: number): Promise<void> {
  const twins = await Twins.start(api, wiringOf(seed));
  const slots = Array.from({ length: SERVICES }, () => new Slot());
  onTestFinished(async () => {
    await twins.close();
    await Promise.all(slots.map((slot) => slot.clear()));
  });

  const random = new Random(seed);
  const randomForRules = new Random(-seed);
  const tally = new Tally();
  while (tally.cases < cases && tally.mismatches.length === 0) {
    const round = await Promise.all(slots.slice(0, cases - tally.cases).map((slot) => slot.advance(random)));
    await twins.sync();
    const seen = await probeRound(twins, round.flatMap(pathsOf), tally);
    if (tally.mismatches.length === 0) await probeUnderNodeRules(twins, randomForRules, seen, tally);
    tally.cases += round.length;
  }
  console.log(`Seed ${seed}, ${tally.cases} cases:`, Object.fromEntries(tally.counts));

  expect(tally.mismatches.length, tally.mismatches.slice(0, 10).join("\n")).toBe(0);
  if (withFastPath) {
    const carried = twins.fairlead.lab.nodes.map(carriedBy);
    console.log(`The fast path carried ${carried.join(" and ")} packets.`);
    expect(Math.min(...carried)).toBeGreaterThan(0);
  }
  // Twins that both answered nothing would agree too, and an unused allowance could hide a fault.
  const expected = [
    "answered",
    "refused",
    "dropped",
    "passed on",
    "dropped for lack of an address",
    "refused for lack of a port",
    LOCALHOST,
    ...BLOCKED_BY_EACH_KIND,
    ...Object.keys(differences),
  ];
  expect([...tally.counts.keys()]).toEqual(
    expect.arrayContaining(chosen || MORE_SEEDS.includes(seed) ? ["paths", "answered"] : expected),
  );
}

for (const seed of [...seeds, ...MORE_SEEDS]) {
  const options = {
    timeout: (60_000 + cases * 1000) * slowdown,
    tags: MORE_SEEDS.includes(seed) ? ["long"] : [],
  };
  it(`answers as kube-proxy does, with seed ${seed} on ${JSON.stringify(wiringOf(seed))}`, options, () =>
    expectToAgree(seed),
  );
}
