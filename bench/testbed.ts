/** One candidate's copy of the lab. Only node-a has a proxy. */

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { Agent } from "../test/lab/agent.ts";
import type { ApiServer } from "../test/lab/api/server.ts";
import { KubeProxy } from "../test/lab/kube-proxy.ts";
import { Lab } from "../test/lab/lab.ts";
import type { CniName } from "../test/lab/network/network.ts";
import type { Process } from "../test/lab/process.ts";
import { until } from "../test/lab/wait.ts";
import { MEASURED, nowMs, untilIdle } from "./cpus.ts";
import { POD_A, POD_B, PORTS, SWITCH, switchSlice } from "./objects.ts";
import { startClient, startServer, type Tool } from "./tools.ts";

export const PROXIES = ["Fairlead", "nftables", "iptables"] as const;
export type ProxyName = (typeof PROXIES)[number];

export class Testbed {
  readonly lab: Lab;
  /** Runs in the pod that dials. */
  readonly client: Tool;
  #proxy: Agent | KubeProxy | undefined;

  private constructor(lab: Lab, client: Tool) {
    this.lab = lab;
    this.client = client;
  }

  /** Without an API server, Fairlead reads the lab's manifests. */
  static async open(api?: ApiServer, cni: CniName = "routed"): Promise<Testbed> {
    const lab = await Lab.start({ cni, agents: false, ...(api ? { store: api } : {}) });
    await Promise.all([startServer(lab.podOnA, "a"), startServer(lab.podOnB, "b")]);
    return new Testbed(lab, await startClient(lab.client));
  }

  get process(): Process {
    if (!this.#proxy) throw new Error("No proxy was started.");
    return this.#proxy.process;
  }

  get pid(): number {
    return this.process.child.pid ?? 0;
  }

  /** Gives the milliseconds from the proxy's start until it serves every Service. */
  async start(name: ProxyName, api: ApiServer, flags: readonly string[] = []): Promise<number> {
    await api.client.replace(switchSlice(POD_A));
    await untilIdle();
    const [started, startedOn] = [nowMs(), Date.now()];
    const { nodeA } = this.lab;
    const options = { wrapper: MEASURED, flags };
    const proxy =
      name === "Fairlead"
        ? this.lab.spawnAgent(nodeA, options)
        : new KubeProxy(nodeA, api, { ...options, mode: name });
    this.#proxy = proxy;
    const served = (await this.client.tell("a", 5000, PORTS.greet, SWITCH.address).number()) - started;
    // kube-proxy commits its rules all at once, and Fairlead one by one.
    if (!(proxy instanceof Agent)) return served;
    const { time } = await proxy.logged(/"programmed"/);
    return Math.max(served, Date.parse(String(time)) - startedOn);
  }

  /** Moves an endpoint to pod-b, or on even turns back. Gives the time of the request and of the first answer. */
  async switchPod(api: ApiServer, turn: number): Promise<{ asked: number; served: number }> {
    const [letter, pod] = turn % 2 === 1 ? ["b", POD_B] : ["a", POD_A];
    const answer = this.client.tell(letter, 200, PORTS.greet, SWITCH.address).number();
    const asked = nowMs();
    const [served] = await Promise.all([answer, api.client.replace(switchSlice(pod))]);
    return { asked, served };
  }

  /** Gives the milliseconds from a flush of the ruleset until the node's table is back. */
  async flushRuleset(): Promise<number> {
    const { nodeA } = this.lab;
    const repairs = (): number => this.process.stdout.split('"what":"table"').length;
    const [before, flushed] = [repairs(), nowMs()];
    await nodeA.nft("flush ruleset");
    await until("the table", () => repairs() > before, 60_000);
    return nowMs() - flushed;
  }

  /** The kernel's own count, which for a hash map is of the entries that exist (Linux 6.4 and later). */
  async mapMegabytes(): Promise<number> {
    const { nodeA } = this.lab;
    const folder = join(nodeA.bpffs, "fairlead/maps");
    let bytes = 0;
    for (const map of readdirSync(folder)) {
      const shown = await nodeA.run("bpftool", "--json", "map", "show", "pinned", join(folder, map));
      bytes += JSON.parse(shown).bytes_memlock;
    }
    return bytes / 1e6;
  }

  /** What it has programmed stays. */
  async stopProxy(): Promise<void> {
    await this.#proxy?.stop();
  }
}

export async function withTestbed<T>(api: ApiServer, use: (testbed: Testbed) => Promise<T>): Promise<T> {
  const testbed = await Testbed.open(api);
  try {
    return await use(testbed);
  } finally {
    await testbed.lab.close();
  }
}
