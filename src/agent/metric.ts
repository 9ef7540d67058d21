import { Counter, Gauge, type Registry } from "prom-client";

export type Sample = readonly [labels: Record<string, string>, value: number];
type Reading = number | Iterable<Sample>;

/** A metric that is read at each scrape. By Prometheus' convention, a name that ends in `_total` is a counter's. */
export interface Metric<Source> {
  readonly name: string;
  /** The reference shows it too. */
  readonly help: string;
  readonly labels?: readonly string[];
  read(source: Source): Reading | Promise<Reading>;
}

export function register<Source>(
  registry: Registry,
  metrics: readonly Metric<Source>[],
  source: Source,
): void {
  for (const { name, help, labels: labelNames = [], read } of metrics) {
    async function collect(this: Counter | Gauge): Promise<void> {
      const reading = await read(source);
      const samples: Iterable<Sample> = typeof reading === "number" ? [[{}, reading]] : reading;
      this.reset();
      for (const [labels, value] of samples) this.inc(labels, value);
    }
    const Kind = name.endsWith("_total") ? Counter : Gauge;
    new Kind({ name, help, labelNames, registers: [registry], collect });
  }
}
