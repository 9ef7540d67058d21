import type { ServiceInputs } from "../../agent/planner.ts";
import { objectKey, type ServicePort, type ServiceRecord, type SliceRecord } from "../../model/records.ts";
import type { Store } from "../../model/store.ts";
import { planBackends, Targets } from "../../plan/backends.ts";
import { tooLarge } from "../../plan/limits.ts";
import { type Notice, type Plan, type PortPlan, transportOf } from "../../plan/plan.ts";
import { readPortRanges } from "../../plan/port-ranges.ts";
import { SPLIT_ANNOTATION, type Split } from "./annotation.ts";

interface Target {
  readonly key: string;
  readonly weight: number;
  readonly record: ServiceRecord;
  readonly slices: readonly SliceRecord[];
}

function samePort(a: ServicePort, b: ServicePort): boolean {
  return a.name === b.name && a.protocol === b.protocol;
}

/** A target that can never serve a port is most likely a mistake. */
function mismatch(service: ServiceRecord, { record }: Target): Notice[] {
  const port = service.ports.find((own) => !record.ports.some((other) => samePort(own, other)));
  const family = service.families.find((own) => !record.families.includes(own));
  const lacks = port
    ? `${port.protocol} port ${port.name ? `named ${port.name}` : "without a name"}`
    : family && `${family} address`;
  const message = `the annotation "${SPLIT_ANNOTATION}" names ${record.name}, which has no ${lacks}. The other targets get that share.`;
  return lacks ? [{ reason: "InvalidAnnotation", message }] : [];
}

const NO_TARGET: Notice = {
  reason: "InvalidAnnotation",
  message: `the annotation "${SPLIT_ANNOTATION}" gives a weight only to Services that are missing, headless or another proxy's, so every client is refused.`,
};

/** Gives each port a pool for each target, in place of its own backends. A target's own split plays no part. */
export function withSplit(plan: Plan, split: Split, { service, place }: ServiceInputs, store: Store): Plan {
  const targets = [...split].flatMap(([name, weight]): Target[] => {
    const key = objectKey(service.namespace, name);
    const record = store.all("Service").get(key);
    return record && !record.otherProxy ? [{ key, weight, record, slices: store.slicesOf(key) }] : [];
  });
  const rangePorts = readPortRanges(service).ports;
  const refusal = tooLarge(
    service,
    targets.flatMap(({ slices }) => slices),
    rangePorts,
  );
  if (refusal) return { owner: plan.owner, ports: [], notices: [refusal], refused: true };

  const joined = targets.map(({ weight, slices }) => ({ weight, slices: new Targets(slices) }));
  const splitPort = (port: PortPlan): PortPlan => {
    const family = port.name.ipVersion === 4 ? "IPv4" : "IPv6";
    const own = [...service.ports, ...rangePorts].find(
      ({ name, protocol }) => name === port.name.port && transportOf(protocol) === port.name.protocol,
    ) as ServicePort;
    const pools = joined.map(({ weight, slices }) => ({
      weight,
      backends: planBackends(slices.of(family, own), place),
    }));
    const all = pools.flatMap(({ backends }) => [...backends]);
    // Of a pod that two targets disagree about, the last copy counts.
    all.sort(([, a], [, b]) => Number(a.state !== "down") - Number(b.state !== "down"));
    return { ...port, pools, backends: new Map(all), podsLackPort: false };
  };
  const endpointsOf = targets.flatMap(({ key, weight }) => (weight > 0 ? key : []));
  const notices =
    endpointsOf.length > 0 ? targets.flatMap((target) => mismatch(service, target)) : [NO_TARGET];
  return {
    ...plan,
    ports: plan.ports.map(splitPort),
    notices: [...plan.notices, ...notices],
    endpointsOf,
  };
}
