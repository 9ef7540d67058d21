/** Probes the paths of a round, and probes again wherever the twins seem to differ. */
import { addressPort } from "../../lab/family.ts";
import { compare, type Seen } from "./compare.ts";
import type { Path } from "./paths.ts";
import type { Outcomes, Twins } from "./twins.ts";

/**
 * One of four backends goes unseen on 3 % of paths at first, and on under one in 10^26 by the end.
 * Every timeout ends before TCP would send a lost SYN again.
 */
const PASSES = [
  { probes: 12, timeout: 250 },
  { probes: 40, timeout: 500 },
  { probes: 80, timeout: 900 },
  { probes: 80, timeout: 900 },
];

/** Paths that share a client's affinity disturb each other, so the later passes take them in turns. */
const MOST_TURNS = 12;

export class Tally {
  cases = 0;
  readonly counts = new Map<string, number>();
  readonly mismatches: string[] = [];

  count(name: string): void {
    this.counts.set(name, (this.counts.get(name) ?? 0) + 1);
  }
}

/** Answers add up. Only silence is forgotten, since a busy machine may have caused it. */
function merge(path: Path, old: Outcomes | undefined, fresh: Outcomes | undefined): Outcomes {
  const kept = [...(old ?? [])].filter((outcome) => outcome !== "dropped");
  return new Set([...(path.state.affinity ? [] : kept), ...(fresh ?? [])]);
}

function inTurns(paths: readonly Path[]): Path[][] {
  const turns: Path[][] = [];
  const taken = new Map<Path["state"], number>();
  for (const path of paths) {
    const turn = path.state.affinity ? (taken.get(path.state) ?? 0) % MOST_TURNS : 0;
    taken.set(path.state, turn + 1);
    turns[turn] = [...(turns[turn] ?? []), path];
  }
  return turns;
}

function report({ dial, kind, state }: Path, seen: Seen | undefined): string {
  const list = (outcomes: Outcomes | undefined) => [...(outcomes ?? [])].sort().join(", ");
  return [
    `${dial.origin} to ${kind} ${addressPort(dial.address, dial.port)}/${dial.protocol}`,
    `  Fairlead:   ${list(seen?.fairlead)}`,
    `  kube-proxy: ${list(seen?.kubeProxy)}`,
    `  reference:  ${list(seen?.reference)}`,
    `  state: ${JSON.stringify({ ...state, families: state.families.map(({ name }) => name) })}`,
  ].join("\n");
}

/** Gives what was seen on each path. */
export async function probeRound(
  twins: Twins,
  paths: readonly Path[],
  tally: Tally,
  method: "probe" | "probeBound" = "probe",
): Promise<Map<Path, Seen>> {
  const seen = new Map<Path, Seen>();
  const probe = async (some: readonly Path[], probes: number, timeout: number) => {
    const dials = some.map(({ dial }) => dial);
    const [ours, theirs] = await Promise.all([
      twins.fairlead[method](dials, probes, timeout),
      twins.kubeProxy[method]([...dials, ...some.map(({ reference }) => reference)], probes, timeout),
    ]);
    for (const path of some) {
      const old = seen.get(path);
      seen.set(path, {
        fairlead: merge(path, old?.fairlead, ours.get(path.dial)),
        kubeProxy: merge(path, old?.kubeProxy, theirs.get(path.dial)),
        reference: merge(path, old?.reference, theirs.get(path.reference)),
      });
    }
  };
  const settle = (path: Path): boolean => {
    const found = seen.get(path);
    const differences = found && compare(path, found);
    if (!found || !differences) return false;
    const [first = ""] = found.reference;
    const outcome = first.includes(" sees ") ? "answered" : first;
    for (const name of [
      "paths",
      outcome,
      ...differences,
      ...(path.lacks ? [`${outcome} for lack of ${path.lacks}`] : []),
    ])
      tally.count(name);
    return true;
  };

  let open = paths;
  for (const [pass, { probes, timeout }] of PASSES.entries()) {
    for (const turn of pass < 2 ? [open] : inTurns(open)) await probe(turn, probes, timeout);
    open = open.filter((path) => !settle(path));
  }
  tally.mismatches.push(...open.map((path) => report(path, seen.get(path))));
  return seen;
}
