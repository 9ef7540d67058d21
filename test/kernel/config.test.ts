import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { type AgentOptions, fairlead } from "../lab/agent.ts";
import { findingsOf } from "../lab/doctor.ts";
import { families, protocols } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { until } from "../lab/wait.ts";

const lab = useLab({ agents: false });

async function start(options: AgentOptions) {
  const agent = await lab.startAgent(lab.nodeA, options);
  onTestFinished(async () => void (await agent.stop()));
  return agent;
}

// Only settings that belong to the node's network namespace are used here.
const conntrack = async (name: string) =>
  Number(await lab.nodeA.run("cat", `/proc/sys/net/netfilter/nf_conntrack_${name}`));

it("runs from a file with no subcommand, and sets its timeouts, and kube-proxy's where nobody chose one", async () => {
  const path = join(lab.folder, "config.conf");
  const config = {
    apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
    kind: "KubeProxyConfiguration",
    conntrack: { maxPerCore: 0, udpTimeout: "47s", tcpEstablishedTimeout: null, udpStreamTimeout: "0s" },
    healthzBindAddress: "127.0.0.1:9001",
    ipvs: { scheduler: "lc" },
  };
  writeFileSync(path, JSON.stringify(config));
  await lab.nodeA.sysctl({ "netfilter/nf_conntrack_tcp_timeout_close_wait": 77 });
  const roots = ["--cgroup-root", lab.nodeA.cgroup, "--bpf-root", lab.nodeA.bpffs, ...lab.store.agentFlags];
  const agent = lab.nodeA.spawn([
    ...fairlead,
    `--config=${path}`,
    "--hostname-override=node-a",
    "-v=4",
    ...roots,
  ]);
  onTestFinished(async () => void (await agent.stop()));
  await until("the agent", () => agent.assertRunning("The agent") ?? agent.stdout.includes("programmed"));

  expect(await lab.nodeA.fetch("http://127.0.0.1:9001/livez")).toMatchObject({ status: 200 });
  expect(agent.stdout.match(/"level":"warn".*/g)).toEqual([expect.stringContaining("ipvs.scheduler")]);
  expect(agent.stdout).toContain('"level":"debug"');
  expect(tablesOf(lab.nodeA).settings.get(0)).toMatchObject({ udpStreamSeconds: 120 });
  expect(await conntrack("udp_timeout")).toBe(47);
  expect(await conntrack("tcp_timeout_established")).toBe(86400);
  expect(await conntrack("tcp_timeout_close_wait")).toBe(77);
});

it("has doctor name the flags that the file overrides", async () => {
  const path = join(lab.folder, "empty.conf");
  writeFileSync(
    path,
    "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nconntrack: {maxPerCore: 0}",
  );
  const flags = ["--nodeport_addresses", "10.0.0.0/8", "--conntrack-tcp-be-liberal", "--max-flows=500"];
  const plain = await start({ flags });
  expect(await findingsOf(lab.nodeA, "flags")).toEqual([]);
  await plain.stop();
  await start({ flags: [...flags, `--config=${path}`] });
  expect(await findingsOf(lab.nodeA, "flags")).toMatchObject([
    {
      result: "warning",
      detail: expect.stringMatching(
        /: --cluster-cidr, --nodeport-addresses, --conntrack-tcp-be-liberal, --conntrack-max-per-core\.$/,
      ),
    },
  ]);
});

it("warns of a read-only sysctl and runs on, here with no metrics server", async () => {
  const wrapper = [
    "unshare",
    "--mount",
    "sh",
    "-ec",
    'mount --bind -o ro /proc/sys /proc/sys; exec "$@"',
    "-",
  ];
  const agent = await start({ wrapper, flags: ["--conntrack-udp-timeout=48s", "--metrics-bind-address="] });
  expect(agent.complaints.map(({ msg }) => msg)).toEqual([expect.stringMatching(/udp_timeout .*read-only/)]);
  expect(await lab.nodeA.dial("127.0.0.1", 10249)).toEqual({ error: "ECONNREFUSED" });
});

it("hides a pod's address with --masquerade-all, on TCP too", async () => {
  await start({ flags: ["--masquerade-all"] });
  const web = await lab.service({ backends: [lab.podOnB] });
  for (const family of families) {
    for (const protocol of protocols) {
      const answer = await lab.client.dial(web.clusterIP(family), web.port, { protocol });
      expect(answer).toMatchObject({ backend: "pod-b", client: expect.any(String) });
      expect(answer).not.toMatchObject({ client: lab.client.address(family) });
    }
  }
});

it("exits after --init-only, and after --cleanup", async () => {
  await (await lab.startAgent(lab.nodeA)).stop();
  await lab.nodeA.run(
    ...fairlead,
    "--init-only",
    "--conntrack-max-per-core=0",
    "--conntrack-udp-timeout=49s",
  );
  expect(await conntrack("udp_timeout")).toBe(49);
  await lab.nodeA.run(...fairlead, "--cleanup", "--bpf-root", lab.nodeA.bpffs);
  expect(await lab.nodeA.run("ls", lab.nodeA.bpffs)).not.toContain("fairlead");
});
