import { EventEmitter, setMaxListeners } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { Registry } from "prom-client";
import { keepAcceptRules } from "../agent/accept-rules.ts";
import { Agent } from "../agent/agent.ts";
import type { SyncEvents } from "../agent/events.ts";
import { Health } from "../agent/health.ts";
import { nodeOf } from "../agent/planner.ts";
import { Reporter } from "../agent/reporter.ts";
import type { Config } from "../config/config.ts";
import { Datapath } from "../datapath/datapath.ts";
import { whyUnsupported } from "../datapath/kernel-support.ts";
import { ruleset } from "../datapath/nftables/ruleset.ts";
import { loadDatapath, lockState, refuseNewerLayout, refuseOtherNamespace } from "../datapath/state/load.ts";
import { Pins } from "../datapath/state/pins.ts";
import { Fault } from "../fault.ts";
import { features } from "../features/index.ts";
import { requirePrivileges } from "../host/capabilities.ts";
import { unlessChosen } from "../host/conntrack.ts";
import { coverageProblems } from "../host/coverage.ts";
import { BPFFS, CGROUP2, locate } from "../host/mounts.ts";
import { applySysctls, forwardingProblems } from "../host/sysctls.ts";
import { keepListening } from "../http/listen.ts";
import { HealthCheckNodePorts } from "../http/node-ports.ts";
import { probeRoutes, probesOf } from "../http/probes.ts";
import { healthRoutes, metricsRoutes } from "../http/routes.ts";
import { addFairleadMetrics } from "../metrics/agent.ts";
import { addKubeProxyMetrics } from "../metrics/kube-proxy.ts";
import { addMapMetrics } from "../metrics/maps.ts";
import { addClientMetrics, addProcessMetrics } from "../metrics/process.ts";
import { Store } from "../model/store.ts";
import { loadNative, type Native } from "../native.ts";
import { servesNodePorts } from "../plan/node.ts";
import type { Notice, Subject } from "../plan/plan.ts";
import type { ApiClient } from "../sources/api/client.ts";
import { EventWriter } from "../sources/api/event-writer.ts";
import { readServers } from "../sources/api/servers.ts";
import type { Source } from "../sources/source.ts";
import { followServers, keyReader } from "./cluster-wide.ts";
import { createLog } from "./log.ts";

/** Each source's libraries are loaded only when it is used. */
export async function chooseSource(config: Config): Promise<{ source: Source; client?: ApiClient }> {
  if (config.manifests !== undefined)
    return { source: (await import("../sources/files/source.ts")).manifestSource(config.manifests) };
  const { apiSource, connect } = await import("../sources/api/source.ts");
  const client = connect({ kubeconfig: config.kubeconfig, master: config.master });
  client.otherServers = () => readServers(config.apiServersFile);
  return { source: apiSource(client), client };
}

function refuseUnsupportedKernel(native: Native, config: Config): void {
  const cause = whyUnsupported(native, ruleset(config));
  if (cause) throw new Fault(cause);
}

/**
 * V8 would let garbage grow to several times what is alive. Most of what a start allocates stays alive, so that gets more
 * room. The option is not in the first line of main.ts, where a Node.js that no longer knows it would refuse to start.
 */
function limitGarbage(events: SyncEvents): void {
  setFlagsFromString("--heap-growing-percent=150");
  events.once("roundEnd", () => setFlagsFromString("--heap-growing-percent=40"));
}

/** What a job beside the agent gets to see. */
export interface Running {
  readonly store: Store;
  readonly health: Health;
  writeEvent(subject: Subject, notice: Notice): void;
}

/**
 * Runs the agent until the signal aborts, or the job beside it ends. Whatever can be refused is checked before
 * anything is attached.
 */
export async function run(
  config: Config,
  stop: AbortSignal,
  beside?: (running: Running) => Promise<void>,
): Promise<void> {
  const ended = new AbortController();
  const signal = AbortSignal.any([stop, ended.signal]);
  // Each loop, watch and server listens, and past ten Node would print a warning into the log.
  setMaxListeners(0, signal);
  const { log, lostLines } = createLog(config.logLevel);
  for (const warning of config.warnings) log.warn(warning);
  if (config.whyAlgorithm) log.info(config.whyAlgorithm);
  const { source, client } = await chooseSource(config);
  requirePrivileges();
  const cgroup = locate(CGROUP2, config.cgroupRoot);
  const pins = new Pins(locate(BPFFS, config.bpfRoot));
  const native = loadNative();
  const lock = lockState(native, pins);
  refuseNewerLayout(pins);
  refuseOtherNamespace(native, pins);
  refuseUnsupportedKernel(native, config);

  const health = new Health(2 * config.syncPeriodMs);
  const events: SyncEvents = new EventEmitter();
  limitGarbage(events);
  const registry = new Registry();
  addKubeProxyMetrics(registry, events, health);
  addProcessMetrics(registry, lostLines);
  if (client) addClientMetrics(registry, client);
  const listening = { hardFail: config.bindHardFail, log, signal };
  await keepListening(
    config.probeAddress,
    probeRoutes(() => probesOf(health)),
    { ...listening, hardFail: true },
  );
  await keepListening(config.healthzAddress, healthRoutes(health, registry), listening);
  await keepListening(config.metricsAddress, metricsRoutes(registry), listening);

  const store = new Store((change) => events.emit("change", change));
  if (client) followServers(client, store, pins, config, log);
  const firstView = source({ store, nodeName: config.nodeName, log, signal });
  // SIGTERM may reject this before it is awaited, which must not count as an unhandled rejection.
  firstView.catch(() => {});
  // Bad manifests end the start before anything is attached. The hooks do not wait for an API server, which
  // may be down.
  if (config.manifests !== undefined) await firstView;

  const loaded = await loadDatapath(native, pins, config);
  // Each of these steps takes tens of milliseconds, and health checks are answered in between.
  await nextTurn();
  const datapath = new Datapath(native, pins, loaded, { ...config, cgroup });
  datapath.install();
  await nextTurn();
  const eventWriter = client && new EventWriter(client, config.nodeName, log);
  const writeEvent: Running["writeEvent"] = (subject, notice) => eventWriter?.write(subject, notice);
  const reporter = new Reporter(log, loaded.tables, writeEvent);
  const agent = new Agent({
    options: config,
    store,
    native,
    datapath,
    features: features({
      replyPath: config.replyPath,
      sysctls: config.sysctls,
      readKeys: keyReader(client, config, log),
      tell: (subject, notice) => reporter.notice(subject, notice),
      writeEvent,
      registry,
      signal,
    }),
    events,
    health,
    log,
  });
  addFairleadMetrics(registry, events, datapath, () => agent.pending);
  addMapMetrics(registry, datapath, config.serviceMetrics);
  events.on("notice", (owner, notice) => reporter.notice(owner, notice));
  events.on("repaired", (what, count) => reporter.repaired(what, count));
  events.on("failed", (owner, error) => reporter.failed(owner, error));
  const nodePorts = new HealthCheckNodePorts({
    store,
    nodeName: config.nodeName,
    health,
    events,
    serves: (address) => servesNodePorts(address, nodeOf(store, config), config.nodePortAddresses),
  });
  const acceptRules = keepAcceptRules({
    ...config,
    native,
    pins,
    log,
    healthCheckPorts: () => nodePorts.ports,
  });
  const watch = native.watchLinks((overrun, indexes) => agent.devicesChanged(overrun, indexes));
  log.info({ node: config.nodeName, cgroup, pins: pins.root, copied: loaded.copied }, "started");
  // In a pod these are read-only, and the init container has set them or said why not.
  for (const problem of applySysctls(unlessChosen(config.defaultSysctls))) log.debug(problem);
  for (const warning of applySysctls(config.sysctls)) log.warn(warning);
  for (const problem of [...loaded.warnings, ...forwardingProblems(native.addresses())]) log.warn(problem);
  for (const problem of coverageProblems(cgroup)) log.warn(problem);

  const feed = async (): Promise<void> => {
    const view = await firstView;
    agent.viewArrived();
    void view.servicesComplete.then(() => agent.viewComplete("Service"));
    void view.podsComplete.then(() => agent.viewComplete("Pod"));
  };
  try {
    const job = beside?.({ store, health, writeEvent });
    await Promise.all([agent.run(signal), feed(), job?.then(() => ended.abort())]);
    loaded.close();
  } finally {
    watch.close();
    acceptRules.close();
    nodePorts.close();
    lock.close();
    log.info("stopped; the kernel goes on serving");
  }
}
