import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { podRangeOf } from "../addresses.ts";
import type { Credentials } from "../api/credentials.ts";
import { bareEnv, Host, type HostSpec } from "../host.ts";
import type { Process } from "../process.ts";
import { until } from "../wait.ts";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const tools = here("../../../.tools");

/** Where the node's folder appears inside the node. */
const INSIDE = "/var/lib/lab";

export interface Machine {
  readonly index: number;
  readonly plugin: "bridge" | "ptp";
  /** Without one, the chart has to mount it. */
  readonly hasBpffs: boolean;
  /** Names of the archives that scripts/lab-images.sh makes. */
  readonly images: readonly string[];
}

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:lab"
  # The lab's root may lack CAP_SYS_RESOURCE, and AppArmor profiles belong to the whole machine.
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "${tools}/containernetworking-plugins/usr/lib/cni"
  conf_dir = "${INSIDE}/cni"
`;

const kubeletConfig = {
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
  // Nothing but the lab can reach its port.
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: "AlwaysAllow" },
  cgroupDriver: "cgroupfs",
  failCgroupV1: false,
  failSwapOn: false,
  oomScoreAdj: 0,
  maxOpenFiles: 20000,
  resolvConf: "",
  // Nothing answers there, but without one kubelet warns of every pod.
  clusterDNS: ["10.96.0.10"],
  makeIPTablesUtilChains: false,
  imageGCHighThresholdPercent: 100,
  evictionHard: { "memory.available": "1Mi" },
  volumePluginDir: "/var/lib/kubelet/volume-plugins",
};

/** No portmap follows the plugin, so a hostPort works only through Fairlead. */
function cniConfig({ index, plugin }: Machine): object {
  const ipam = { type: "host-local", subnet: podRangeOf(index).IPv4, routes: [{ dst: "0.0.0.0/0" }] };
  const options = plugin === "bridge" ? { bridge: "cni0", isGateway: true } : {};
  return { cniVersion: "1.0.0", name: "lab", plugins: [{ type: plugin, ...options, ipam }] };
}

/** A node with a real kubelet, containerd and CNI plugin. */
export class KubeletNode extends Host {
  #boot: Process | undefined;

  constructor(
    spec: HostSpec,
    readonly machine: Machine,
  ) {
    super(spec);
  }

  async boot(credentials: Credentials): Promise<void> {
    const folder = this.#writeSettings(credentials);
    const programs = ["containerd/usr/bin", "runc/usr/sbin"].map((path) => join(tools, path));
    const env = { PATH: [...programs, bareEnv().PATH].join(":") };
    const boot = this.spawn([here("boot.sh"), this.name, folder], { env });
    this.#boot = boot;
    await until(this.name, () => boot.assertRunning(this.name) ?? boot.stdout.includes("booted"), 180_000);
  }

  /** Runs a program in all of the node's namespaces, as a login there would. */
  login(...command: string[]): Promise<string> {
    const unshare = this.#boot?.child.pid;
    const init = readFileSync(`/proc/${unshare}/task/${unshare}/children`, "utf8").trim();
    return this.run("nsenter", "--all", `--target=${init}`, ...command);
  }

  ctr(...args: string[]): Promise<string> {
    return this.login(join(tools, "containerd/usr/bin/ctr"), "--namespace=k8s.io", ...args);
  }

  /** What the one running container of that name uses now, as `kubectl top` would count it. */
  async usageOf(container: string): Promise<{ workingSetMiB: number; cpuSeconds: number }> {
    const named = await this.ctr(
      "containers",
      "ls",
      "-q",
      `labels."io.kubernetes.container.name"==${container}`,
    );
    const { memory, cpu } = JSON.parse(await this.ctr("tasks", "metrics", "--format=json", named.trim()));
    return {
      workingSetMiB: Math.round((memory.usage.usage - (memory.total_inactive_file ?? 0)) / 2 ** 20),
      cpuSeconds: Math.round(cpu.usage.total / 1e7) / 100,
    };
  }

  /** The errors that kubelet logged last. */
  complaints(): string {
    const log = readFileSync(join(this.sandbox.folder, this.name, "kubelet.log"), "utf8");
    return (log.match(/^E.*/gm) ?? []).slice(-8).join("\n");
  }

  #writeSettings(credentials: Credentials): string {
    const folder = join(this.sandbox.folder, this.name);
    for (const name of ["cni", "images"]) mkdirSync(join(folder, name), { recursive: true });
    const kubeconfig = readFileSync(credentials.kubeconfig("admin"), "utf8");
    const files = {
      address: this.addresses.IPv4,
      "ca.crt": credentials.certificate,
      kubeconfig: kubeconfig.replace(credentials.certificateFile, `${INSIDE}/ca.crt`),
      "kubelet.json": JSON.stringify(kubeletConfig),
      "containerd.toml": containerdConfig,
      "cni/lab.conflist": JSON.stringify(cniConfig(this.machine)),
      ...(this.machine.hasBpffs ? { "has-bpffs": "" } : {}),
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
    for (const image of this.machine.images) {
      const archive = join(tools, "images", `${image}.tar`);
      if (!existsSync(archive)) throw new Error(`${archive} is missing. Run scripts/lab-images.sh.`);
      symlinkSync(archive, join(folder, "images", `${image}.tar`));
    }
    return folder;
  }
}
