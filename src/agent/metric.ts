import type { Gauge, Registry } from "prom-client";

/** A histogram's samples have a suffix to its name. */
export type Sample = readonly [labels: Record<string, string>, value: number, suffix?: string];
type Reading = number | Iterable<Sample>;

/** A metric that is read at each scrape. By Prometheus' convention, a name that ends in `_total` is a counter's. */
export interface Metric<Source> {
  readonly name: string;
  /** The reference shows it too. */
  readonly help: string;
  readonly type?: "histogram";
  readonly labels?: readonly string[];
  read(source: Source): Reading | Promise<Reading>;
}

export function register<Source>(
  registry: Registry,
  metrics: readonly Metric<Source>[],
  source: Source,
): void {
  for (const { name, help, type = name.endsWith("_total") ? "counter" : "gauge", read } of metrics) {
    // The library's own classes hold their values, and its histogram can take only single observations.
    const get = async (): Promise<object> => {
      const reading = await read(source);
      const samples: Iterable<Sample> = typeof reading === "number" ? [[{}, reading]] : reading;
      const values = Array.from(samples, ([labels, value, suffix = ""]) => ({
        labels,
        value,
        metricName: name + suffix,
      }));
      return { name, help, type, values };
    };
    registry.registerMetric({ name, get } as unknown as Gauge);
  }
}
