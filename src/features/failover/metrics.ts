import type { Metric, Sample } from "../../agent/metric.ts";
import { dateOf } from "../../clock.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { backendId } from "../../plan/plan.ts";
import { currentEjections } from "./ejections.ts";
import { CAUSES } from "./plan.ts";

/** A dead zone can take out thousands of backends. */
const MAX_NAMED = 500;

function ejectedSince(tables: Tables): Sample[] {
  return currentEjections(tables)
    .slice(0, MAX_NAMED)
    .flatMap(([{ service, endpoint }, { cause, since }]): Sample[] => {
      const named = tables.names.get(service);
      if (!named) return [];
      const { namespace, name, port, protocol } = named;
      const labels = { namespace, service: name, port, protocol, backend: backendId(endpoint), cause };
      return [[labels, Math.floor(dateOf(since).getTime() / 1000)]];
    });
}

export const METRICS: readonly Metric<{ tables: Tables; prober: { readonly sent: number } }>[] = [
  { name: "fairlead_probes_total", help: "Probes that failover has sent", read: ({ prober }) => prober.sent },
  {
    name: "fairlead_ejected_backends",
    help: "Backends that failover has taken out, counted for each Service port",
    labels: ["cause"],
    read({ tables }): Sample[] {
      const causes: string[] = currentEjections(tables).map(([, { cause }]) => cause);
      return Object.keys(CAUSES).map((cause) => [{ cause }, causes.filter((each) => each === cause).length]);
    },
  },
  {
    name: "fairlead_ejected_since_seconds",
    help: `The Unix time of each ejection, for at most ${MAX_NAMED}`,
    labels: ["namespace", "service", "port", "protocol", "backend", "cause"],
    read: ({ tables }) => ejectedSince(tables),
  },
];
