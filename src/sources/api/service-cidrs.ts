import type { SourceContext } from "../source.ts";
import type { ApiClient } from "./client.ts";
import { type ApiTuning, ListWatch, type Resource } from "./list-watch.ts";

const WITHOUT = "packets for an address of the Service range that no Service has are not dropped";

const SERVICE_CIDRS: Resource = {
  kind: "ServiceCIDR",
  name: "servicecidrs",
  path: "/apis/networking.k8s.io/v1/servicecidrs",
  selectors: {},
  ifForbidden: WITHOUT,
  ifAbsent: WITHOUT,
};

/** Nothing waits for these. Those that can no longer be followed are forgotten, since their addresses may be reused. */
export function followServiceCidrs(client: ApiClient, context: SourceContext, tuning: ApiTuning): void {
  const forget = (): void => context.store.retain("ServiceCIDR", new Set());
  void new ListWatch(client, SERVICE_CIDRS, context, tuning).run(() => {}, forget);
}
