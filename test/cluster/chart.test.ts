/** @module-tag ci */
/** Real Helm against the real API server. */
import { readFileSync } from "node:fs";
import { afterAll, afterEach, describe, expect, it, onTestFinished } from "vitest";
import { parse, stringify } from "yaml";
import { apiServerAddress } from "../lab/addresses.ts";
import { API_PORT } from "../lab/api/credentials.ts";
import { chart, podsOn, Rendered } from "../lab/chart.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { SECRET, useHelm } from "../lab/helm.ts";

const store = useApiServer(["--allow-privileged"]);
const lab = useLab({ store, agents: false });
const { helm, install, uninstall, storedSecret } = useHelm(store, lab);

const kubeProxyMap = (name: string, data: Record<string, object> = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, namespace: "kube-system" },
  data: Object.fromEntries(Object.entries(data).map(([key, file]) => [key, stringify(file)])),
});

describe("kube-proxy's settings", () => {
  const theirs = {
    nodePortAddresses: ["10.1.0.0/16"],
    clusterCIDR: "10.244.0.0/16",
    iptables: { masqueradeAll: true },
  };
  const flagsOf = ({ agent }: Rendered) =>
    agent.args?.filter((flag) => /^--(nodeport|cluster-cidr|masq)/.test(flag));
  async function installBeside(name: string, config: object, values: object = {}): Promise<Rendered> {
    await uninstall();
    await store.apply(kubeProxyMap(name, { config: { kind: "KubeProxyConfiguration", ...config } }));
    return install(values).finally(() => store.delete(kubeProxyMap(name)));
  }
  afterAll(uninstall);

  it("are taken at the install, and outlast kube-proxy's ConfigMap", async () => {
    const flags = [
      "--cluster-cidr=10.244.0.0/16",
      "--masquerade-all=true",
      "--nodeport-addresses=10.1.0.0/16",
    ];
    expect(flagsOf(await installBeside("kube-proxy", theirs))).toEqual(flags);
    expect(flagsOf(await install({ logLevel: "debug" }))).toEqual(flags);
    const { objects } = await install({ config: { nodePortAddresses: null, clusterCIDR: "" } });
    const file = objects.find(({ kind, metadata }) => kind === "ConfigMap" && metadata.name === "fairlead");
    expect(
      parse((file as unknown as ReturnType<typeof kubeProxyMap>).data["config.yaml"] ?? ""),
    ).toMatchObject(theirs);
  });

  it("are taken by an upgrade that makes the DaemonSet, as when a subchart is enabled", async () => {
    expect(flagsOf(await installBeside("kube-proxy", {}))).toEqual([]);
    await store.delete({
      apiVersion: "apps/v1",
      kind: "DaemonSet",
      metadata: { name: "fairlead", namespace: "kube-system" },
    });
    await store.apply(kubeProxyMap("kube-proxy", { config: { kind: "KubeProxyConfiguration", ...theirs } }));
    const rendered = await install({}).finally(() => store.delete(kubeProxyMap("kube-proxy")));
    expect(flagsOf(rendered)).toContain("--nodeport-addresses=10.1.0.0/16");
  });

  it("give way to a value", async () => {
    const values = { nodePortAddresses: ["all"], extraArgs: ["--masquerade-all=false", "--cluster-cidr="] };
    expect(flagsOf(await installBeside("kube-proxy", theirs, values))).toEqual([
      ...values.extraArgs,
      "--nodeport-addresses=all",
    ]);
  });

  it("include nftables mode's own default, and are found under EKS's name", async () => {
    const config = { mode: "nftables", iptables: { masqueradeAll: true } };
    expect(flagsOf(await installBeside("kube-proxy-config", config))).toEqual([
      "--nodeport-addresses=primary,localhost",
    ]);
  });
});

it("reaches every node with each documented sequence after a canary, twice in a row", async () => {
  const change = async (...flags: string[]) => {
    const { manifest } = JSON.parse(
      await helm(["upgrade", "--install", "fairlead", chart, "-o=json", ...flags]),
    );
    return podsOn(new Rendered(manifest), { "kubernetes.io/os": "linux" });
  };
  await uninstall();
  for (let round = 0; round < 2; round++) {
    expect(
      await change("--set=takeOver=true", "--set-string=nodeSelector.fairlead/canary=true", "--reuse-values"),
    ).toEqual([]);
    expect(await change("--reset-then-reuse-values", "--set=nodeSelector.fairlead/canary=null")).toEqual([
      "fairlead",
    ]);
    expect(await change("--reuse-values", "--set=logLevel=debug")).toEqual(["fairlead"]);
    expect(await change("--reuse-values", "--set=takeOver=false,handBack=true")).toEqual(["hand-back"]);
    expect(await change("--reuse-values", "--set=handBack=false,takeOver=true")).toEqual(["fairlead"]);
    expect(await change("--reuse-values", "--set=uninstall=true")).toEqual(["fairlead"]);
    await uninstall();
  }
}, 120_000);

describe("the API server's address", () => {
  const own = `https://${apiServerAddress}:${API_PORT}`;
  const clusterInfo = (server: string) => ({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name: "cluster-info", namespace: "kube-public" },
    data: { kubeconfig: `clusters:\n- name: ""\n  cluster:\n    server: ${server}\n` },
  });
  afterEach(() => store.delete(clusterInfo("")));

  it.each<[string, string | undefined, object, string]>([
    ["the kubernetes Service's endpoint", undefined, {}, own],
    ["kubeadm's control plane endpoint", "https://[fd00::1]:8443", {}, "https://[fd00::1]:8443"],
    ["the same, with no port", "https://lb.example", {}, "https://lb.example:443"],
    ["never a loopback address", "https://127.0.0.1:6443", {}, own],
    ["what the values say", "https://lb.example", { host: "mine.example" }, "https://mine.example:6443"],
  ])("is %s", async (_, published, apiServer, url) => {
    if (published) await store.apply(clusterInfo(published));
    expect((await install({ apiServer })).agent.args).toContain(`--master=${url}`);
  });

  it("is the name in kube-proxy's kubeconfig, as on EKS", async () => {
    const kubeconfig = { kind: "Config", clusters: [{ cluster: { server: "https://a.eks.example" } }] };
    await store.apply(kubeProxyMap("kube-proxy", { kubeconfig }));
    onTestFinished(() => store.delete(kubeProxyMap("kube-proxy")));
    expect((await install()).agent.args).toContain("--master=https://a.eks.example:443");
  });
});

it("keeps a key that Helm has stored, as release 0.2.0 does, also after a rotation by hand", async () => {
  await uninstall();
  await install();
  const { apiVersion, kind, metadata } = await storedSecret();
  const first = {
    apiVersion,
    kind,
    metadata: { ...metadata, managedFields: undefined },
    data: { keys: btoa("k".repeat(43)) },
  };
  await store.client.request("PATCH", `${SECRET}?fieldManager=helm`, first, "application/apply-patch+yaml");
  await install({ logLevel: "debug" });
  expect((await storedSecret()).data).toEqual(first.data);

  const data = { keys: btoa(`${atob(first.data.keys)}\n${"n".repeat(32)}`) };
  await store.client.replace({ ...(await storedSecret()), data });
  await install();
  expect((await storedSecret()).data).toEqual(data);
  await uninstall();
});

it("names in its notes each flag that config or a named value overrides", async () => {
  const extraArgs = [
    "--nodeport_addresses",
    "10.0.0.0/8",
    "--masquerade-all",
    "--max-flows=50",
    "--service-metrics",
  ];
  const notes = async (values: object) => {
    await install({ extraArgs, ...values });
    return (await helm(["get", "notes", "fairlead"])).match(/--[a-z-]+(?= in extraArgs)/g);
  };
  expect(await notes({})).toBeNull();
  expect(await notes({ config: { mode: "iptables" } })).toEqual(["--nodeport-addresses", "--masquerade-all"]);
  expect(await notes({ maxFlows: 60 })).toEqual(["--max-flows"]);
});

it.each([{ takeOver: true }, { handBack: true }, { handBack: true, nodeSelector: null }])(
  "is taken by the API server with %j",
  async (values) => expect((await install(values)).objects.length).toBeGreaterThan(4),
);

it("installs the PodMonitor, the alerts and the dashboard by the manual's command", async () => {
  const definition = (kind: string) => ({
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${kind.toLowerCase()}s.monitoring.coreos.com` },
    spec: {
      group: "monitoring.coreos.com",
      scope: "Namespaced",
      names: { kind, plural: `${kind.toLowerCase()}s` },
      versions: [
        {
          name: "v1",
          served: true,
          storage: true,
          schema: { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } },
        },
      ],
    },
  });
  for (const kind of ["PodMonitor", "PrometheusRule"])
    await store.client.request(
      "POST",
      "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
      definition(kind),
    );
  await install();
  const [, line = ""] =
    /^helm (.*podMonitor.*)$/m.exec(
      readFileSync(new URL("../../docs/operations.md", import.meta.url), "utf8"),
    ) ?? [];
  await helm(line.replace("charts/fairlead", chart).split(" "));
  const { objects } = new Rendered(await helm(["get", "manifest", "fairlead"]));
  expect(objects.map(({ kind, metadata }) => `${kind} ${metadata.name}`)).toEqual(
    expect.arrayContaining([
      "PodMonitor fairlead",
      "PrometheusRule fairlead",
      "ConfigMap fairlead-dashboard",
    ]),
  );
});
