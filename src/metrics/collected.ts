import { Counter, Gauge, type Registry } from "prom-client";

export type Sample = readonly [labels: Record<string, string>, value: number];
type Reading = number | Iterable<Sample>;
type AddMetric = (
  name: string,
  help: string,
  labelNames: string[],
  read: () => Reading | Promise<Reading>,
) => void;

/**
 * Adds metrics that are read at each scrape. By Prometheus' convention, a name that ends in `_total` is a
 * counter's.
 */
export function collectedIn(registry: Registry): AddMetric {
  return (name, help, labelNames, read) => {
    async function collect(this: Counter | Gauge): Promise<void> {
      const reading = await read();
      const samples: Iterable<Sample> = typeof reading === "number" ? [[{}, reading]] : reading;
      this.reset();
      for (const [labels, value] of samples) this.inc(labels, value);
    }
    new (name.endsWith("_total") ? Counter : Gauge)({
      name,
      help,
      labelNames,
      registers: [registry],
      collect,
    });
  };
}
