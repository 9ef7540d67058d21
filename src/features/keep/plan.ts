/** Which Services ask that outside clients' addresses be kept. bpf/features/keep/policy.h decides for each flow. */
import type { ServiceRecord } from "../../model/records.ts";
import { type Annotation, setting } from "../../plan/annotations.ts";
import {
  type Algorithm,
  CLIENT_ADDRESS_MODES,
  type ClientAddressMode,
  type Frontend,
  type Plan,
  type PortPlan,
  type ServiceSettings,
} from "../../plan/plan.ts";

export const CLIENT_ADDRESS: Annotation = setting("clientAddress", {
  name: "fairlead/client-address",
  choices: CLIENT_ADDRESS_MODES,
  effect: "Which backends see [an outside client's address](services.md#keep-the-clients-address)",
});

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
  const asked = CLIENT_ADDRESS_MODES.find((mode) => mode === service.annotations?.[CLIENT_ADDRESS.name]);
  return (
    (asked ?? defaults.clientAddress) === "keep" &&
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
