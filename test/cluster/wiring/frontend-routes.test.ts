import { describe, expect, it, onTestFinished } from "vitest";
import { MAX_PORT_TABLES, PLACEHOLDER } from "../../../src/plan/frontend-routes.ts";
import { followed, SILENCE, transports } from "../../kernel/sharing/support.ts";
import { onLan } from "../../lab/addresses.ts";
import { cli } from "../../lab/cli.ts";
import { families, ipv4, type Pair } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { addAddresses } from "../../lab/network/links.ts";
import { until } from "../../lab/wait.ts";

let nextPort = 700;

describe("the routes to frontends", () => {
  const lab = useLab({ agents: { flags: ["--iptables-sync-period=500ms"] } });
  const ours = async () =>
    (await lab.nodeA.sh("for v in -4 -6; do ip $v rule; ip $v route show table all; done"))
      .split("\n")
      .filter((line) => /^400\d:|table 40\d{7}/.test(line))
      .sort();

  it.each(transports)(
    "let a packet for a port beside a port range take its real route, $name",
    async ({ family, protocol }) => {
      const annotations = { "fairlead/port-ranges": `1-9/${protocol}` };
      const web = await lab.service({ externalIPs: true, annotations, backends: [lab.podOnA] });
      onTestFinished(() => web.delete());
      const [address, port] = [web.externalIP(family), nextPort++];
      await expect
        .poll(() =>
          lab.nodeA.run("ip", "route", "get", address, "ipproto", protocol.toLowerCase(), "dport", `${port}`),
        )
        .toContain(PLACEHOLDER[family.name]);
      const server = await lab.nodeA.serve(port, { address: family.unspecified });
      // The router sends it back, with a lower TTL.
      const fresh = family === ipv4 ? "ip[8] = 64" : "ip6[7] = 64";
      const capture = await lab.router.capture(`dst host ${address} and port ${port} and ${fresh}`, "lan");
      await lab.nodeA.dial(address, port, { protocol, timeout: SILENCE });
      expect(await server.received()).toEqual([]);
      expect(await capture.stop()).toHaveLength(1);
    },
  );

  it("outlast the loss of all neighbours, with no agent", async () => {
    const web = await lab.service({ backends: [lab.podOnA] });
    await lab.agent(lab.nodeA).stop();
    onTestFinished(async () => void (await lab.startAgent(lab.nodeA)));
    await lab.nodeA.ip("link set eth0 arp off", "link set eth0 arp on", "neighbour flush dev eth0 nud all");
    for (const family of families) {
      const answer = await lab.nodeA.dial(web.clusterIP(family), web.port, { protocol: "UDP" });
      expect(answer).toMatchObject({ backend: "pod-a" });
    }
    expect((await lab.nodeA.run("ip", "neighbour")).match(/02:fa:14:1e:ad:01.*REACHABLE/g)).toHaveLength(2);
  });

  it("follow the node's source address", async () => {
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
    const sources = async () =>
      Promise.all(
        families.flatMap((family) =>
          [web.clusterIP(family), web.loadBalancerIP(family)].map(async (address) => {
            const socket = await lab.nodeA.open(address, web.port, { protocol: "UDP" });
            await socket.close();
            return socket.local.address;
          }),
        ),
      );
    const twice = (pair: Pair) => Object.values(pair).flatMap((address) => [address, address]);
    expect(await sources()).toEqual(twice(lab.nodeA.addresses));
    await lab.nodeA.ip(
      ...addAddresses(lab.nodeA, "eth0", onLan(50), "bits"),
      ...families.map(({ name }) => `route replace default via ${onLan(1)[name]} src ${onLan(50)[name]}`),
    );
    await followed(lab, onLan(50));
    await until("the new source", async () => (await sources()).join() === twice(onLan(50)).join());
  });

  it("are put back, go with their Service, and outlast a restart", async () => {
    const before = await ours();
    const web = await lab.service({ type: "LoadBalancer", ports: [{ port: 81 }], backends: [lab.podOnA] });
    const after = await ours();
    // In each family a route for the ClusterIP, and a rule and a route for each protocol of the other.
    expect(after).toHaveLength(before.length + 10);

    await lab.nodeA.sh(
      "ip rule del priority 4002; ip -6 rule del priority 4001; ip route flush table 400000000",
    );
    await until("the repair", async () => (await ours()).join() === after.join());
    await lab.agent(lab.nodeA).logged(/"what":"route"/);

    await lab.agent(lab.nodeA).stop();
    expect(await ours()).toEqual(after);
    await web.delete();
    await lab.startAgent(lab.nodeA);
    await until("the routes to go", async () => (await ours()).join() === before.join());
  });

  it(`have at most ${MAX_PORT_TABLES} rules for ports, and the other ports are still served`, async () => {
    const ports = Array.from({ length: MAX_PORT_TABLES }, (_, i) => ({ port: 1000 + i }));
    const web = await lab.service({ externalIPs: true, ports, backends: [lab.podOnB] });
    expect((await ours()).filter((line) => line.includes("dport"))).toHaveLength(2 * MAX_PORT_TABLES);
    await lab.agent(lab.nodeA).logged(/more than 128 different ports/);
    const answer = await lab.nodeA.dial(web.externalIP(ipv4), 999 + MAX_PORT_TABLES, { protocol: "UDP" });
    expect(answer).toMatchObject({ backend: "pod-b" });
  });

  it("go with cleanup, which leaves others' rules", async () => {
    await lab.nodeA.ip("rule add priority 4002 fwmark 5 lookup 7");
    await lab.agent(lab.nodeA).stop();
    await cli(lab.nodeA, "cleanup").output();
    expect(await ours()).toEqual([expect.stringContaining("fwmark 0x5")]);
  });
});
