/** What the chart's values mean, by what the agent's own parser makes of the pod's arguments and file. */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { afterAll, describe, expect, it } from "vitest";
import { configFrom } from "../../src/config/config.ts";
import { addFlags, flagsOf, fromPflag } from "../../src/config/flags.ts";
import { daemonSets, podsOn, render } from "../lab/chart.ts";

const folder = mkdtempSync(join(tmpdir(), "chart-"));
afterAll(() => rmSync(folder, { recursive: true }));

async function agentConfig(values: object) {
  const rendered = await render(values);
  if ("config" in values) {
    const { data } = rendered.find<{ data: Record<string, string> }>("ConfigMap");
    writeFileSync(join(folder, "config.yaml"), data["config.yaml"] ?? "");
  }
  const args = (rendered.agent.args ?? []).map((word) => word.replace("/etc/fairlead", folder));
  return configFrom(
    flagsOf(addFlags(new Command()).allowExcessArguments().parse(fromPflag(args), { from: "user" })),
  );
}

describe("a named value", () => {
  const named = {
    nodePortAddresses: ["10.1.0.0/16", "fd00::/64"],
    socketLB: "all",
    maxFlows: 2000000,
    logLevel: "info",
    clusterCIDR: "10.244.0.0/16",
    xdp: "auto",
  };
  const extraArgs =
    "--nodeport_addresses 10.2.0.0/16 --socket-lb=host --max-flows 50 -v 5 --cluster-cidr=10.3.0.0/16 --xdp=on --service-metrics".split(
      " ",
    );
  const config = { nodePortAddresses: ["primary"], clusterCIDR: "10.4.0.0/16", logging: { verbosity: 5 } };

  it.each([{}, { extraArgs }, { config }, { extraArgs, config }])("wins over %j", async (others) => {
    expect(await agentConfig({ ...named, ...others })).toMatchObject({
      nodePortAddresses: named.nodePortAddresses,
      podSockets: true,
      maxFlows: 2000000,
      logLevel: "info",
      podDetection: { cidrs: ["10.244.0.0/16"] },
      xdp: "auto",
      serviceMetrics: "extraArgs" in others,
      warnings: [],
    });
  });

  it("leaves the flag alone while it is not set", async () => {
    expect(await agentConfig({ extraArgs })).toMatchObject({
      nodePortAddresses: ["10.2.0.0/16"],
      podSockets: false,
      maxFlows: 50,
      logLevel: "debug",
      xdp: "on",
    });
  });
});

it("passes the pod's own values to both DaemonSets, and keeps their selectors", async () => {
  const digest = `sha256:${"0".repeat(64)}`;
  const tolerations = [{ key: "gpu", operator: "Exists" }];
  const rendered = await render({
    image: { tag: "1", digest },
    tolerations,
    priorityClassName: "mine",
    podAnnotations: { "a/b": "c: d" },
    podLabels: { team: "net", "app.kubernetes.io/component": "other" },
  });
  expect(daemonSets(rendered)).toHaveLength(2);
  for (const { spec } of daemonSets(rendered)) {
    const image = `localhost/fairlead@${digest}`;
    expect(spec?.template).toMatchObject({
      metadata: { annotations: { "a/b": "c: d" }, labels: { team: "net", ...spec?.selector.matchLabels } },
      spec: {
        tolerations,
        priorityClassName: "mine",
        containers: [{ image }, { image }],
        initContainers: [{ image }],
      },
    });
  }
});

it("gives the values that release 0.2.0 lacks their defaults, as --reuse-values needs", async () => {
  const without = await render({ exposeMetrics: null, iptablesLegacy: null });
  expect(without.objects).toEqual((await render()).objects);
});

it("passes the reply path on", async () => {
  const values = { replyPath: "sender" };
  expect(await agentConfig(values)).toMatchObject(values);
});

it.each<[object, string[]]>([
  [{}, ["iptables-legacy"]],
  [{ iptablesLegacy: false }, []],
  [{ iptablesLegacy: false, handBack: true }, ["hand-back"]],
  [{ uninstall: true }, ["prepare"]],
])("gives the lock of legacy iptables to those that write to it, with %j", async (values, names) => {
  const { pod, init } = await render(values);
  const isLock = ({ name }: { name: string }) => name === "xtables-lock";
  const holders = [init, ...pod.containers].filter(({ volumeMounts }) => volumeMounts?.some(isLock));
  expect(holders.map(({ name }) => name)).toEqual(names);
  expect(pod.volumes?.some(isLock)).toBe(names.length > 0);
});

it("turns failover on, and takes every algorithm", async () => {
  expect(await agentConfig({})).toMatchObject({ failover: false, algorithm: "random" });
  for (const algorithm of ["round-robin", "least-connections"])
    expect(await agentConfig({ failover: true, algorithm })).toMatchObject({ failover: true, algorithm });
});

it.each([
  { fastPath: true },
  { xdp: "auto" },
  { fastPath: true, config: { conntrack: { tcpBeLiberal: false, udpTimeout: "9s" } } },
])("makes conntrack liberal for the cache, with %j", async (values) => {
  const { fastPath, sysctls, warnings } = await agentConfig(values);
  expect({ fastPath, warnings }).toEqual({ fastPath: "fastPath" in values, warnings: [] });
  expect(sysctls).toMatchObject({
    "/proc/sys/net/netfilter/nf_conntrack_tcp_be_liberal": "1",
    "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_unacknowledged": "86400",
  });
});

it("mounts the Secret that it makes, or an existing one, where the agent reads its key", async () => {
  const values = { clientAddress: "keep", algorithm: "maglev" };
  expect(await agentConfig(values)).toMatchObject({
    ...values,
    clusterKeyFile: expect.stringMatching(/-key\/keys$/),
  });
  for (const existingSecret of ["", "mine"]) {
    const rendered = await render({ clusterKey: { existingSecret } });
    const made = rendered.objects
      .filter(({ kind }) => kind === "Secret")
      .map(({ metadata }) => metadata.name);
    expect(made).toEqual(existingSecret ? [] : ["fairlead-cluster-key"]);
    for (const { spec } of daemonSets(rendered)) {
      const secret = { secretName: existingSecret || made[0], optional: true };
      expect(spec?.template.spec?.volumes?.find(({ name }) => name === "cluster-key")).toMatchObject({
        secret,
      });
    }
  }
});

it("takes an affinity whose parts are empty", async () => {
  const { pod } = await render({ affinity: { nodeAffinity: null } });
  expect(pod.affinity).toEqual((await render()).pod.affinity);
});

it("leaves the agent's container as it is under takeOver", async () => {
  const [plain, taking] = [await render(), await render({ takeOver: true })];
  expect(taking.pod.containers.map(({ name }) => name)).toEqual(["fairlead", "take-over", "iptables-legacy"]);
  expect(taking.agent).toEqual(plain.agent);
  expect({ ...taking.pod, containers: [], volumes: [] }).toEqual({
    ...plain.pod,
    containers: [],
    volumes: [],
  });
});

describe("a node's pod", () => {
  const affinity = {
    nodeAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: {
        nodeSelectorTerms: ["a", "b"].map((zone) => ({
          matchExpressions: [{ key: "zone", operator: "In", values: [zone] }],
        })),
      },
    },
  };

  it.each([
    [false, "fairlead"],
    [true, "hand-back"],
  ])("is one at most, with handBack: %s", async (handBack, usual) => {
    const rendered = await render({ affinity, handBack });
    const chosen = { "kubernetes.io/os": "linux", zone: "b" };
    expect(podsOn(rendered, chosen)).toEqual([usual]);
    expect(podsOn(rendered, { ...chosen, "fairlead/hand-back": "false" })).toEqual([usual]);
    expect(podsOn(rendered, { ...chosen, zone: "c" })).toEqual([]);
    expect(podsOn(rendered, { zone: "b" })).toEqual([]);
    for (const value of ["true", "force", ""]) {
      expect(podsOn(rendered, { ...chosen, "fairlead/hand-back": value })).toEqual(["hand-back"]);
      expect(podsOn(rendered, { "fairlead/hand-back": value })).toEqual(["hand-back"]);
    }
  });

  it("is an agent on a canary, and on a node that kube-proxy is kept off", async () => {
    const rendered = await render({ nodeSelector: { "fairlead/canary": "true" } });
    const linux = { "kubernetes.io/os": "linux" };
    expect(podsOn(rendered, linux)).toEqual([]);
    expect(podsOn(rendered, { ...linux, "fairlead/canary": "true" })).toEqual(["fairlead"]);
    expect(podsOn(rendered, { ...linux, "fairlead/kube-proxy": "off" })).toEqual(["fairlead"]);
    expect(podsOn(rendered, { "fairlead/kube-proxy": "off" })).toEqual([]);
  });
});
