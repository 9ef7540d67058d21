import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { parse } from "yaml";
import { agentRole } from "../lab/api/credentials.ts";
import { chart, render } from "../lab/chart.ts";
import { run } from "../lab/process.ts";

const read = (path: string) => readFileSync(`${chart}/${path}`, "utf8");

describe("the chart", () => {
  it("passes helm lint, and has the package's version", async () => {
    expect(await run("helm", ["lint", "--strict", chart, "--set=apiServer.host=a"])).toContain(
      "0 chart(s) failed",
    );
    const { version } = JSON.parse(read("../../package.json"));
    expect(parse(read("Chart.yaml"))).toMatchObject({ version, appVersion: version });
  });

  it("takes a number as the image's tag", async () => {
    expect((await render({ image: { tag: 20261225 } })).agent.image).toBe("localhost/fairlead:20261225");
  });

  it("passes the settings for replies and sockets on as flags, if they are set", async () => {
    const flags = async (values: object) =>
      (await render(values)).agent.args?.filter((flag: string) => /^--(client|reply|socket)/.test(flag));
    expect(await flags({})).toEqual([]);
    expect(await flags({ clientAddress: "hide", replyPath: "route", socketLB: "host" })).toEqual([
      "--client-address=hide",
      "--reply-path=route",
      "--socket-lb=host",
    ]);
    await expect(render({ replyPath: "router" })).rejects.toThrow(/replyPath/);
  });

  it("grants what the lab's agents run under, and no more", async () => {
    expect((await render()).find("ClusterRole").rules).toEqual(agentRole.rules);
  });

  it("runs one unprivileged agent at a time on every node", async () => {
    const rendered = await render();
    expect(rendered.find("DaemonSet")).toMatchObject({
      spec: { updateStrategy: { type: "RollingUpdate", rollingUpdate: { maxSurge: 0 } } },
    });
    expect(rendered.pod).toMatchObject({
      hostNetwork: true,
      priorityClassName: "system-node-critical",
      tolerations: [{ operator: "Exists" }],
    });
    expect(rendered.agent.securityContext).not.toHaveProperty("privileged");
    expect(rendered.agent.securityContext).toMatchObject({
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ["ALL"], add: ["BPF", "NET_ADMIN", "PERFMON"] },
    });
  });

  it.each<[object, RegExp]>([
    [{ apiServer: {} }, /Set apiServer.host and apiServer.port/],
    [{ apiServer: { host: "https://api.example" } }, /apiServer.host/],
    [{ apiServer: { host: "10.0.0.1:6443" } }, /apiServer.host/],
    [{ apiServer: { host: "a", port: 70000 } }, /apiServer.port/],
    [{ clusterCidr: "10.0.0.0/8" }, /clusterCidr.* not allowed/],
    [{ image: { name: "x" } }, /name.* not allowed/],
    [{ podMonitor: { enable: true } }, /enable.* not allowed/],
    [{ clusterCIDR: "10.0.0.0" }, /clusterCIDR/],
    [{ clusterCIDR: "10.244.0.0/61" }, /clusterCIDR has "10.244.0.0\/61", which is not a CIDR/],
    [{ clusterCIDR: "10.244.0.256/24" }, /not a CIDR/],
    [{ clusterCIDR: "fd00::1::/64" }, /not a CIDR/],
    [{ clusterCIDR: "10.1.0.0/16,10.2.0.0/16" }, /two CIDRs of one family/],
    [{ extraArgs: ["--algorithm=nope"] }, /no value of --algorithm/],
    [{ extraArgs: ["--max-flows", "few"] }, /no value of --max-flows/],
    [{ config: { mode: "userspace" } }, /config.mode has "userspace"/],
    [{ kubeProxyMetricsAddress: "127.0.0.1:99999" }, /past 65535/],
    [{ image: { tag: "0.2.0" } }, /lacks the flags/],
    [{ probePort: null }, /--reset-then-reuse-values/],
    [{ config: { clusterCIDR: "fd00::/129" } }, /config.clusterCIDR has/],
    [{ config: { nodePortAddresses: ["first"] } }, /config.nodePortAddresses has "first"/],
    [{ extraArgs: ["--cluster-cidr", "10.244.0.0/61"] }, /extraArgs has "10.244.0.0\/61"/],
    [{ extraArgs: ["--external-ip-cidrs=10.0.0.0/33"] }, /not a CIDR/],
    [{ extraArgs: ["--masquerade-al"] }, /not a flag of the agent/],
    [{ extraArgs: ["masquerade-all"] }, /belongs to no flag/],
    [{ image: { tag: "v1 " } }, /tag/],
    [{ image: { tag: "0.1.0" } }, /lacks the flags/],
    [{ image: { repository: "registry.example/fairlead:0.3.0" } }, /repository/],
    [{ uninstall: "false" }, /uninstall/],
    [{ maxUnavailable: 0 }, /maxUnavailable/],
    [{ extraArgs: ["--healthz-bind-address=:1"] }, /Set healthzPort instead/],
    [{ extraArgs: ["--metrics-bind-address=:1"] }, /Set metricsPort/],
    [{ extraArgs: ["--probe_bind_address=:1"] }, /Set probePort instead/],
    [{ probePort: 10256 }, /probePort is 10256.*Choose another/],
    [{ takeOver: true, handBack: true }, /takeOver and handBack are both set/],
    [{ nodePortAddresses: "primary" }, /nodePortAddresses/],
    [{ nodePortAddresses: ["10.0.0.0"] }, /nodePortAddresses/],
    [{ image: { digest: "abc" } }, /digest/],
    [{ logLevel: "verbose" }, /logLevel/],
    [{ extraArgs: ["--config=/a"] }, /under the value config/],
    [{ extraArgs: ["--bpf-root", "/a"] }, /Leave the flag out/],
  ])("refuses %j", async (values, message) => {
    // The error ends with the input, which must not be what matches.
    const error = await render(values).then(String, ({ message }) => message.replace(/.*$/, ""));
    expect(error).toMatch(message);
  });

  it.each([
    [{ host: "api.example" }, "https://api.example:6443"],
    [{ host: "fd00::1", port: 443 }, "https://[fd00::1]:443"],
  ])("dials %j at %s", async (apiServer, url) => {
    expect((await render({ apiServer })).agent.args).toContain(`--master=${url}`);
  });

  it("rolls the pods when the config changes, and only then", async () => {
    const config = { nodePortAddresses: ["primary"] };
    const changes = [
      { config },
      { config: { nodePortAddresses: ["10.0.0.0/8"] } },
      { config, clusterCIDR: "10.244.0.0/16" },
      { config: null },
      { clusterCIDR: "10.244.0.0/16" },
      { extraArgs: ["--masquerade-all"] },
    ];
    const templates = await Promise.all(
      [...changes, { config, maxUnavailable: 3 }].map(async (each) =>
        JSON.stringify((await render(each)).template),
      ),
    );
    expect(templates.pop()).toBe(templates[0]);
    expect(new Set(templates).size).toBe(changes.length);
  });

  it.each(["10.244.0.0/16,fd00:10:244::/56", "2001:DB8:0:0:0:0:0:0/48", "::/0", "0.0.0.0/0"])(
    "takes %s as a CIDR",
    async (clusterCIDR) => {
      expect((await render({ clusterCIDR })).agent.args).toContain(`--cluster-cidr=${clusterCIDR}`);
    },
  );

  it("renders the same for the same values, with no key and no test pod", async () => {
    const { objects } = await render();
    expect((await render()).objects).toEqual(objects);
    expect(objects.find(({ kind }) => kind === "Secret")).not.toHaveProperty("data");
    expect(objects.map(({ metadata }) => metadata.name)).not.toContain("fairlead-test");
  });

  it("is a subchart with a condition and global values", async () => {
    const parent = mkdtempSync(join(tmpdir(), "parent-"));
    onTestFinished(() => rmSync(parent, { recursive: true }));
    cpSync(chart, join(parent, "charts/fairlead"), { recursive: true });
    const dependencies = [{ name: "fairlead", version: "*", condition: "fairlead.enabled" }];
    writeFileSync(
      join(parent, "Chart.yaml"),
      JSON.stringify({ apiVersion: "v2", name: "parent", version: "1.0.0", dependencies }),
    );
    const withIt = (enabled: boolean) =>
      run("helm", [
        "template",
        parent,
        `--set=global.a=b,fairlead.apiServer.host=a,fairlead.enabled=${enabled}`,
      ]);
    expect(await withIt(true)).toContain("kind: DaemonSet");
    expect(await withIt(false)).not.toContain("kind: DaemonSet");
  });

  it("exposes the metrics to a Prometheus with no Operator", async () => {
    const { agent, template, objects } = await render({ exposeMetrics: true });
    expect(agent.args).toContain("--metrics-bind-address=0.0.0.0:10249");
    expect(agent.ports).toEqual([{ name: "metrics", containerPort: 10249 }]);
    expect(template.metadata?.annotations).toMatchObject({
      "prometheus.io/scrape": "true",
      "prometheus.io/port": "10249",
    });
    expect(objects.filter(({ apiVersion }) => apiVersion.includes("coreos"))).toEqual([]);
  });

  it("opens the metrics port only for a PodMonitor, which finds it", async () => {
    const plain = await render();
    expect(() => plain.find("PodMonitor")).toThrow();
    expect(plain.agent.args).toContain("--metrics-bind-address=127.0.0.1:10249");

    const monitored = await render({
      metricsPort: 9249,
      podMonitor: { enabled: true, labels: { team: "a: b" } },
    });
    expect(monitored.agent.args).toContain("--metrics-bind-address=0.0.0.0:9249");
    expect(monitored.agent.ports).toEqual([{ name: "metrics", containerPort: 9249 }]);
    expect(monitored.find("PodMonitor")).toMatchObject({
      metadata: { labels: { team: "a: b" } },
      spec: {
        selector: { matchLabels: monitored.template.metadata?.labels },
        podMetricsEndpoints: [{ port: "metrics" }],
      },
    });
  });
});
