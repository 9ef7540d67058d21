/** @module-tag ci */
/** The nftables table, beside whatever else reads and writes the node's rules. */
import { beforeAll, describe, expect, it } from "vitest";
import { cli } from "../../lab/cli.ts";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { hooksOf } from "../../lab/hooks.ts";
import { tablesOf } from "../../lab/maps.ts";
import { withFastPath } from "../../lab/network/network.ts";
import type { Service } from "../../lab/objects/service.ts";
import { servicePaths } from "../../lab/table.ts";
import { until } from "../../lab/wait.ts";
import { answers, clusterIP, onNode } from "../semantics/support.ts";
import { addRules, hold, ip, transports } from "../sharing/support.ts";

const lab = useLab({ agents: { flags: ["--iptables-sync-period=1s"] } });
const nft = (command: string) => lab.nodeA.run("nft", ...command.split(" "));
const repairs = async () =>
  (await lab.agent(lab.nodeA).metrics()).get('fairlead_repairs_total{what="table"}') ?? 0;
let web: Service;

beforeAll(async () => {
  web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] });
});

async function expectServed(service: Service, backend: string) {
  for (const path of servicePaths)
    expect(await answers(path.from(lab), (family) => path.to(lab, service, family)), path.name).toBe(backend);
}

/** Runs the damage, and waits for the repair. */
async function damage(...steps: (() => Promise<unknown>)[]) {
  const before = await repairs();
  for (const step of steps) await step();
  await until("the repair", async () => (await repairs()) > before);
}

it("is all that a node with one uplink gets beside its ingress hooks", async () => {
  expect((await nft("list tables")).trim().split("\n").sort()).toEqual([
    "table inet cni",
    "table inet fairlead",
  ]);
  expect((await hooksOf(lab.nodeA)).filter(({ hook }) => hook.includes("egress"))).toHaveLength(
    withFastPath ? 5 : 0,
  );
  const rules = await lab.nodeA.sh("ip -4 rule; ip -6 rule");
  expect(rules.match(/^\d+/gm)).toEqual(["0", "32766", "32767", "0", "32766"]);
  expect(await lab.nodeA.sh("cat /proc/sys/net/ipv4/conf/*/route_localnet | sort -u")).toBe("0\n");
});

it("has the same rules whatever the Services are, and stays as it is over a restart", async () => {
  const rules = () => nft("--terse --handle list table inet fairlead");
  const before = await rules();
  const annotations = { "fairlead/port-ranges": "100-200/udp", "fairlead/source-ranges": "10.0.0.0/8" };
  const other = await lab.service({
    type: "LoadBalancer",
    sessionAffinity: "ClientIP",
    annotations,
    backends: [lab.podOnA],
  });
  await lab.agent(lab.nodeA).stop();
  await lab.startAgent(lab.nodeA);
  expect(await rules()).toBe(before);
  expect(await repairs()).toBe(0);
  await other.delete();
});

it("keeps its sets, and so the node's UDP flows, when a restart changes its rules", async () => {
  const both = await lab.service({ backends: [lab.podOnA] });
  const sockets = await Promise.all(
    families.flatMap((family) =>
      Array.from({ length: 8 }, () => hold(lab.nodeA, both.clusterIP(family), 80, { protocol: "UDP" })),
    ),
  );
  const ask = () => Promise.all(sockets.map((socket) => socket.ask()));
  const before = await ask();
  await both.setBackends([lab.podOnA, lab.podOnB]);
  const rules = () => nft("--terse list table inet fairlead");
  const usual = await rules();
  for (const flags of [["--iptables-masquerade-bit=3", "--service-metrics"], []]) {
    await lab.agent(lab.nodeA).stop();
    // Or else the next agent would first take over the counting, with its chains and sets.
    tablesOf(lab.nodeA).traffic_on.set(0, false);
    await lab.startAgent(lab.nodeA, { flags: [...flags, "--iptables-sync-period=1s"] });
    expect(await ask()).toEqual(before);
    if (flags.length > 0) expect(await rules()).not.toBe(usual);
  }
  expect(await rules()).toBe(usual);
  await both.delete();
});

describe("is put back", () => {
  it("after a flush of the ruleset, and connections that were idle go on", async () => {
    const cni = await nft("list table inet cni");
    const sockets = await Promise.all(
      servicePaths.flatMap((path) =>
        transports.map(({ family, protocol }) =>
          hold(path.from(lab), ...path.to(lab, web, family), { protocol }),
        ),
      ),
    );
    const ask = () => Promise.all(sockets.map((socket) => socket.ask()));
    const before = await ask();
    expect(before.filter(({ error }) => error)).toEqual([]);
    await damage(
      () => nft("flush ruleset"),
      () => lab.nodeA.nft(cni),
    );
    expect(await ask()).toEqual(before);
    await expectServed(web, "pod-b");
  });

  it.each([
    "flush chain inet fairlead translate",
    "flush map inet fairlead backends4",
    "add element inet fairlead listeners4 { 10.96.1.1 . udp . 80 }",
    "add table inet fairlead { flags dormant ; }",
  ])("after nft %s", async (command) => {
    await damage(() => nft(command));
    expect(await answers(lab.nodeA, clusterIP(web))).toBe("pod-b");
    expect(await nft("list set inet fairlead listeners4")).not.toContain("10.96.1.1");
  });
});

describe("a tag", () => {
  /** What names pod-b as the UDP backend of the Service, in each family. */
  async function tags() {
    const maps = await nft("list table inet fairlead");
    const zoned = /map zones \{[^}]*\}/.exec(maps)?.[0] ?? "";
    return families.map((family) => {
      const ids = maps.matchAll(new RegExp(`(\\w+):(\\w+) : ${lab.podOnB.address(family)} \\. 8080`, "g"));
      const [, major = "", minor = ""] =
        [...ids].find(([, high, low]) => zoned.includes(`${high}:${low} :`)) ?? [];
      expect(minor).not.toBe("");
      return { family, priority: `${(0xfb80 | Number.parseInt(major, 16)).toString(16)}:${minor}` };
    });
  }

  it("is not taken from a socket of the node, a pod or a neighbour", async () => {
    await lab.nodeA.serve(4444);
    const forge = (await tags()).map(
      ({ family, priority }) =>
        `${ip(family)} daddr ${lab.nodeA.address(family)} meta priority set "${priority}";`,
    );
    for (const host of [lab.nodeA, lab.client, lab.nodeB]) {
      await addRules(
        host,
        "inet forge",
        `chain out { type filter hook output priority -500; ${forge.join(" ")} }`,
      );
      expect(await answers(host, onNode(lab.nodeA, 4444)), host.name).toBe("node-a");
    }
  });

  it("would have been taken from the device's hook, and never reaches a qdisc", async () => {
    const forge = (await tags()).map(
      ({ family, priority }) =>
        `${ip(family)} daddr ${lab.nodeA.address(family)} th dport 4445 meta priority set "${priority}";`,
    );
    await addRules(
      lab.nodeA,
      "inet tagging",
      `chain in { type filter hook prerouting priority -500; ${forge.join(" ")} }
       chain out { type filter hook postrouting priority 200; meta priority & "ff00:0" == "fb00:0" counter; }`,
    );
    expect(await answers(lab.outside, onNode(lab.nodeA, 4445))).toBe("pod-b");
    await expectServed(web, "pod-b");
    expect(await nft("list chain inet tagging out")).toContain("counter packets 0 ");
  });
});

it("does no harm when it is saved with the ruleset and restored, and goes with cleanup", async () => {
  const annotations = { "fairlead/port-ranges": "100-200/udp", "fairlead/source-ranges": "0.0.0.0/0, ::/0" };
  const moved = await lab.service({
    type: "LoadBalancer",
    externalIPs: true,
    annotations,
    backends: [lab.podOnB],
  });
  await expectServed(moved, "pod-b");
  const saved = `flush ruleset\n${await nft("list ruleset")}`;
  await moved.setBackends([lab.podOnA]);
  await damage(() => lab.nodeA.nft(saved));
  await expectServed(moved, "pod-a");

  // As at a boot, there are no maps, and the table is there before the agent.
  await lab.agent(lab.nodeA).stop();
  await cli(lab.nodeA, "cleanup").output();
  expect(await nft("list tables")).toBe("table inet cni\n");
  await lab.nodeA.nft(saved);
  await lab.startAgent(lab.nodeA);
  await expectServed(moved, "pod-a");
});

it("marks what it masquerades with --iptables-masquerade-bit, and clears the mark", async () => {
  await lab.agent(lab.nodeA).stop();
  await lab.startAgent(lab.nodeA, { flags: ["--iptables-masquerade-bit=3"] });
  await addRules(
    lab.nodeA,
    "inet marks",
    `chain before { type filter hook forward priority 10; ct state new meta l4proto { tcp, udp } meta mark != 8 drop; }
     chain after { type filter hook postrouting priority 200; meta mark != 0 drop; }`,
  );
  expect(await answers(lab.outside, onNode(lab.nodeA, web.nodePort))).toBe("pod-b");
});
