import { cpSync } from "node:fs";
import { join } from "node:path";
import { Allocator, apiServerAddress, cycle, serviceRange } from "../addresses.ts";
import type { AgentOptions } from "../agent.ts";
import { bareEnv, Host } from "../host.ts";
import { settle } from "../network/links.ts";
import { hostSpec } from "../network/network.ts";
import type { ApiObject, Store } from "../objects/store.ts";
import type { Process } from "../process.ts";
import { Sandbox } from "../sandbox.ts";
import { until } from "../wait.ts";
import { ApiClient } from "./client.ts";
import { API_PORT, agentRole, Credentials, roleBinding } from "./credentials.ts";

const ETCD = "http://127.0.0.1:2379";

/** A real etcd and kube-apiserver in a namespace of their own, with RBAC and without controllers. */
export class ApiServer implements Store {
  readonly allocator = new Allocator();
  readonly agentFlags: readonly string[];
  readonly #nextLink = cycle(1, 254);
  #process: Process | undefined;

  private constructor(
    private readonly sandbox: Sandbox,
    readonly host: Host,
    readonly credentials: Credentials,
    /** Acts as the administrator. */
    readonly client: ApiClient,
    private readonly flags: readonly string[],
  ) {
    this.agentFlags = ["--kubeconfig", credentials.kubeconfig("fairlead")];
  }

  /** Takes extra flags for kube-apiserver, whether the caller will run the controllers, and what `save` wrote. */
  static async start(
    extra: readonly string[] = [],
    { controllers = false, saved = "" } = {},
  ): Promise<ApiServer> {
    // Only a controller makes the ServiceAccount that this plugin wants for each Pod.
    const flags = controllers ? extra : ["--disable-admission-plugins=ServiceAccount", ...extra];
    const sandbox = new Sandbox();
    try {
      const host = new Host(await hostSpec(sandbox, "control", { IPv4: apiServerAddress, IPv6: "::1" }));
      const credentials = new Credentials(sandbox.folder);
      await host.ip("link set lo up", `address add ${apiServerAddress}/32 dev lo`);
      if (saved) cpSync(saved, join(sandbox.folder, "etcd"), { recursive: true });
      await Promise.all([credentials.create(), startEtcd(host, join(sandbox.folder, "etcd"))]);
      const socket = await host.relay(apiServerAddress, API_PORT);
      const client = new ApiClient(socket, credentials.certificate, credentials.tokens.admin);
      const server = new ApiServer(sandbox, host, credentials, client, flags);
      await server.resume();
      await server.apply(agentRole, roleBinding("fairlead"));
      return server;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  /** Every lab has the same addresses, so each router hides its nodes behind a link of its own. */
  async connect(router: Host): Promise<void> {
    const link = this.#nextLink();
    const [near, far] = [`172.31.${link}.1`, `172.31.${link}.2`];
    await this.host.ip(
      `link add lab${link} up type veth peer name api netns ${router.namespace}`,
      `address add ${near}/24 dev lab${link}`,
    );
    await router.ip(
      "link set api up",
      `address add ${far}/24 dev api`,
      `route add ${apiServerAddress} via ${near}`,
      ...settle("api"),
    );
    await Promise.all([
      this.host.ip(...settle(`lab${link}`)),
      router.nft(`table ip api {
        chain postrouting { type nat hook postrouting priority srcnat; oifname "api" masquerade; }
      }`),
    ]);
  }

  async apply(...objects: ApiObject[]): Promise<void> {
    await Promise.all(objects.map((object) => this.client.apply(object)));
  }

  async delete(...objects: ApiObject[]): Promise<void> {
    await Promise.all(objects.map((object) => this.client.delete(object)));
  }

  /** Options that make an agent see what it would see in a pod, and give it no kubeconfig. */
  inCluster(): AgentOptions {
    const mount =
      'd=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $d; mount --bind "$0" $d; exec "$@"';
    return {
      source: [],
      env: { KUBERNETES_SERVICE_HOST: apiServerAddress, KUBERNETES_SERVICE_PORT: String(API_PORT) },
      wrapper: ["unshare", "--mount", "sh", "-ec", mount, this.credentials.serviceAccount("fairlead")],
    };
  }

  /** Kills kube-apiserver. etcd keeps the objects. */
  async stop(): Promise<void> {
    await this.#process?.stop("SIGKILL");
    this.client.dropConnections();
  }

  /** Starts kube-apiserver and waits until it takes Services. */
  async resume(): Promise<void> {
    const running = this.host.spawn(["kube-apiserver", ...this.#ownFlags(), ...this.flags], {
      env: bareEnv(),
    });
    this.#process = running;
    for (const path of ["/readyz", "/api/v1/namespaces/default/services/kubernetes"]) {
      const answers = async () => {
        running.assertRunning("kube-apiserver");
        return (await this.client.request("GET", path).catch(() => undefined))?.status === 200;
      };
      await until(`${path} of kube-apiserver`, answers, 90_000);
    }
  }

  /** Kills kube-apiserver, and copies etcd's files to a folder. */
  async save(folder: string): Promise<void> {
    await this.stop();
    cpSync(join(this.sandbox.folder, "etcd"), folder, { recursive: true });
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.resume();
  }

  async close(): Promise<void> {
    this.client.dropConnections();
    await this.sandbox.close();
  }

  #ownFlags(): string[] {
    const { keyFile, certificateFile, tokenFile } = this.credentials;
    return [
      `--etcd-servers=${ETCD}`,
      `--advertise-address=${apiServerAddress}`,
      `--secure-port=${API_PORT}`,
      `--tls-cert-file=${certificateFile}`,
      `--tls-private-key-file=${keyFile}`,
      `--token-auth-file=${tokenFile}`,
      "--authorization-mode=RBAC",
      "--service-account-issuer=https://kubernetes.default.svc",
      `--service-account-key-file=${certificateFile}`,
      `--service-account-signing-key-file=${keyFile}`,
      `--service-cluster-ip-range=${serviceRange.IPv4},${serviceRange.IPv6}`,
      "--enable-priority-and-fairness=false",
    ];
  }
}

async function startEtcd(host: Host, folder: string): Promise<void> {
  const flags = [`--data-dir=${folder}`, `--listen-client-urls=${ETCD}`, `--advertise-client-urls=${ETCD}`];
  // A lone member still waits out an election before it serves.
  const timing = ["--heartbeat-interval=20", "--election-timeout=100"];
  // Version 3.4 refuses to start on arm64 unless told that this is meant.
  const env = { ...bareEnv(), ...(process.arch === "arm64" ? { ETCD_UNSUPPORTED_ARCH: "arm64" } : {}) };
  const etcd = host.spawn(["etcd", ...flags, ...timing], { env });
  await until("etcd", async () => {
    etcd.assertRunning("etcd");
    return (await host.fetch(`${ETCD}/health`)).status === 200;
  });
}
