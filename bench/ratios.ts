/** Ratios of one run's samples. */
import { type Candidate, on, type Path } from "./names.ts";
import { MEASURES, type Measure, median, type Samples } from "./samples.ts";

export type Series = readonly number[];

/** Samples of the same round are compared with each other, which takes the machine's drift out. */
export function pairedRatio(a: Series, b: Series): number {
  return a.length === b.length ? median(a.map((value, round) => value / (b[round] ?? 0))) : Number.NaN;
}

export const seriesOf = (samples: Samples, measure: Measure, name: string): Series =>
  samples[measure]?.[name] ?? [];

/** How many times as fast `ours` is as `other`, whether the measure is a time or a rate. */
export function speed(samples: Samples, measure: Measure, ours: string, other: string): number {
  const [a, b] = [seriesOf(samples, measure, ours), seriesOf(samples, measure, other)];
  return /^[µnm]s\b/.test(MEASURES[measure].unit) ? pairedRatio(b, a) : pairedRatio(a, b);
}

export function speedOn(
  samples: Samples,
  measure: Measure,
  path: Path,
  ours: Candidate,
  other: Candidate,
): number {
  return speed(samples, measure, on(ours, path), on(other, path));
}
