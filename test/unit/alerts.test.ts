import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, it } from "vitest";
import { chart } from "../lab/chart.ts";
import { run } from "../lab/process.ts";

const folder = mkdtempSync(join(tmpdir(), "alerts-"));
afterAll(() => rmSync(folder, { recursive: true }));

/** A sample each minute, for half an hour. */
const [ONE, ZERO, RISING] = ["1x30", "0x30", "0+60x30"];
const agentOn = (node: string, values = ZERO) => ({ [`fairlead_pending_updates{node="${node}"}`]: values });
const podOn = (node: string, pod: string, ready: string) => ({
  [`kube_node_info{node="${node}",os_image="Debian"}`]: ONE,
  [`kube_pod_info{node="${node}",namespace="kube-system",pod="${pod}",host_network="true"}`]: ONE,
  [`kube_pod_status_ready{namespace="kube-system",pod="${pod}",condition="true"}`]: ready,
});
const drops = (node: string, reason: string, values: string) => ({
  [`fairlead_drops_total{node="${node}",reason="${reason}"}`]: values,
});
const synced = (node: string, values: string) => ({
  [`kubeproxy_sync_proxy_rules_last_timestamp_seconds{node="${node}",ip_family="IPv4"}`]: values,
});

// In each row, the alert must fire for the node "bad" and no other.
it.each<[string, Record<string, string>]>([
  [
    "FairleadNodeHasNoAgent",
    {
      ...podOn("bad", "fairlead-a", ZERO),
      ...podOn("moved", "fairlead-b", ONE),
      ...podOn("not-moved", "kube-proxy-c", ONE),
      ...agentOn("deleted", "0x5"),
      'kube_node_info{node="windows",os_image="Windows Server"}': ONE,
    },
  ],
  ["FairleadNodeHasNoAgent", { ...agentOn("bad", "0x5"), ...agentOn("good") }],
  [
    "FairleadSyncIsStale",
    {
      ...agentOn("bad"),
      ...synced("bad", "60x30"),
      ...agentOn("good"),
      ...synced("good", RISING),
      ...synced("not-moved", ONE),
    },
  ],
  [
    "FairleadServiceHasNoBackend",
    { ...drops("bad", "no_backend", RISING), ...drops("good", "no_backend", "5x30") },
  ],
  ["FairleadBadNotes", { ...drops("bad", "bad_note", RISING), ...drops("good", "source_range", RISING) }],
  [
    "FairleadBackendsEjected",
    { 'fairlead_ejected_backends{node="bad"}': ONE, 'fairlead_ejected_backends{node="good"}': "0x25 1x5" },
  ],
])("%s fires for the node in trouble", (alert, series) =>
  expectResult(series, `count by (node) (ALERTS{alertname="${alert}",alertstate="firing"})`, '{node="bad"}'),
);

async function expectResult(series: object, expr: string, labels: string): Promise<void> {
  const test = {
    interval: "1m",
    input_series: Object.entries(series).map(([name, values]) => ({ series: name, values })),
    promql_expr_test: [{ expr, eval_time: "30m", exp_samples: [{ labels, value: 1 }] }],
  };
  const file = join(folder, "test.yaml");
  writeFileSync(file, JSON.stringify({ rule_files: [`${chart}/files/alerts.yaml`], tests: [test] }));
  expect(await run("promtool", ["test", "rules", file])).toContain("SUCCESS");
}

it.each([
  [
    "fail most",
    {
      'fairlead_service_failures_total{service="bad"}': RISING,
      'fairlead_service_failures_total{service="good"}': "5x30",
    },
  ],
  [
    "Slowest",
    Object.fromEntries(
      ["0.001", "1", "+Inf"].flatMap((le) => [
        [
          `fairlead_service_handshake_seconds_bucket{service="bad",le="${le}"}`,
          le === "0.001" ? "0x30" : RISING,
        ],
        [`fairlead_service_handshake_seconds_bucket{service="good",le="${le}"}`, RISING],
        [`fairlead_service_handshake_seconds_bucket{service="idle",le="${le}"}`, "5x30"],
      ]),
    ),
  ],
])("the dashboard's panel '%s' has the bad one first", async (title, series) => {
  const { panels } = JSON.parse(readFileSync(`${chart}/files/dashboard.json`, "utf8"));
  const query = panels.find((panel: { title: string }) => panel.title.includes(title)).targets[0].expr;
  const expr = `count by (service) (topk(1, ${query.replace("$node", ".*")}))`;
  await expectResult(series, expr, '{service="bad"}');
});
