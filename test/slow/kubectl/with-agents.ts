/** Each of these needs a ready agent on every node. */
import { expect } from "vitest";
import type { KubeletNode } from "../../lab/kubelet/node.ts";
import type { Process } from "../../lab/process.ts";
import { until } from "../../lab/wait.ts";
import { type AnyCluster, doctor, leftBehind, namesOf, plugin, pluginJson, statusOf } from "./plugin.ts";

export async function expectStatus(cluster: AnyCluster): Promise<void> {
  const rows = await pluginJson(cluster, "status");
  expect(rows).toMatchObject(
    namesOf(cluster).map((node) => ({ node, state: "ready", ready: true, status: { agentRunning: true } })),
  );
  const text = await plugin(cluster, "status", "--parallel=1").output();
  for (const node of namesOf(cluster))
    expect(text).toMatch(
      new RegExp(`^${node} +ready +\\d+\\.\\d+\\.\\d+ +\\d+[smh] ago +\\d+% fl_\\w+ +\\d+`, "m"),
    );

  const fails = async (...flags: string[]) => (await plugin(cluster, "status", ...flags).ended).stderr;
  expect(await fails("--context=absent")).toMatch(/^fairlead: .*context.*absent/);
  expect(await fails("--kubeconfig", "/absent")).toMatch(/^fairlead: .*\/absent/);
  expect(await fails("--node=\u001b[2J")).toContain('There is no node "\\u001b[2J"');
  expect((await statusOf(cluster, "-n", "default")).rows).toMatchObject(
    rows.map(() => ({ state: "no agent" })),
  );
}

/** Every node must have a pod with a network of its own. `flags` are doctor's. */
export async function expectEveryCheckToRun(cluster: AnyCluster, ...flags: string[]): Promise<void> {
  const { code, checks } = await doctor(cluster, ...flags);
  expect(checks.filter(({ result }) => result === "not checked" || result === "fatal")).toEqual([]);
  expect(code).toBe(0);
  for (const name of ["agent", "maps", "conntrack"])
    expect(checks.filter(({ check }) => check === name)).toMatchObject([
      { result: "ok", nodes: namesOf(cluster) },
    ]);
  expect(await leftBehind(cluster)).toEqual([]);
}

/** Makes and deletes the Service default/explained, with one endpoint on `node`. */
export async function expectExplain(cluster: AnyCluster, node: KubeletNode): Promise<void> {
  const metadata = { name: "explained", labels: { "kubernetes.io/service-name": "explained" } };
  const spec = { ports: [{ port: 80 }], internalTrafficPolicy: "Local" };
  const endpoints = [{ addresses: [node.addresses.IPv4], nodeName: node.name }];
  const slice = { addressType: "IPv4", ports: [{ name: "", port: 8080 }], endpoints };
  const items = [
    { apiVersion: "v1", kind: "Service", metadata, spec },
    { apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice", metadata, ...slice },
  ];
  const list = JSON.stringify({ apiVersion: "v1", kind: "List", items });
  expect(await plugin(cluster, "explain", "default/explained").ended).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/unknown +all \d+ +"default\/explained" is not in the maps/),
  });
  await cluster.spawn("kubectl", "apply", "--filename=-").output(list);
  await expect
    .poll(() => pluginJson(cluster, "explain", "default/explained"), { timeout: 60_000 })
    .toMatchObject(
      namesOf(cluster).map((name) => ({
        node: name,
        answers: [{ verdict: name === node.name ? "served" : "dropped" }],
      })),
    );
  const text = await plugin(cluster, "explain", "default/explained").output();
  expect(text).toMatch(new RegExp(`^ClusterIP \\S+ +pod +served +${node.name}$`, "m"));
  expect(text).toMatch(/^ClusterIP \S+ +pod +dropped .*Local/m);
  await cluster.spawn("kubectl", "delete", "--ignore-not-found", "--filename=-").output(list);
}

export async function expectOneNodeCommands(cluster: AnyCluster, { name }: KubeletNode): Promise<void> {
  const on = `--node=${name}`;
  expect(await pluginJson(cluster, "services", "default/kubernetes", on)).toMatchObject([
    { service: "default/kubernetes" },
  ]);
  expect(await plugin(cluster, "flows", on).output()).toMatch(/^SERVICE +PROTO/);
  expect(await plugin(cluster, "flows", on, "--client=nonsense").ended).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^fairlead: --client: "nonsense" is not an address.*\n$/),
  });
  expect((await pluginJson(cluster, "maps", on)).fl_names).toContainEqual(
    expect.objectContaining({
      formatted: expect.objectContaining({ value: expect.objectContaining({ name: "kubernetes" }) }),
    }),
  );
  expect((await plugin(cluster, "maps", "../nonsense", on).ended).stderr).toMatch(
    /is not a map.* fl_frontends /,
  );

  expect(await plugin(cluster, "maps", "fl_keys", on).ended).toMatchObject({
    stdout: "",
    stderr: expect.stringContaining("is not printed"),
  });
  const unread = plugin(cluster, "maps", "fl_frontends", on);
  unread.child.stdout?.destroy();
  expect(await unread.ended).toMatchObject({ code: 0 });
  expect(await leftBehind(cluster)).toEqual([]);
}

export async function expectMonitors(cluster: AnyCluster, node: KubeletNode): Promise<void> {
  const listening = async (monitor: Process) => {
    await until(
      "a monitor",
      () => monitor.assertRunning("monitor") ?? monitor.stderr.includes("Listening"),
      60_000,
    );
    return monitor;
  };
  const running = async () => {
    const processes = await node.login("ps", "-e", "-ww", "-o", "args");
    return processes.match(/^node .*fairlead monitor/gm)?.length ?? 0;
  };
  const flags = [`--node=${node.name}`, "--service=default/kubernetes", "-o", "json"];
  const [{ namespace, pod }] = await pluginJson(cluster, "status", `--node=${node.name}`);
  const plain = [
    "exec",
    "-i",
    `--namespace=${namespace}`,
    pod,
    "--",
    "fairlead",
    "monitor",
    ...flags.slice(1),
  ];
  const monitors = await Promise.all([
    listening(plugin(cluster, "monitor", ...flags)),
    listening(plugin(cluster, "monitor", ...flags)),
    listening(cluster.spawn("kubectl", ...plain)),
  ]);
  const address = await cluster.kubectl("get", "service/kubernetes", "-o=jsonpath={.spec.clusterIP}");
  await node.dial(address, 443);
  for (const monitor of monitors)
    await expect.poll(() => monitor.stdout, { timeout: 15_000 }).toContain(`"frontend":"${address}:443"`);

  for (const [index, signal] of (["SIGINT", "SIGKILL", "SIGKILL"] as const).entries()) {
    expect(await running()).toBe(3 - index);
    await monitors[index]?.stop(signal);
    await expect.poll(running, { timeout: 15_000, interval: 250 }).toBe(2 - index);
  }
}
