/** Which Services ask that outside clients' addresses be kept. bpf/legacy/keep/policy.h decides for each flow. */
import {
  type Algorithm,
  algorithmOf,
  type ClientAddressMode,
  type Frontend,
  type Plan,
  type PortPlan,
} from "../../plan/plan.ts";

export interface KeepDefaults {
  readonly clientAddress: ClientAddressMode;
  readonly algorithm: Algorithm;
}

function keptFrontends({ settings, frontends }: PortPlan, defaults: KeepDefaults): readonly Frontend[] {
  const mode = settings.clientAddress === "default" ? defaults.clientAddress : settings.clientAddress;
  if (mode !== "keep") return [];
  return frontends.filter(
    ({ kind, outside }) => outside === "cluster" && kind !== "cluster_ip" && kind !== "host_port",
  );
}

export function needsClusterKey({ ports }: Plan, defaults: KeepDefaults): boolean {
  return ports.some((port) => keptFrontends(port, defaults).length > 0);
}

/** Whether a router could move a TCP connection of the plan to this node, and it would go on. */
export function mayPickUp({ ports }: Plan, defaults: KeepDefaults): boolean {
  return ports.some(
    (port) =>
      algorithmOf(port.settings, defaults.algorithm) === "maglev" &&
      keptFrontends(port, defaults).some(({ kind, protocol }) => kind !== "node_port" && protocol === "tcp"),
  );
}
