/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { cli } from "../../lab/cli.ts";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { hooksOf } from "../../lab/hooks.ts";
import type { Host } from "../../lab/host.ts";
import { NO_CACHE } from "../../lab/network/network.ts";
import { until } from "../../lab/wait.ts";
import { addRules, hold, ip, SILENCE, transports } from "../sharing/support.ts";
import { forgetFlows, KEEP, kept, lose, MAGLEV, NOTES, withKey } from "./support.ts";

describe("a feature that no Service uses", () => {
  const lab = useLab({ cni: "routed", agents: withKey(...NO_CACHE) });
  const footprint = async () => ({
    hooks: await hooksOf(lab.nodeB),
    chains: (await lab.nodeB.run("nft", "list", "chains", "inet")).match(/chain \w+/g),
  });

  it("has no hook and no rule, also once it has been used, and its last flow has ended", async () => {
    const before = await footprint();
    expect(before.hooks.filter(({ hook }) => /egress|sock_ops/.test(hook))).toEqual([]);
    const backends = [lab.podOnA, lab.podOnB];
    const annotations = { "fairlead/failover": "true", "fairlead/algorithm": "least-connections" };
    const others = await lab.service({ backends, annotations });
    const web = await kept(lab, lab.podOnB, { annotations: { ...KEEP, ...MAGLEV } });
    const socket = await hold(lab.outside, web.loadBalancerIP(ipv4), 80, { protocol: "UDP" });
    const first = await socket.ask();
    const during = await footprint();
    expect(during.hooks).toHaveLength(before.hooks.length + 2);
    expect(during.chains).toEqual(expect.arrayContaining(["chain failover_sending", "chain moving_nat"]));

    const saved = await lab.nodeB.run("nft", "list", "ruleset");
    await lab.nodeB.nft(`flush ruleset\n${saved}`);
    await lab.agent(lab.nodeB).logged(/"what":"table"/);
    expect((await footprint()).chains).toEqual(during.chains);

    await Promise.all([others.delete(), web.update({ annotations: {} })]);
    expect(await socket.ask()).toEqual(first);
    await forgetFlows(lab.nodeB);
    await expect.poll(footprint, { timeout: 15_000 }).toEqual(before);
  });
});

describe("where a client cannot be kept", () => {
  const lab = useLab({ cni: "routed", agents: withKey() });

  it("a firewall that drops all notes is named", async () => {
    const web = await kept(lab, lab.podOnB);
    await lab.outside.dial(web.loadBalancerIP(ipv4), 80, { protocol: "UDP" });
    await lose(lab, NOTES);
    await until("the Event", async () => {
      const dial = () =>
        lab.outside.dial(web.loadBalancerIP(ipv4), 80, { protocol: "UDP", timeout: SILENCE });
      await Promise.all([dial(), dial()]);
      return lab.agent(lab.nodeB).complaints.some(({ reason }) => reason === "NotesMissing");
    });
  });

  it.each(transports)(
    "a ban on the backend's node stops an open flow, $name",
    async ({ family, protocol }) => {
      const sockets = [];
      for (const backend of [lab.podOnB, lab.nodeB])
        sockets.push(
          await hold(lab.outside, (await kept(lab, backend)).loadBalancerIP(family), 80, { protocol }),
        );
      for (const socket of sockets) expect(await socket.ask()).toHaveProperty("backend");
      const ban = (hook: string) =>
        `chain ${hook} { type filter hook ${hook} priority -10; ${ip(family)} saddr ${lab.outside.address(family)} drop; }`;
      const marks = "chain marks { type filter hook prerouting priority mangle; ct mark set 7; }";
      await addRules(lab.nodeB, "inet ban", [marks, ban("forward"), ban("input")].join("\n"));
      for (const socket of sockets)
        expect(await socket.ask({ timeout: SILENCE })).toEqual({ error: "timeout" });
    },
  );

  it("a flow with a helper is served, and an Event says so", async () => {
    const web = await kept(lab, lab.podOnB);
    await addRules(
      lab.nodeA,
      "inet helpers",
      `ct helper ftp { type "ftp" protocol tcp; }
      chain prerouting { type filter hook prerouting priority mangle; tcp dport 80 ct helper set "ftp"; }`,
    );
    expect((await lab.outside.dial(web.loadBalancerIP(ipv4), 80)).client).toBe(lab.nodeA.address(ipv4));
    await lab.agent(lab.nodeA).logged(/ClientAddressNotKept.*conntrack helper/);
  });
});

describe("a backend's node that reads no notes for a while", () => {
  const options = withKey("--nat-port-range=12000-12001");
  const lab = useLab({ cni: "routed", agents: options });

  it("keeps the connections that began meanwhile, though they could move", async () => {
    await lab.agent(lab.nodeB).stop();
    const web = await kept(lab, lab.podOnB, { annotations: { ...KEEP, ...MAGLEV } });
    const socket = await hold(lab.outside, web.loadBalancerIP(ipv4), 80, {});
    const first = await socket.ask();
    await lab.startAgent(lab.nodeB);
    expect(await socket.ask({ timeout: 3000 })).toEqual(first);
  });

  it("shows no UDP client as an earlier one after cleanup", async () => {
    const web = await kept(lab, lab.podOnB);
    const dial = async (from: Host) =>
      (await from.dial(web.loadBalancerIP(ipv4), 80, { protocol: "UDP" })).client;
    for (let i = 0; i < 2; i++) expect(await dial(lab.outside)).toBe(lab.outside.address(ipv4));
    await lab.agent(lab.nodeB).stop();
    await cli(lab.nodeB, "cleanup").output();
    await forgetFlows(lab.nodeA);
    expect(await dial(lab.router)).toBe(lab.nodeA.address(ipv4));
  });
});
