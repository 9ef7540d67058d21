/** What a new flow costs while conntrack is 10% full and while it is full. */
import { readFileSync } from "node:fs";
import { inPodRange } from "../test/lab/addresses.ts";
import { ApiServer } from "../test/lab/api/server.ts";
import { untilIdle } from "./cpus.ts";
import { flood, nanoseconds, prepareEmpty } from "./flood.ts";
import { churnObjects, NODE_PORT, range } from "./objects.ts";
import { progress } from "./progress.ts";
import type { Recorder } from "./samples.ts";
import { PROXIES, type ProxyName, Testbed } from "./testbed.ts";
import type { Tool } from "./tools.ts";

/** Conntrack's limit is the machine's. */
const SIZE = Number(readFileSync("/proc/sys/net/netfilter/nf_conntrack_max", "utf8"));
const LONG_SECONDS = 3600;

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
    await testbed.start(name, api);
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
    return Number(await nodeA.run("cat", "/proc/sys/net/netfilter/nf_conntrack_count")) / SIZE;
  }

  async empty(): Promise<void> {
    await this.testbed.lab.nodeA.run("conntrack", "--flush");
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
  await Promise.all([low.empty(), full.empty()]);
  for (const { testbed } of [low, full]) await testbed.lab.close();
}

export async function measureChurn(rounds: number, record: Recorder): Promise<void> {
  const api = await ApiServer.start();
  for (const object of churnObjects()) await api.client.create(object);
  const empty = await prepareEmpty();
  for (const name of PROXIES) await measureProxy(name, api, empty, rounds, record);
  await api.close();
}
