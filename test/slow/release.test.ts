/** The two promises: what the release stored opens whole, and what it offers keeps working. */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { kept, withKey } from "../kernel/keep/support.ts";
import { commandOf, fairlead, releaseOf } from "../lab/agent.ts";
import { ipv4, protocols } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { startAndKill } from "../lab/kill-at.ts";
import { load } from "../lab/load/load.ts";
import { openUdpFlows } from "../lab/open-flows.ts";
import type { Result, Socket } from "../lab/probe/types.ts";
import { servicePaths } from "../lab/table.ts";
import { offerOf } from "./release/offer.ts";
import { expectToUpgrade, LONG_TIMEOUTS, successor } from "./release/upgrade.ts";

const OPTIONS: readonly string[] = ["--xdp=auto", "--failover", "--fast-path"];

describe.each([
  { version: "0.2.0", cni: "bridge", flags: ["--socket-lb=host"], killed: false, tags: [] },
  {
    version: "0.2.0",
    cni: "routed",
    flags: ["--masquerade-all", "--socket-lb=host"],
    killed: true,
    tags: [],
  },
  { version: "0.2.0", cni: "bridge", flags: OPTIONS, killed: true, tags: ["long"] },
  { version: "0.1.0", cni: "bridge", flags: [], killed: true, tags: [] },
  { version: "0.1.0", cni: "bridge", flags: ["--socket-lb=host"], killed: false, tags: ["long"] },
  {
    version: "0.1.0",
    cni: "routed",
    flags: ["--masquerade-all", "--socket-lb=host"],
    killed: true,
    tags: ["long"],
  },
] as const)("$version on $cni with $flags", ({ version, cni, flags, killed, tags }) => {
  const build = commandOf(releaseOf(version));
  const lab = useLab({ cni, agents: { build, flags: [...LONG_TIMEOUTS, ...flags] } });

  it(
    `keeps every flow in an upgrade${killed ? " whose agent is killed at each step" : ""}`,
    { tags: [...tags] },
    () => expectToUpgrade(lab, { killed, flags: flags.filter((flag) => !OPTIONS.includes(flag)) }),
  );
});

describe.each(["create 1", "delete 1", "delete 2"])(
  "an agent that is killed at %s of a flow's move",
  (at) => {
    const lab = useLab({ agents: { build: commandOf(releaseOf("0.2.0")), flags: ["--socket-lb=host"] } });

    it("only delays that flow", { tags: at === "delete 2" ? ["long"] : [] }, async () => {
      // The CNI masquerades what a pod sends to another node.
      const web = await lab.service({ backends: [lab.nodeB] });
      const socket = await lab.client.open(web.clusterIP(ipv4), web.port);
      const first = await socket.ask();
      await lab.agent(lab.nodeA).stop();
      await startAndKill(lab, at, successor());
      const second = socket.ask({ timeout: 60_000 });
      await lab.startAgent(lab.nodeA, successor());
      expect(await second).toEqual(first);
    });
  },
);

describe("a datagram of the node's that meets its flow half moved", () => {
  const lab = useLab({ agents: { build: commandOf(releaseOf("0.2.0")), flags: LONG_TIMEOUTS } });

  it("keeps its source port", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    const socket = await lab.nodeA.open(web.clusterIP(ipv4), web.port, { protocol: "UDP" });
    const first = await socket.ask();
    await lab.agent(lab.nodeA).stop();
    await startAndKill(lab, "create 1", successor());
    expect(await socket.ask()).toEqual(first);
    await lab.startAgent(lab.nodeA, successor());
    expect(await socket.ask()).toEqual(first);
  });
});

describe("the node's UDP flows that begin while the table is being written", () => {
  const lab = useLab({ agents: { build: commandOf(releaseOf("0.2.0")), flags: LONG_TIMEOUTS } });

  it("keep their backend and source port", async () => {
    const web = await lab.service({ backends: [lab.podOnA, lab.podOnB] });
    const ports = [{ port: 80, targetPort: 9 }];
    const silent = await lab.service({ type: "NodePort", backends: [lab.podOnB], ports, serve: false });
    // The agent takes a while to read these, and so leaves time for new flows.
    await load(lab.router, "flood-udp", lab.nodeA.address(ipv4), silent.nodePort, 10_000);
    await lab.agent(lab.nodeA).stop();
    const flows: { socket: Socket; first: Result }[] = [];
    let upgraded = false;
    const upgrade = lab.startAgent(lab.nodeA, successor()).finally(() => (upgraded = true));
    const expectUnchanged = (some: typeof flows) =>
      Promise.all(some.map(async ({ socket, first }) => expect(await socket.ask()).toEqual(first)));
    while (!upgraded && flows.length < 800) {
      const socket = await lab.nodeA.open(web.clusterIP(ipv4), web.port, { protocol: "UDP" });
      flows.push({ socket, first: await socket.ask() });
      await expectUnchanged(flows.slice(-3));
      await sleep(5);
    }
    await upgrade;
    for (const flow of flows) await expectUnchanged([flow]);
    await web.setBackends([lab.podOnB]);
    for (const { socket } of flows) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  });
});

describe("a flow whose source port conntrack gives to a new one before it moves", () => {
  const ports = "--nat-port-range=20000-21023";
  const lab = useLab({ agents: { build: commandOf(releaseOf("0.2.0")), flags: [ports, ...LONG_TIMEOUTS] } });

  it("keeps that port, and so does the new one", { tags: ["long"] }, async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const fromNode = servicePaths.filter(({ name }) => name === "ClusterIP from the node");
    // So many that a new flow's second port is often a third flow's first. All at once would overrun the server's queue.
    const open = async () => [
      await openUdpFlows(lab, web, fromNode, 80),
      await openUdpFlows(lab, web, fromNode, 80),
      await openUdpFlows(lab, web, fromNode, 80),
    ];
    const old = await open();
    await lab.agent(lab.nodeA).stop();
    await startAndKill(lab, "frontend 1", successor([ports]));
    const fresh = await open();
    await lab.startAgent(lab.nodeA, successor([ports]));
    for (const flows of [...old, ...fresh]) await flows.expectUnchanged();
  });
});

describe.each(["0.1.0", "0.2.0"] as const)(
  "the node's UDP to a backend on its own address, from %s",
  (version) => {
    const ports = "--nat-port-range=20000-21023";
    const lab = useLab({
      agents: { build: commandOf(releaseOf(version)), flags: [ports, ...LONG_TIMEOUTS] },
    });

    it("shares no source port with a flow that begins before it moves", { tags: ["long"] }, async () => {
      const web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.nodeA] });
      const fromNode = servicePaths.filter(({ name }) => name === "externalIP from the node");
      const old = await openUdpFlows(lab, web, fromNode, 80);
      await lab.agent(lab.nodeA).stop();
      await startAndKill(lab, "frontend 1", successor([ports]));
      const fresh = await openUdpFlows(lab, web, fromNode, 80);
      await old.expectUnchanged();
      await lab.startAgent(lab.nodeA, successor([ports]));
      await old.expectUnchanged();
      await fresh.expectUnchanged();
    });
  },
);

describe("a connection on the ports of one that kube-proxy or portmap had translated", () => {
  const lab = useLab({ agents: { build: commandOf(releaseOf("0.2.0")), flags: LONG_TIMEOUTS } });

  it("stays open, though conntrack still remembers the other", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    const [node, client, port] = [lab.nodeA.address(ipv4), lab.outside.address(ipv4), 40123];
    const socket = await lab.outside.open(node, web.nodePort, { bindPort: port });
    const first = await socket.ask();
    await lab.nodeA.sh(`conntrack -I -p tcp -s ${client} -d ${node} --sport ${port} --dport ${web.nodePort} \\
      --dst-nat ${lab.podOnB.address(ipv4)}:8080 --state TIME_WAIT --status SEEN_REPLY,ASSURED --timeout 120`);
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA, successor());
    expect(first).toMatchObject({ backend: "pod-a" });
    expect(await socket.ask()).toEqual(first);
  });
});

describe("a Service that keeps its clients", { tags: ["long"] }, () => {
  const lab = useLab({ agents: false });

  it("has its open flows carried on the entry node, and then on the backend's", async () => {
    const options = { build: commandOf(releaseOf("0.2.0")), ...withKey() };
    await Promise.all(lab.nodes.map((node) => lab.startAgent(node, options)));
    const web = await kept(lab, lab.podOnB);
    const sockets = await Promise.all(
      lab.families.flatMap((family) =>
        protocols.map((protocol) => lab.outside.open(lab.nodeA.address(family), web.nodePort, { protocol })),
      ),
    );
    const ask = () => Promise.all(sockets.map((socket) => socket.ask()));
    const first = await ask();
    expect(first[0]?.client).toBe(lab.outside.address(ipv4));
    for (const node of lab.nodes) {
      await lab.agent(node).stop();
      await lab.startAgent(node, successor(options.flags));
      expect(await ask(), node.name).toEqual(first);
    }
  });
});

/** CHANGELOG.md lists these. */
const GONE = [
  "run --frontend-routes",
  "status.devices[].egress: string",
  ...["loads", "flows"].flatMap((map) => [
    `metric fairlead_map_entries{map="fl_${map}"}`,
    `metric fairlead_map_max_entries{map="fl_${map}"}`,
  ]),
  ...`unhooked_device flow_table_full no_nat_port no_nat_address no_route forwarding_off too_big
    early_fragment answer_rate_limit rewrite_failed flow_evicted queue_full fragmenter_busy no_flow`
    .split(/\s+/)
    .flatMap((reason) => [
      `status.drops.${reason}`,
      `status.drops.${reason}: number`,
      `metric fairlead_drops_total{reason="${reason}"}`,
    ]),
];

describe("the offer", () => {
  const checkout = releaseOf("0.2.0");
  const release = commandOf(checkout);
  const lab = useLab({ agents: { build: release, flags: ["--service-metrics"] } });

  it("has every flag, JSON field, metric and Helm value of the release", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
    const released = await offerOf(lab, web, checkout, release);
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA, successor(["--service-metrics"]));
    const present = await offerOf(lab, web, new URL("../../", import.meta.url), fairlead);

    expect(released).toEqual(
      expect.arrayContaining([
        "explain --from",
        "run --nat-port-range",
        "chart.properties.alerts",
        "explain[].backends[].sees: string",
        "flows[].state: string",
        "monitor.backend: string",
        'metric fairlead_drops_total{reason="too_big"}',
      ]),
    );
    expect(released.filter((name) => !present.includes(name)).sort()).toEqual([...GONE].sort());
  });
});
