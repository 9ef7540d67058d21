/** DNS at the rates of a busy node, for longer than a short UDP flow lives. */
import { describe, expect, it } from "vitest";
import { inPodRange } from "../lab/addresses.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { loadService, lookUp } from "../lab/load/load.ts";
import { watchDrops } from "../lab/maps.ts";

describe("the default settings", { tags: ["long"] }, () => {
  const lab = useLab();

  it("loses none of 700 lookups a second from 100 pod addresses, and keeps its NodePorts and hostPorts", async () => {
    const dns = await loadService(lab, "resolver", lab.podOnB, ipv4);
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const hostPort = await lab.hostPort({ pod: lab.podOnA });
    const sources = Array.from({ length: 100 }, (_, i) => inPodRange(1, 100 + i).IPv4);
    await lab.client.ip(...sources.map((address) => `address add ${address}/24 dev eth0`));

    const drops = watchDrops(lab.nodeA);
    const lookups = { count: 35_000, perSecond: 700, sources };
    const result = await lookUp(lab.client, [dns.web.clusterIP(ipv4), dns.web.port], lookups);
    expect(result).toEqual({ answered: 35_000, lost: 0 });
    for (const port of [web.nodePort, hostPort.port])
      expect(await lab.outside.dial(lab.nodeA.address(ipv4), port)).toHaveProperty("backend");
    expect(drops()).toEqual({});
  });
});

describe("the default NAT ports", { tags: ["long"] }, () => {
  const lab = useLab();

  it("lose none of the node's 1,500 lookups a second at one remote backend, for 35 s", async () => {
    const { web } = await loadService(lab, "resolver", lab.podOnB, ipv4);
    const drops = watchDrops(lab.nodeA);
    const result = await lookUp(lab.nodeA, [web.clusterIP(ipv4), web.port], {
      count: 52_500,
      perSecond: 1500,
    });
    expect(result).toEqual({ answered: 52_500, lost: 0 });
    expect(drops()).toEqual({});
  });
});
