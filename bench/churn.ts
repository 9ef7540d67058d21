/** What a new flow costs in a table that is 10% full and in one that is full, and what a full table costs when idle. */
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { countEntries } from "../src/datapath/state/migrate.ts";
import { inPodRange } from "../test/lab/addresses.ts";
import { ApiServer } from "../test/lab/api/server.ts";
import { setTimeouts, tablesOf } from "../test/lab/maps.ts";
import { until } from "../test/lab/wait.ts";
import { cpuMs, nowMs, untilIdle } from "./cpus.ts";
import { flood, nanoseconds, prepareEmpty } from "./flood.ts";
import { churnObjects, NODE_PORT, range } from "./objects.ts";
import { progress } from "./progress.ts";
import type { Recorder } from "./samples.ts";
import { PROXIES, type ProxyName, Testbed } from "./testbed.ts";
import type { Tool } from "./tools.ts";

/** Conntrack's limit is the machine's, so Fairlead gets the same. */
const SIZE = Number(readFileSync("/proc/sys/net/netfilter/nf_conntrack_max", "utf8"));
const LONG_SECONDS = 3600;
const IDLE_MS = 30_000;

/** That share of the table, in whole batches of the generator. */
const flowsFor = (share: number): number => 64 * Math.ceil((share * SIZE) / 64);

class Churner {
  readonly testbed: Testbed;
  readonly #name: ProxyName;
  readonly #sender: Tool;

  private constructor(name: ProxyName, testbed: Testbed, sender: Tool) {
    this.#name = name;
    this.testbed = testbed;
    this.#sender = sender;
  }

  static async open(name: ProxyName, api: ApiServer): Promise<Churner> {
    const testbed = await Testbed.open(api);
    const { nodeA } = testbed.lab;
    const flags = [`--max-flows=${SIZE}`, `--conntrack-udp-timeout=${LONG_SECONDS}s`];
    await testbed.start(name, api, name === "Fairlead" ? flags : []);
    await nodeA.sysctl({ "netfilter/nf_conntrack_udp_timeout": LONG_SECONDS });
    await nodeA.run("ethtool", "--features", "eth0", "gro", "on");
    // Makes the next hop's MAC address known.
    await nodeA.dial(inPodRange(2, 2).IPv4, 1);
    const to = [nodeA.addresses.IPv4, NODE_PORT] as const;
    const sender = await flood(testbed, {
      devices: [nodeA.name, nodeA.name],
      firstPort: 2000,
      to,
      churnFrom: "100.64.0.0",
    });
    return new Churner(name, testbed, sender);
  }

  /** Gives the nanoseconds for each. */
  openFlows(share: number): Promise<number> {
    return nanoseconds(this.#name, this.#sender, flowsFor(share));
  }

  async share(): Promise<number> {
    const { nodeA } = this.testbed.lab;
    if (this.#name === "Fairlead") return countEntries(tablesOf(nodeA).flows.map) / 2 / SIZE;
    return Number(await nodeA.run("cat", "/proc/sys/net/netfilter/nf_conntrack_count")) / SIZE;
  }

  async empty(): Promise<void> {
    const { nodeA } = this.testbed.lab;
    if (this.#name !== "Fairlead") return void (await nodeA.run("conntrack", "--flush"));
    setTimeouts(nodeA, { udp: 0 });
    await until("the flows to go", async () => (await sleep(500)) ?? (await this.share()) < 0.001);
    setTimeouts(nodeA, { udp: LONG_SECONDS });
  }

  /** The sweep in the kernel and the agent together, in % of a core. */
  async idle(): Promise<number> {
    const { flow_table } = tablesOf(this.testbed.lab.nodeA);
    const usedMs = (): number => Number(flow_table.get(0)?.sweptNs) / 1e6 + cpuMs(this.testbed.pid);
    const [used, began] = [usedMs(), nowMs()];
    await sleep(IDLE_MS);
    return (100 * (usedMs() - used)) / (nowMs() - began);
  }
}

async function measureProxy(
  name: ProxyName,
  api: ApiServer,
  empty: Tool,
  rounds: number,
  record: Recorder,
): Promise<void> {
  progress(`Churn: ${name}`);
  const [low, full] = [await Churner.open(name, api), await Churner.open(name, api)];
  await low.testbed.stopProxy();
  await full.openFlows(1.1);
  if ((await full.share()) < 0.95)
    throw new Error(`The table of ${name} is only ${await full.share()} full.`);
  if (name === "Fairlead")
    for (const _ of range(Math.ceil(rounds / 5))) record("idleFull", name, await full.idle());
  await full.testbed.stopProxy();

  for (const round of range(rounds)) {
    await low.empty();
    await low.openFlows(0.08);
    await untilIdle();
    const overhead = await nanoseconds("The generator", empty, flowsFor(0.04));
    const turns = [
      ["churnLow", low],
      ["churnFull", full],
    ] as const;
    for (const [measure, churner] of round % 2 ? turns.toReversed() : turns)
      record(measure, name, 1e6 / ((await churner.openFlows(0.04)) - overhead));
  }
  // All namespaces share conntrack's hash table.
  if (name !== "Fairlead") await Promise.all([low.empty(), full.empty()]);
  for (const { testbed } of [low, full]) await testbed.lab.close();
}

export async function measureChurn(rounds: number, record: Recorder): Promise<void> {
  const api = await ApiServer.start();
  for (const object of churnObjects()) await api.client.create(object);
  const empty = await prepareEmpty();
  for (const name of PROXIES) await measureProxy(name, api, empty, rounds, record);
  await api.close();
}
