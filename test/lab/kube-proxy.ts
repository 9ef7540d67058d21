import { cycle, podRange } from "./addresses.ts";
import type { ApiServer } from "./api/server.ts";
import { bareEnv } from "./host.ts";
import type { Node } from "./network/node.ts";
import { serviceObject, sliceObject } from "./objects/build.ts";
import type { HttpResponse } from "./probe/types.ts";
import type { Outcome, Process } from "./process.ts";
import { until } from "./wait.ts";

export interface KubeProxyOptions {
  /** "nftables" by default. */
  readonly mode?: "nftables" | "iptables" | "ipvs";
  /** Come after the lab's own. */
  readonly flags?: readonly string[];
  /** A command that ends by executing its arguments. */
  readonly wrapper?: readonly string[];
}

/** Without these, kube-proxy writes settings that belong to the whole machine. */
const LEAVE_THE_MACHINE_ALONE = [
  "--conntrack-max-per-core=0",
  "--conntrack-tcp-timeout-established=0",
  "--conntrack-tcp-timeout-close-wait=0",
  "--oom-score-adj=0",
];

const MARKER_PORT = 80;

/** One run of the real kube-proxy on a node, whose lab must have `api` as its store. */
export class KubeProxy {
  readonly process: Process;
  readonly #marker: string;
  readonly #markerIPs: string[];
  readonly #nextPort = cycle(21000, 21999);

  /** Does not wait, as `start` does. */
  constructor(
    readonly node: Node,
    private readonly api: ApiServer,
    { mode = "nftables", flags = [], wrapper = [] }: KubeProxyOptions,
  ) {
    const addresses = api.allocator.clusterIP();
    this.#marker = `marker-${api.allocator.serial()}`;
    this.#markerIPs = node.families.map(({ name }) => addresses[name]);
    const own = [
      `--proxy-mode=${mode}`,
      `--kubeconfig=${api.credentials.kubeconfig("system:kube-proxy")}`,
      `--hostname-override=${node.name}`,
      `--cluster-cidr=${node.families.map(({ name }) => podRange[name]).join(",")}`,
      // Both modes read this flag. By default a change can wait a second.
      "--iptables-min-sync-period=100ms",
      "--ipvs-min-sync-period=100ms",
    ];
    this.process = node.spawn([...wrapper, "kube-proxy", ...own, ...flags, ...LEAVE_THE_MACHINE_ALONE], {
      env: bareEnv(),
    });
  }

  /** Resolves once it is healthy and has written its rules for each family of the node. */
  static async start(node: Node, api: ApiServer, options: KubeProxyOptions = {}): Promise<KubeProxy> {
    const proxy = new KubeProxy(node, api, options);
    await proxy.#until("to write its rules", async () => {
      const metrics = await proxy.metrics();
      const synced = node.families.every(({ name }) =>
        metrics.get(`kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="${name}"}`),
      );
      return synced && (await proxy.health()).status === 200;
    });
    return proxy;
  }

  /** Removes the rules that a stopped kube-proxy has left, in any mode. */
  static cleanup(node: Node): Promise<Outcome> {
    return node.spawn(["kube-proxy", "--cleanup", ...LEAVE_THE_MACHINE_ALONE], { env: bareEnv() }).ended;
  }

  get output(): string {
    return this.process.stdout + this.process.stderr;
  }

  /** A path of the health port. */
  health(path = "/healthz"): Promise<HttpResponse> {
    return this.node.fetch(`http://127.0.0.1:10256${path}`);
  }

  /** A path of the metrics port, which also serves /proxyMode. */
  metricsPort(path = "/metrics"): Promise<HttpResponse> {
    return this.node.fetch(`http://127.0.0.1:10249${path}`);
  }

  /** Each sample, by its name and labels as /metrics prints them. */
  async metrics(): Promise<Map<string, number>> {
    const { body } = await this.metricsPort();
    return new Map(
      [...body.matchAll(/^([^#\n].*) (\S+)$/gm)].map(([, name = "", value]) => [name, Number(value)]),
    );
  }

  /**
   * Waits until every Service and slice written so far is in its rules. Like objects/marker.ts it
   * writes a Service behind them, but in each family, since kube-proxy syncs them apart.
   */
  async sync(): Promise<void> {
    const { node } = this;
    const port = this.#nextPort();
    const name = `m${port}`;
    const server = await node.serve(port, { name, protocol: "TCP" });
    try {
      await this.api.apply(
        serviceObject(this.#marker, {
          clusterIPs: this.#markerIPs,
          clusterIP: this.#markerIPs[0],
          ipFamilyPolicy: node.families.length > 1 ? "RequireDualStack" : "SingleStack",
          ports: [{ name, port: MARKER_PORT, protocol: "TCP" }],
        }),
        ...node.families.map((family) =>
          sliceObject(
            this.#marker,
            family,
            [{ name, port, protocol: "TCP" }],
            [{ addresses: [node.address(family)], nodeName: node.name }],
          ),
        ),
      );
      for (const address of this.#markerIPs) {
        const serves = async () => (await node.dial(address, MARKER_PORT, { timeout: 100 })).backend === name;
        await this.#until(`to serve ${address}`, serves);
      }
    } finally {
      await server.close();
    }
  }

  /** Its rules stay. */
  stop(signal: "SIGTERM" | "SIGKILL" = "SIGTERM"): Promise<Outcome> {
    return this.process.stop(signal);
  }

  async #until(what: string, check: () => Promise<boolean>): Promise<void> {
    const name = `kube-proxy on ${this.node.name}`;
    const alive = () => {
      this.process.assertRunning(name);
      return check();
    };
    await until(`${name} ${what}`, alive, 30_000).catch((error) => {
      throw new Error(`${error.message}\n${this.output.slice(-4000)}`);
    });
  }
}
