/** @module-tag ci */
/** The chart's pod, as Helm installs it. With no kubelet here, a few mounts and setpriv stand for it. */
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { V1Container, V1Pod, V1Probe, V1Service } from "@kubernetes/client-node";
import { afterEach, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { inServiceRange } from "../lab/addresses.ts";
import { fairlead } from "../lab/agent.ts";
import { API_PORT } from "../lab/api/credentials.ts";
import { Rendered } from "../lab/chart.ts";
import { KeyFile } from "../lab/cluster-key.ts";
import { ipv4, protocols } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { useHelm } from "../lab/helm.ts";
import { hooksOf } from "../lab/hooks.ts";
import { bareEnv } from "../lab/host.ts";
import { KubeProxy } from "../lab/kube-proxy.ts";
import { sliceObject } from "../lab/objects/build.ts";
import type { ApiObject } from "../lab/objects/store.ts";
import type { Process } from "../lab/process.ts";
import { labCgroup } from "../lab/sandbox.ts";
import { until } from "../lab/wait.ts";

const store = useApiServer(["--allow-privileged"]);
const lab = useLab({ store, agents: false });
const { helm, install, storedSecret } = useHelm(store, lab);

describe("the chart's pod", () => {
  const cgroupMounts = {
    "pure cgroup v2": () => `mount --bind -o ro ${lab.nodeA.cgroup} /sys/fs/cgroup`,
    hybrid: () => `mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/unified
      mount --bind -o ro ${lab.nodeA.cgroup} /sys/fs/cgroup/unified`,
  };
  const account = "/var/run/secrets/kubernetes.io/serviceaccount";
  const key = new KeyFile();
  let running: Process | undefined;
  const stop = () => running?.stop();
  afterEach(async () => void (await stop()));

  const onNode = (words: string[] = []) =>
    words.map((word) =>
      word
        .replaceAll("/host/bpf", lab.nodeA.bpffs)
        .replace("/etc/fairlead-key/keys", key.path)
        .replace("/etc/fairlead", lab.folder)
        .replace("$(NODE_NAME)", lab.nodeA.name),
    );

  beforeAll(async () => {
    await install();
    const path = "/api/v1/namespaces/kube-system/serviceaccounts/fairlead/token";
    const { body } = await store.client.request("POST", path, { spec: {} });
    writeFileSync(join(lab.folder, "token"), JSON.parse(body).status.token);
    writeFileSync(join(lab.folder, "ca.crt"), store.credentials.certificate);
    writeFileSync(join(lab.folder, "fairlead"), `#!/bin/sh\nexec ${fairlead.join(" ")} "$@"`, {
      mode: 0o755,
    });
    mkdirSync(join(lab.nodeA.cgroup, "agent"));
  });

  function prepare({ init }: Rendered): Promise<string> {
    const env = { PATH: `${lab.folder}:${process.env.PATH}` };
    return lab.nodeA.spawn([...onNode(init.command), ...onNode(init.args)], { env }).output();
  }

  function start({ args, securityContext }: V1Container, cgroups = cgroupMounts.hybrid): Process {
    const capabilities = securityContext?.capabilities?.add?.map((name) => `+${name.toLowerCase()}`);
    const mounts = `echo $$ >${lab.nodeA.cgroup}/agent/cgroup.procs
      mkdir -p ${account}; mount --bind ${lab.folder} ${account}
      ${cgroups()}
      umount --lazy ${labCgroup()}
      mount --bind -o ro /proc/sys /proc/sys
      for path in / /run /tmp; do if mountpoint -q $path; then mount -o remount,bind,ro $path; fi; done
      exec "$@"`;
    const confined = [
      "unshare",
      "--cgroup",
      "setpriv",
      "--no-new-privs",
      `--bounding-set=-all,${capabilities}`,
    ];
    const command = [
      "unshare",
      "--mount",
      "sh",
      "-ec",
      mounts,
      "-",
      ...confined,
      ...fairlead,
      ...onNode(args),
    ];
    running = lab.nodeA.spawn(command, { env: bareEnv() });
    return running;
  }

  async function passes(probe: V1Probe | undefined): Promise<boolean> {
    running?.assertRunning("The agent");
    const { host, port, path } = probe?.httpGet ?? {};
    return (await lab.nodeA.fetch(`http://${host}:${port}${path}`)).status === 200;
  }

  // Each row takes over the state of the one before, as an upgrade does.
  it.each<[keyof typeof cgroupMounts, object]>([
    ["pure cgroup v2", { clusterCIDR: "10.244.0.0/16", extraArgs: ["--conntrack-max-per-core=0"] }],
    [
      "hybrid",
      {
        healthzPort: 10300,
        extraArgs: ["--max-flows=1000", "--max-frontends=1000"],
        config: {
          clientConnection: { kubeconfig: "/var/lib/kube-proxy/kubeconfig.conf" },
          healthzBindAddress: "",
          conntrack: { maxPerCore: 0, udpTimeout: "17s" },
        },
      },
    ],
  ])("serves with only its capabilities and a read-only root on %s", async (host, values) => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const rendered = await install(values);
    if ("config" in values) {
      const { data } = rendered.find<{ data: Record<string, string> }>("ConfigMap");
      for (const [name, text] of Object.entries(data)) writeFileSync(join(lab.folder, name), text);
    }
    await prepare(rendered);
    const agent = start(rendered.agent, cgroupMounts[host]);
    await until("readiness", () => passes(rendered.agent.readinessProbe), 30_000);
    expect(await lab.nodeA.run("cat", `/proc/${agent.child.pid}/status`)).toMatch(
      /CapEff:\s*000000c000001000/,
    );
    await stop();

    expect(agent.stdout + agent.stderr).not.toMatch(/"level":"(warn|error)"/);
    expect((await hooksOf(lab.nodeA)).map(({ hook }) => hook)).toContain("cgroup_inet4_connect");
    for (const protocol of protocols) {
      const answers = [
        await lab.client.dial(web.clusterIP(ipv4), web.port, { protocol }),
        await lab.nodeA.dial(ipv4.loopback, web.nodePort, { protocol }),
      ];
      expect(answers).toMatchObject([{ backend: "pod-b" }, { backend: "pod-b" }]);
    }
  });

  it("opens a DROP policy in both kinds of iptables, with only its containers' capabilities", async () => {
    const { agent, pod } = await install();
    const { command, securityContext } = pod.containers[1] as V1Container;
    const capabilities = securityContext?.capabilities?.add?.map((name) => `+${name.toLowerCase()}`);
    const setPolicy = (policy: string) =>
      lab.nodeA.sh(`iptables-nft -P FORWARD ${policy}; iptables-legacy -P FORWARD ${policy}`);
    await setPolicy("DROP");
    start(agent);
    const script = fileURLToPath(new URL("../../dist/iptables-legacy.sh", import.meta.url));
    const confined = ["setpriv", "--no-new-privs", `--bounding-set=-all,${capabilities}`];
    const legacy = lab.nodeA.spawn([...confined, script, ...onNode(command).slice(1)]);
    onTestFinished(async () => void (await Promise.all([legacy.stop(), setPolicy("ACCEPT")])));
    for (const save of ["iptables-nft-save", "iptables-legacy-save"])
      await until(save, async () => (await lab.nodeA.run(save)).includes("-j FAIRLEAD-FORWARD"), 30_000);
    expect(await legacy.stop()).toMatchObject({ code: 0, stderr: "" });
  });

  const forgetServers = () =>
    rmSync(join(lab.nodeA.bpffs, "fairlead/api-servers"), { recursive: true, force: true });

  it("makes the cluster key, which Helm then leaves alone", async () => {
    const { agent } = await install();
    const noFile = agent.args?.map((arg) => arg.replace("/etc/fairlead-key/keys", "/absent"));
    const running = start({ ...agent, args: noFile ?? [] });
    await until(
      "the key",
      () => running.assertRunning("The agent") ?? running.stdout.includes("keys have changed"),
      30_000,
    );
    const { data } = await storedSecret();
    expect(Buffer.from(atob(data?.keys ?? ""), "base64")).toHaveLength(32);
    expect((await install({ logLevel: "debug" })).find("Secret")).not.toHaveProperty("data");
    await helm(["rollback", "fairlead"]);
    expect((await storedSecret()).data).toEqual(data);
  });

  it.each(["its own memory", "the other agents' ConfigMap"])(
    "finds an API server that has moved, from %s",
    async (how) => {
      const { agent } = await install({ apiServer: { port: API_PORT + 1 } });
      const { data } = await store.client.get<{ data: { addresses: string } }>(
        "/api/v1/namespaces/kube-system/configmaps/fairlead-api-servers",
      );
      const file = join(lab.folder, "addresses");
      writeFileSync(file, how === "its own memory" ? "" : data.addresses);
      if (how !== "its own memory") forgetServers();
      start({ ...agent, args: [...(agent.args ?? []), `--api-servers-file=${file}`] });
      await until("readiness", () => passes(agent.readinessProbe), 30_000);
    },
  );

  it("is alive, but not ready, while the API server is away", async () => {
    forgetServers();
    const { agent } = await install({ apiServer: { port: API_PORT + 1 } });
    start(agent);
    await until(
      "a failed list",
      () => running?.assertRunning("The agent") ?? running?.stdout.includes("ECONNREFUSED"),
      30_000,
    );
    const probes = [agent.startupProbe, agent.livenessProbe, agent.readinessProbe];
    expect(await Promise.all(probes.map(passes))).toEqual([true, true, false]);
  });

  it("is not ready for a kube-proxy that holds the released ports", { tags: ["ci"] }, async () => {
    forgetServers();
    const proxy = await KubeProxy.start(lab.nodeA, store);
    onTestFinished(async () => void (await proxy.stop().then(() => KubeProxy.cleanup(lab.nodeA))));
    const { agent } = await install({ apiServer: { port: API_PORT + 1 } });
    start(agent);
    await until("the agent", () => passes(agent.livenessProbe), 30_000);
    expect((await proxy.health()).status).toBe(200);
    expect(await passes(agent.readinessProbe)).toBe(false);
  });

  it("passes what helm test runs", async () => {
    const { agent } = await install();
    const hooks = new Rendered(await helm(["get", "hooks", "fairlead"]));
    const service = hooks.find<ApiObject & V1Service>("Service");
    const pod = hooks.find<ApiObject & V1Pod>("Pod");
    const placed = [service, pod].map((each) => ({
      ...each,
      metadata: { ...each.metadata, namespace: "default" },
    }));
    const ports = protocols.map((protocol) => ({ name: protocol.toLowerCase(), protocol, port: 8080 }));
    const endpoints = [{ addresses: [lab.client.address(ipv4)], nodeName: lab.nodeA.name }];
    await store.apply(...placed, sliceObject("fairlead-test", ipv4, ports, endpoints));
    const { spec } = await store.client.get<V1Service>("/api/v1/namespaces/default/services/fairlead-test");
    start(agent);
    const env = {
      ...bareEnv(),
      FAIRLEAD_TEST_SERVICE_HOST: spec?.clusterIP,
      KUBERNETES_SERVICE_HOST: inServiceRange(1).IPv4,
      KUBERNETES_SERVICE_PORT: "443",
    };
    const output = await lab.client.spawn(pod.spec?.containers[0]?.command ?? [], { env }).output();
    expect(output).toMatch(/^ok: the API server .*\nok: .* tcp port 80\nok: .* udp port 80\n$/);
  });

  it("leaves no hook once uninstall is set", async () => {
    const { agent } = await install();
    start(agent);
    await until("readiness", () => passes(agent.readinessProbe), 30_000);
    await stop();
    await prepare(await install({ uninstall: true }));
    expect(await hooksOf(lab.nodeA)).toEqual([]);
  });
});
