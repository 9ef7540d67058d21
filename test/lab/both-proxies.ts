/** Runs the tests of one set-up under Fairlead, and again under the real kube-proxy to show that the set-up is sound. */
import { afterAll, describe } from "vitest";
import { ApiServer } from "./api/server.ts";
import { KeyFile } from "./cluster-key.ts";
import { families, protocols } from "./family.ts";
import { use } from "./fixtures.ts";
import type { Host } from "./host.ts";
import { KubeProxy } from "./kube-proxy.ts";
import { Lab, type LabOptions } from "./lab.ts";
import type { Service, ServiceOptions } from "./objects/service.ts";
import type { DialOptions } from "./probe/types.ts";
import { type Path, servicePaths } from "./table.ts";

export interface SetUp extends Omit<LabOptions, "store" | "agents"> {
  /** Changes the lab before any proxy starts. */
  readonly prepare?: (lab: Lab) => Promise<unknown>;
  /** The agent's. */
  readonly flags?: readonly string[];
}

/** A lab with one of the two proxies on its nodes. */
export class Cluster {
  #lastSync: Promise<unknown> = Promise.resolve();

  private constructor(
    readonly lab: Lab,
    private readonly kubeProxies: readonly KubeProxy[],
  ) {}

  /** With an API server, the proxy is kube-proxy. */
  static async start({ prepare, flags = [], ...options }: SetUp, api?: ApiServer): Promise<Cluster> {
    const lab = await Lab.start({ ...options, agents: false, ...(api && { store: api }) });
    await prepare?.(lab);
    if (!api) await Promise.all(lab.nodes.map((node) => lab.startAgent(node, { flags })));
    // Only iptables mode gets past the FORWARD policy of other iptables rules.
    const theirs = {
      mode: options.rules ? "iptables" : "nftables",
      flags: ["--nodeport-addresses=0.0.0.0/0,::/0", "--iptables-localhost-nodeports=false"],
    } as const;
    return new Cluster(
      lab,
      api ? await Promise.all(lab.nodes.map((node) => KubeProxy.start(node, api, theirs))) : [],
    );
  }

  /** A LoadBalancer with externalIPs, once the proxies serve it. */
  async service(options: ServiceOptions): Promise<Service> {
    const service = await this.lab.service({ type: "LoadBalancer", externalIPs: true, ...options });
    // Each kube-proxy has one marker, so callers take turns.
    this.#lastSync = this.#lastSync.then(() => Promise.all(this.kubeProxies.map((proxy) => proxy.sync())));
    await this.#lastSync;
    return service;
  }

  /** Dials each path in both families, by TCP and UDP. Gives a line for each that this backend did not answer. */
  async faults(
    web: Service,
    backend: Host,
    paths: readonly Path<Service>[] = servicePaths,
    options: DialOptions = {},
  ): Promise<string[]> {
    const faults: string[] = [];
    for (const path of paths.filter(
      ({ origin }) => origin !== "localhost" || this.kubeProxies.length === 0,
    )) {
      const dials = families.flatMap((family) =>
        protocols.map(async (protocol) => {
          const [address, port] = path.to(this.lab, web, family);
          const answer = await path.from(this.lab).dial(address, port, { protocol, ...options });
          if (answer.backend !== backend.name || answer.peer !== address || answer.peerPort !== port)
            faults.push(
              `${path.name} to ${backend.name}, ${family.name} ${protocol}: ${JSON.stringify(answer)}`,
            );
        }),
      );
      await Promise.all(dials);
    }
    return faults;
  }

  /** The same for a new Service on each backend. By default those are a pod and the host network of each node. */
  async faultsTo(
    backends?: readonly Host[],
    paths?: readonly Path<Service>[],
    options?: DialOptions,
  ): Promise<string[]> {
    const { podOnA, podOnB, nodeA, nodeB } = this.lab;
    const hosts = backends ?? [podOnA, podOnB, nodeA, nodeB];
    const services = await Promise.all(
      hosts.map((host) => this.lab.service({ type: "LoadBalancer", externalIPs: true, backends: [host] })),
    );
    await Promise.all(this.kubeProxies.map((proxy) => proxy.sync()));
    const faults: string[] = [];
    for (const [i, web] of services.entries())
      faults.push(...(await this.faults(web, hosts[i] as Host, paths, options)));
    return faults;
  }

  close(): Promise<void> {
    return this.lab.close();
  }
}

type Tests = (cluster: Cluster, isFairlead: boolean) => void;

/** Call this once in a file, whose set-ups then share an API server. The runs on kube-proxy get the tag. */
export function useBothProxies(
  tag: "ci" | "long" = "ci",
  { alsoWithKeep = false } = {},
): (name: string, setUp: SetUp, tests: Tests) => void {
  let api: Promise<ApiServer> | undefined;
  afterAll(async () => (await api)?.close());
  const withKubeProxy = async (setUp: SetUp) => {
    api ??= ApiServer.start([]);
    return Cluster.start(setUp, await api);
  };
  return (name, setUp, tests) => {
    describe(`${name}, Fairlead`, () =>
      tests(
        use(() => Cluster.start(setUp)),
        true,
      ));
    if (alsoWithKeep) {
      const flags = [...(setUp.flags ?? []), new KeyFile().flag, "--client-address=keep"];
      describe(`${name}, Fairlead with keep`, { tags: ["long"] }, () =>
        tests(
          use(() => Cluster.start({ ...setUp, flags })),
          true,
        ),
      );
    }
    describe(`${name}, kube-proxy`, { tags: [tag] }, () =>
      tests(
        use(() => withKubeProxy(setUp)),
        false,
      ),
    );
  };
}

export const pathsFrom = (...origins: Path<Service>["origin"][]) =>
  servicePaths.filter(({ origin }) => origins.includes(origin));

export const pathsNamed = (pattern: RegExp) => servicePaths.filter(({ name }) => pattern.test(name));
