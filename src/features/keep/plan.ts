/** Which Services ask that outside clients' addresses be kept. bpf/features/keep/policy.h decides for each flow. */
import type { ServiceRecord } from "../../model/records.ts";
import { readAnnotations } from "../../plan/annotations.ts";
import type {
  Algorithm,
  ClientAddressMode,
  Frontend,
  Plan,
  PortPlan,
  ServiceSettings,
} from "../../plan/plan.ts";

export interface KeepDefaults {
  readonly clientAddress: ClientAddressMode;
  readonly algorithm: Algorithm;
}

export function asksToKeep({ clientAddress }: ServiceSettings, defaults: KeepDefaults): boolean {
  return (clientAddress === "default" ? defaults.clientAddress : clientAddress) === "keep";
}

/** From the record alone, so that it is known before the Service is planned. */
export function keepsClients(service: ServiceRecord, defaults: KeepDefaults): boolean {
  const { externalLocal, externalIPs, loadBalancerIPs, ports } = service;
  return (
    asksToKeep(readAnnotations(service).settings, defaults) &&
    !externalLocal &&
    (externalIPs.length + loadBalancerIPs.length > 0 || ports.some(({ nodePort }) => nodePort > 0))
  );
}

function keptFrontends({ settings, frontends }: PortPlan, defaults: KeepDefaults): readonly Frontend[] {
  if (!asksToKeep(settings, defaults)) return [];
  return frontends.filter(
    ({ kind, outside }) => outside === "cluster" && kind !== "cluster_ip" && kind !== "host_port",
  );
}

export function needsClusterKey({ ports }: Plan, defaults: KeepDefaults): boolean {
  return ports.some((port) => keptFrontends(port, defaults).length > 0);
}
