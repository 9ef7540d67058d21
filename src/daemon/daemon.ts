/** Joins a source, the agent, its features and the HTTP servers into one process. */
import { EventEmitter, setMaxListeners } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { Registry } from "prom-client";
import { acceptRulesController } from "../agent/accept-rules.ts";
import { type Agent, createAgent } from "../agent/agent.ts";
import type { SyncEvents } from "../agent/events.ts";
import { Health } from "../agent/health.ts";
import { Reporter } from "../agent/reporter.ts";
import type { Config } from "../config/config.ts";
import { Datapath } from "../datapath/datapath.ts";
import { loadDatapath } from "../datapath/state/load.ts";
import { FEATURES } from "../features/index.ts";
import { HealthCheckNodePorts } from "../http/node-ports.ts";
import { addAgentMetrics } from "../metrics/agent.ts";
import { addKubeProxyMetrics } from "../metrics/kube-proxy.ts";
import { addMapMetrics } from "../metrics/maps.ts";
import { addClientMetrics, addProcessMetrics } from "../metrics/process.ts";
import { Store } from "../model/store.ts";
import type { Notice, Subject } from "../plan/plan.ts";
import type { ApiClient } from "../sources/api/client.ts";
import { EventWriter } from "../sources/api/event-writer.ts";
import { readServers } from "../sources/api/servers.ts";
import type { Source } from "../sources/source.ts";
import { followServers, keyReader } from "./cluster-wide.ts";
import { createLog } from "./log.ts";
import { type ClaimedNode, claimNode, prepareNode } from "./node.ts";
import { type ServerParts, startServers } from "./servers.ts";

/** What a job beside the agent gets to see. */
export interface Running {
  readonly store: Store;
  readonly health: Health;
  writeEvent(subject: Subject, notice: Notice): void;
}

interface Parts extends ServerParts, Running {
  readonly client: ApiClient | undefined;
}

/** Each source's libraries are loaded only when it is used. */
export async function chooseSource(config: Config): Promise<{ source: Source; client?: ApiClient }> {
  if (config.manifests !== undefined)
    return { source: (await import("../sources/files/source.ts")).manifestSource(config.manifests) };
  const { apiSource, connect } = await import("../sources/api/source.ts");
  const client = connect({ kubeconfig: config.kubeconfig, master: config.master });
  client.otherServers = () => readServers(config.apiServersFile);
  return { source: apiSource(client), client };
}

/**
 * V8 would let garbage grow to several times what is alive. Most of what a start allocates stays alive, so that gets more
 * room. The option is not in the first line of main.ts, where a Node.js that no longer knows it would refuse to start.
 */
function limitGarbage(events: SyncEvents): void {
  setFlagsFromString("--heap-growing-percent=150");
  events.once("roundEnd", () => setFlagsFromString("--heap-growing-percent=40"));
}

/** Makes what needs no kernel. */
function createParts(config: Config, client: ApiClient | undefined, signal: AbortSignal): Parts {
  const { log, lostLines } = createLog(config.logLevel);
  for (const warning of config.warnings) log.warn(warning);
  if (config.whyAlgorithm) log.info(config.whyAlgorithm);
  const health = new Health(2 * config.syncPeriodMs);
  const events: SyncEvents = new EventEmitter().setMaxListeners(0) as SyncEvents;
  limitGarbage(events);
  const registry = new Registry();
  addKubeProxyMetrics(registry, events, health);
  addProcessMetrics(registry, lostLines);
  if (client) addClientMetrics(registry, client);
  const store = new Store((change) => events.emit("change", change));
  const writer = client && new EventWriter(client, config.nodeName, log);
  const writeEvent: Running["writeEvent"] = (subject, notice) => writer?.write(subject, notice);
  return { log, health, events, registry, store, client, signal, writeEvent };
}

/** Loads the programs, attaches the socket hooks, and makes the controllers. */
async function loadAgent(config: Config, node: ClaimedNode, parts: Parts): Promise<Agent> {
  const { native, pins, cgroup } = node;
  const { log, registry } = parts;
  const loaded = await loadDatapath(native, pins, config);
  // Each of these steps takes tens of milliseconds, and health checks are answered in between.
  await nextTurn();
  const datapath = new Datapath(native, pins, loaded, { ...config, cgroup });
  datapath.install();
  await nextTurn();
  const reporter = new Reporter(log, loaded.tables, parts.writeEvent);
  reporter.follow(parts.events);
  const agent = createAgent(
    {
      ...parts,
      options: config,
      native,
      datapath,
      features: FEATURES,
      readKeys: keyReader(parts.client, config, log),
      report: (subject, notice) => reporter.notice(subject, notice),
    },
    (context) => [acceptRulesController(context), new HealthCheckNodePorts(context)],
  );
  addAgentMetrics(registry, agent);
  addMapMetrics(registry, datapath);
  log.info({ node: config.nodeName, cgroup, pins: pins.root, copied: loaded.copied }, "started");
  for (const warning of loaded.warnings) log.warn(warning);
  return agent;
}

async function feed(agent: Agent, firstView: ReturnType<Source>): Promise<void> {
  const view = await firstView;
  agent.viewArrived();
  void view.servicesComplete.then(() => agent.viewComplete("Service"));
  void view.podsComplete.then(() => agent.viewComplete("Pod"));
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
  // Each watch and server listens, and past ten Node would print a warning into the log.
  setMaxListeners(0, signal);
  const { source, client } = await chooseSource(config);
  const parts = createParts(config, client, signal);
  const { store, log } = parts;
  const node = claimNode(config);
  await startServers(config, parts);

  if (client) followServers(client, store, node.pins, config, log);
  const firstView = source({ store, nodeName: config.nodeName, log, signal });
  // SIGTERM may reject this before it is awaited, which must not count as an unhandled rejection.
  firstView.catch(() => {});
  // Bad manifests end the start before anything is attached. The hooks do not wait for an API server, which
  // may be down.
  if (config.manifests !== undefined) await firstView;

  const agent = await loadAgent(config, node, parts);
  prepareNode(node, config, log);
  try {
    await Promise.all([
      agent.queue.run(signal),
      feed(agent, firstView),
      beside?.(parts).then(() => ended.abort()),
    ]);
    agent.context.datapath.loaded.close();
  } finally {
    node.lock.close();
    log.info("stopped; the kernel goes on serving");
  }
}
