import type { Logger } from "pino";
import type { Registry } from "prom-client";
import type { SyncEvents } from "../agent/events.ts";
import type { Health } from "../agent/health.ts";
import type { Config } from "../config/config.ts";
import { keepListening, type Listening } from "../http/listen.ts";
import { probeRoutes, probesOf } from "../http/probes.ts";
import { healthRoutes, metricsRoutes } from "../http/routes.ts";

export interface ServerParts {
  readonly health: Health;
  readonly registry: Registry;
  readonly events: SyncEvents;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

/**
 * A node yields to a kube-proxy that it finds listening, so an agent that cannot sync must leave that a port. It lets go
 * of the health port if it has not synced within one sync period, and takes that back when it has.
 */
async function lendUntilSynced(
  { syncPeriodMs }: Config,
  { health, events, signal }: ServerParts,
  listen: (how: Partial<Listening>) => Promise<void>,
): Promise<void> {
  const lent = new AbortController();
  await listen({ signal: AbortSignal.any([signal, lent.signal]) });
  setTimeout(() => health.programmed || lent.abort(), syncPeriodMs).unref();
  events.once("synced", () => lent.signal.aborted && void listen({ hardFail: false }));
}

/** Opens the ports for the kubelet's probes, for health checks and for metrics. */
export async function startServers(config: Config, parts: ServerParts): Promise<void> {
  const { health, registry, log, signal } = parts;
  const usual = { hardFail: config.bindHardFail, log, signal };
  const probes = probeRoutes(() => probesOf(health));
  const routes = healthRoutes(health, registry);
  const listenForHealth = (how: Partial<Listening>): Promise<void> =>
    keepListening(config.healthzAddress, routes, { ...usual, ...how });

  await keepListening(config.probeAddress, probes, { ...usual, hardFail: true });
  // With no port of their own, the kubelet's probes need the health port.
  await (config.probeAddress ? lendUntilSynced(config, parts, listenForHealth) : listenForHealth({}));
  await keepListening(config.metricsAddress, metricsRoutes(registry), usual);
}
