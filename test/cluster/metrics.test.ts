import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { render } from "../lab/chart.ts";
import { ipv4 } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { bulkService } from "../lab/objects/bulk.ts";
import { run } from "../lab/process.ts";
import { until } from "../lab/wait.ts";

const store = useApiServer();
const lab = useLab({ store, agents: false });
const metrics = () => lab.agent(lab.nodeA).metrics();
const sample = (name: string, value: number) =>
  until(`${name} to be ${value}`, async () => (await metrics()).get(name) === value);

it("counts flows and map use, and each Service's connections only on request", async () => {
  await lab.startAgent(lab.nodeA, { flags: ["--service-metrics", "--max-backends=20"] });
  const web = await lab.service({ name: "web", families: [ipv4], backends: [lab.podOnA] });
  for (let i = 0; i < 3; i++) await lab.client.dial(web.clusterIP(ipv4), 80, { protocol: "UDP" });
  await sample(
    'fairlead_service_connections_total{namespace="default",service="web",port="udp-80",protocol="udp",ip_family="IPv4"}',
    3,
  );
  await lab.client.dial(web.clusterIP(ipv4), 80);
  await until("the flows", async () => ((await metrics()).get("fairlead_flows") ?? 0) >= 3);
  await store.apply(...bulkService(0, 30));
  await sample('fairlead_map_entries{map="fl_backends"}', 20);
  await sample('fairlead_map_max_entries{map="fl_backends"}', 20);

  const plain = await lab.startAgent(lab.nodeB);
  expect([...(await plain.metrics()).keys()].filter((name) => name.includes("service_connections"))).toEqual(
    [],
  );
});

it("serves every metric that the chart's rules and dashboard name, and promtool accepts both", async () => {
  const rendered = await render({ alerts: { enabled: true }, dashboard: { enabled: true } });
  type Rules = { groups: { name: string; rules: { expr: string; record?: string }[] }[] };
  const { groups } = rendered.find<{ spec: Rules }>("PrometheusRule").spec;
  const dashboard = JSON.parse(
    rendered.find<{ data: Record<string, string> }>("ConfigMap").data["fairlead.json"] ?? "",
  );
  const queries: string[] = dashboard.panels.map(
    (panel: { targets: [{ expr: string }] }) => panel.targets[0].expr,
  );
  groups.push({ name: "dashboard", rules: queries.map((expr, i) => ({ record: `panel:${i}`, expr })) });
  const file = join(lab.folder, "rules.yaml");
  writeFileSync(file, JSON.stringify({ groups }));
  expect(await run("promtool", ["check", "rules", file])).toContain("SUCCESS: 21 rules found");

  const annotations = { "endpoints.kubernetes.io/last-change-trigger-time": new Date().toISOString() };
  await store.apply(
    ...bulkService(0, 31).map((object) => ({ ...object, metadata: { ...object.metadata, annotations } })),
  );
  await sample('kubeproxy_network_programming_duration_seconds_count{ip_family="IPv4"}', 1);
  const served = [...(await metrics()).keys()];
  const text = JSON.stringify([groups, dashboard]);
  const named = [...new Set(text.match(/\b(fairlead|kubeproxy|process)_\w+/g))];
  expect(named.length).toBeGreaterThan(8);
  const silent = named.filter((name) => !served.some((series) => series.split("{")[0] === name));
  // It has a series for each ejection, and there is none.
  expect(silent).toEqual(["fairlead_ejected_since_seconds"]);
  expect((await lab.nodeA.fetch("http://127.0.0.1:10249/metrics")).body).toContain(`# TYPE ${silent} gauge`);
  const reasons = text
    .match(/(?<=reason=~\\")[\w|]+/g)
    ?.join("|")
    .split("|") ?? ["none found"];
  expect(served).toEqual(
    expect.arrayContaining(reasons.map((reason) => `fairlead_drops_total{reason="${reason}"}`)),
  );
});

it("tells when the API server cannot be watched", async () => {
  await sample('fairlead_api_up{resource="services"}', 1);
  await store.stop();
  await sample('fairlead_api_up{resource="services"}', 0);
  await store.resume();
});
