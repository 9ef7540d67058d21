import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";
import { cli } from "../lab/cli.ts";
import { ipv4 } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { holdConnections, loadService, lookUp } from "../lab/load/load.ts";
import { run } from "../lab/process.ts";
import { until } from "../lab/wait.ts";

const store = useApiServer();
const lab = useLab({ store, agents: { flags: ["--max-flows=30", "--nat-port-range=12000-12009"] } });

async function doctorOnMaps() {
  const { stdout } = await cli(lab.nodeA, "doctor", "--cgroup-root", lab.nodeA.cgroup).ended;
  return stdout;
}

it("has nothing to say of a table that is full of finished lookups", async () => {
  const dns = await loadService(lab, "resolver", lab.podOnA, ipv4);
  expect(await lookUp(lab.outside, dns.nodePort, { count: 100 })).toEqual({ answered: 100, lost: 0 });
  expect(await doctorOnMaps()).toContain("Every map has room");
  expect(lab.agent(lab.nodeA).complaints).toEqual([]);
});

it.each([
  {
    backend: "podOnB",
    drop: "no_nat_port",
    reason: "NatPortsExhausted",
    words: /12000-12009.*Widen or drop --nat-port-range/s,
  },
  {
    backend: "podOnA",
    drop: "flow_table_full",
    reason: "FlowTableFull",
    words: /full \(30 flows\).*Raise --max-flows/s,
  },
] as const)(
  "shows $drop in an Event on the Node, in doctor and in an alert",
  async ({ backend, drop, reason, words }) => {
    const { nodePort } = await loadService(lab, "holder", lab[backend], ipv4);
    const series = `fairlead_drops_total{reason="${drop}"}`;
    const sample = async () => (await lab.agent(lab.nodeA).metrics()).get(series);
    const before = await sample();
    await (await holdConnections(lab.outside, nodePort, 31, 500)).close();

    expect(await doctorOnMaps()).toMatch(
      new RegExp(`fatal.*A new connection was refused \\d+ s ago.*${words.source}`, "s"),
    );
    // This is what `kubectl describe node` asks for.
    const selector = `involvedObject.kind=Node,involvedObject.name=node-a,involvedObject.uid=node-a,reason=${reason}`;
    const event = await until(
      "the Event",
      async () =>
        (await store.client.get<{ items: object[] }>(`/api/v1/events?fieldSelector=${selector}`)).items[0],
    );
    expect(event).toMatchObject({ type: "Warning", message: expect.stringMatching(words) });

    const alertsAt = (minutes: number, value: number) => ({
      expr: 'count(ALERTS{alertname="FairleadRefusesFlows", alertstate="firing"}) or vector(0)',
      eval_time: `${minutes}m`,
      exp_samples: [{ value }],
    });
    const test = {
      input_series: [{ series, values: `${before}x4 ${await sample()}x15` }],
      promql_expr_test: [alertsAt(4, 0), alertsAt(7, 1), alertsAt(15, 0)],
    };
    const rules = fileURLToPath(new URL("../../charts/fairlead/files/legacy-alerts.yaml", import.meta.url));
    const file = join(lab.folder, "alerts.json");
    writeFileSync(file, JSON.stringify({ rule_files: [rules], tests: [{ interval: "1m", ...test }] }));
    expect(await run("promtool", ["test", "rules", file])).toContain("SUCCESS");
  },
);
