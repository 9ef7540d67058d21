import type { Registry } from "prom-client";
import { dateOf } from "../../clock.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { collectedIn, type Sample } from "../../metrics/collected.ts";
import { backendId } from "../../plan/plan.ts";
import { currentEjections } from "./ejections.ts";
import { CAUSES } from "./plan.ts";

/** A dead zone can take out thousands of backends. */
const MAX_NAMED = 500;

export function addFailoverMetrics(
  registry: Registry,
  tables: Tables,
  prober: { readonly sent: number },
): void {
  const add = collectedIn(registry);
  add("fairlead_probes_total", "Probes that failover has sent to backends and nodes", [], () => prober.sent);
  add(
    "fairlead_ejected_backends",
    "Backends that failover has taken out, counted for each Service port",
    ["cause"],
    () => {
      const all = currentEjections(tables);
      return Object.keys(CAUSES).map((cause) => [
        { cause },
        all.filter(([, one]) => one.cause === cause).length,
      ]);
    },
  );
  add(
    "fairlead_ejected_since_seconds",
    "The Unix time at which failover took each backend out",
    ["namespace", "service", "port", "protocol", "backend", "cause"],
    () =>
      currentEjections(tables)
        .slice(0, MAX_NAMED)
        .flatMap(([{ service, endpoint }, { cause, since }]): Sample[] => {
          const named = tables.names.get(service);
          if (!named) return [];
          const { namespace, name, port, protocol } = named;
          const labels = { namespace, service: name, port, protocol, backend: backendId(endpoint), cause };
          return [[labels, Math.floor(dateOf(since).getTime() / 1000)]];
        }),
  );
}
