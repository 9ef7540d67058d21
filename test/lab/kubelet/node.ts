import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { podRangeOf } from "../addresses.ts";
import type { Credentials } from "../api/credentials.ts";
import { bareEnv, Host, type HostSpec } from "../host.ts";
import type { Process } from "../process.ts";
import { labCgroup } from "../sandbox.ts";
import { until } from "../wait.ts";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const tools = here("../../../.tools");

/** Where the node's folder appears inside the node. */
export const INSIDE = "/var/lib/lab";

export const CLUSTER_DNS = "10.96.0.10";

export interface Machine {
  readonly index: number;
  readonly plugin: "bridge" | "ptp";
  /** Without one, the chart has to mount it. */
  readonly hasBpffs: boolean;
  /** Without it, a hostPort works only through Fairlead. */
  readonly hasPortmap: boolean;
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
  conf_dir = "/etc/cni/net.d"
`;

/** What lets a kubelet run on a machine that it does not own. */
export const kubeletConfig = {
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  cgroupDriver: "cgroupfs",
  failCgroupV1: false,
  failSwapOn: false,
  oomScoreAdj: 0,
  maxOpenFiles: 20000,
  imageGCHighThresholdPercent: 100,
  evictionHard: { "memory.available": "1Mi" },
  volumePluginDir: "/var/lib/kubelet/volume-plugins",
};

/** The files with which boot.sh starts a kubelet for the lab's own API server. */
export function kubeletFiles(credentials: Credentials): Record<string, string> {
  const kubeconfig = readFileSync(credentials.kubeconfig("admin"), "utf8");
  return {
    "ca.crt": credentials.certificate,
    kubeconfig: kubeconfig.replace(credentials.certificateFile, `${INSIDE}/ca.crt`),
    "kubelet.json": JSON.stringify({
      ...kubeletConfig,
      containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
      // Nothing but the lab can reach its port.
      authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
      authorization: { mode: "AlwaysAllow" },
      resolvConf: "",
      // Nothing answers there, but without one kubelet warns of every pod.
      clusterDNS: [CLUSTER_DNS],
      makeIPTablesUtilChains: false,
    }),
  };
}

function cniConfig({ index, plugin, hasPortmap }: Machine): object {
  const ipam = { type: "host-local", subnet: podRangeOf(index).IPv4, routes: [{ dst: "0.0.0.0/0" }] };
  const options = plugin === "bridge" ? { bridge: "cni0", isGateway: true, hairpinMode: true } : {};
  const chained = hasPortmap ? [{ type: "portmap", capabilities: { portMappings: true } }] : [];
  return { cniVersion: "1.0.0", name: "lab", plugins: [{ type: plugin, ...options, ipam }, ...chained] };
}

/** A node with a real kubelet, containerd and CNI plugin. */
export class KubeletNode extends Host {
  /** Appears inside the node as `INSIDE`. */
  readonly folder: string;
  #boot: Process | undefined;

  constructor(
    spec: HostSpec,
    readonly machine: Machine,
  ) {
    // On pure cgroup v2, the cgroup that is above the pods' can have no process.
    super({ ...spec, cgroup: join(spec.cgroup, "system") });
    this.folder = join(spec.sandbox.folder, spec.name);
  }

  /** Takes more files for the node's folder. Without `kubeletFiles`, kubelet waits for kubeadm. */
  async boot(files: Readonly<Record<string, string>>): Promise<void> {
    this.#writeSettings(files);
    const programs = ["containerd/usr/bin", "runc/usr/sbin"].map((path) => join(tools, path));
    const boot = await this.start([...programs, bareEnv().PATH].join(":"));
    this.#boot = boot;
    const booted = () => boot.assertRunning(this.name) ?? boot.stdout.includes("booted");
    await until(this.name, booted, 480_000);
  }

  protected async start(PATH: string): Promise<Process> {
    const env = { PATH, LAB_CGROUP: labCgroup() };
    return this.spawn([here("boot.sh"), this.name, this.folder, dirname(this.cgroup)], { env });
  }

  /** Counts for the pods that start once containerd has noticed. */
  setPortmap(hasPortmap: boolean): void {
    // In place, since containerd 1.6 takes no notice of a file that is moved there.
    const config = JSON.stringify(cniConfig({ ...this.machine, hasPortmap }));
    writeFileSync(join(this.folder, "cni/lab.conflist"), config);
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
    const isV2 = "usage_usec" in cpu;
    const used = isV2 ? memory.usage : memory.usage.usage;
    const inactive = (isV2 ? memory.inactive_file : memory.total_inactive_file) ?? 0;
    const microseconds = isV2 ? cpu.usage_usec : cpu.usage.total / 1000;
    return {
      workingSetMiB: Math.round((used - inactive) / 2 ** 20),
      cpuSeconds: Math.round(microseconds / 1e4) / 100,
    };
  }

  /** The errors that kubelet logged last. */
  async complaints(): Promise<string> {
    const log = await this.login("cat", `${INSIDE}/kubelet.log`);
    return (log.match(/^E.*/gm) ?? []).slice(-8).join("\n");
  }

  #writeSettings(more: Readonly<Record<string, string>>): void {
    const { folder, machine } = this;
    for (const name of ["cni", "images"]) mkdirSync(join(folder, name), { recursive: true });
    const files = {
      address: this.addresses.IPv4,
      "containerd.toml": containerdConfig,
      ...(machine.hasBpffs ? { "has-bpffs": "" } : {}),
      ...more,
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
    this.setPortmap(machine.hasPortmap);
    for (const image of machine.images) {
      const archive = join(tools, "images", `${image}.tar`);
      if (!existsSync(archive)) throw new Error(`${archive} is missing. Run: make slow-tools long-tools`);
      symlinkSync(archive, join(folder, "images", `${image}.tar`));
    }
  }
}
