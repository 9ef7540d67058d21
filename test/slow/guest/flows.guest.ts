/** Runs in the guest that guest.test.ts boots, where four CPUs race, and a kernel may freeze. */
import { describe, expect, it } from "vitest";
import { commandOf, releaseOf } from "../../lab/agent.ts";
import { ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { holdConnections, loadService, lookUp, trickle } from "../../lab/load/load.ts";
import { flowsTo, tablesOf, watchDrops } from "../../lab/maps.ts";
import { until } from "../../lab/wait.ts";
import { expectToUpgrade, LONG_TIMEOUTS } from "../release/upgrade.ts";

describe("a table of 400 flows, on the legacy path", () => {
  const lab = useLab({ cni: "routed", agents: false });
  const flags = [
    "--packet-path=legacy",
    "--max-flows=400",
    "--conntrack-udp-timeout=1s",
    "--nat-port-range=12000-12299",
  ];

  // With a timer in each flow, this freezes Linux 6.1.170.
  it("lives while unanswered flows expire and are evicted on four CPUs", async () => {
    const agent = await lab.startAgent(lab.nodeA, { flags });
    await lab.podOnA.serve(7000, { silent: true });
    const ports = [{ port: 80, targetPort: 7000 }];
    const sink = await lab.service({ type: "NodePort", backends: [lab.podOnA], ports, serve: false });
    const dns = await loadService(lab, "resolver", lab.podOnA, ipv4);
    const target = [lab.nodeA.address(ipv4), sink.nodePort] as const;
    await Promise.all([0, 1, 2, 3].map((cpu) => trickle(lab.outside, target, 4000, 100, cpu)));
    expect(tablesOf(lab.nodeA).flow_table.get(0)?.idsUsed).toBeGreaterThanOrEqual(400);
    expect(await lookUp(lab.outside, dns.nodePort, { count: 100 })).toEqual({ answered: 100, lost: 0 });
    await agent.stop();
  });

  it("loses no lookup on four CPUs, and then empties with no agent", { tags: ["long"] }, async () => {
    await lab.startAgent(lab.nodeA, { flags });
    const [a, b] = [
      await loadService(lab, "resolver", lab.podOnA, ipv4),
      await loadService(lab, "resolver", lab.podOnB, ipv6),
    ];
    const drops = watchDrops(lab.nodeA);
    const results = await Promise.all(
      [a, b, a, b].map(({ nodePort }, cpu) =>
        lookUp(lab.outside, nodePort, { count: 1000, perSecond: 100, cpu }),
      ),
    );
    expect(results).toEqual(results.map(() => ({ answered: 1000, lost: 0 })));
    expect(drops()).toEqual({});
    const { flow_table, flows } = tablesOf(lab.nodeA);
    expect(flow_table.get(0)?.idsUsed).toBeGreaterThanOrEqual(400);
    await lab.agent(lab.nodeA).stop();
    await until("the table to be empty", () => [...flows.entries()].length === 0);
  });

  // Linux 6.1 verifies a loop's callback for one round only, and may then run something else.
  it("finds every NAT port and every place, and refuses only then", { tags: ["long"] }, async () => {
    await lab.startAgent(lab.nodeA, { flags });
    const [far, near] = [
      await loadService(lab, "holder", lab.podOnB, ipv4),
      await loadService(lab, "holder", lab.podOnA, ipv6),
    ];
    const drops = watchDrops(lab.nodeA);
    const first = await holdConnections(lab.outside, far.nodePort, 301, 5000);
    const second = await holdConnections(lab.router, near.nodePort, 101, 5000);
    expect([first.open, second.open]).toEqual([300, 100]);
    expect(Object.keys(drops()).sort()).toEqual(["flow_table_full", "no_nat_port"]);
    await first.close();
    const dns = await loadService(lab, "resolver", lab.podOnA, ipv4);
    expect(await lookUp(lab.outside, dns.nodePort, { count: 600 })).toEqual({ answered: 600, lost: 0 });
    expect(flowsTo(lab.nodeA, near.web.nodePort)).toHaveLength(100);
    await second.close();
  });
});

describe("the release", { tags: ["long"] }, () => {
  const flags = [...LONG_TIMEOUTS, "--socket-lb=host"];
  const lab = useLab({ agents: { build: commandOf(releaseOf("0.2.0")), flags } });

  it("is upgraded with every flow, though the new agent is killed", () =>
    expectToUpgrade(lab, { killed: true, few: true, flags }));
});
