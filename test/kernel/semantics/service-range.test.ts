/** Packets for the Service range that no frontend takes, where the router sends that range to node-a. */

import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { inServiceRange, lanRange, serviceRange } from "../../lab/addresses.ts";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, type Family, families, ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { tablesOf, watchDrops } from "../../lab/maps.ts";
import { addAddress } from "../../lab/network/links.ts";
import { serviceCidrObject } from "../../lab/objects/build.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import { slowdown } from "../../lab/wait.ts";
import { echoRequest, packet, TCP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";
import { heard } from "./support.ts";

const lab = useLab();
const send = useSender(lab);
const timeout = 300 * slowdown;
const UNALLOCATED = inServiceRange(77);
const OTHER_PROXY = { "service.kubernetes.io/service-proxy-name": "other" };

const clients = () => [lab.client, lab.nodeA, lab.outside];
const nodad = (family: Family) => (family === ipv4 ? "" : " nodad");

/** From each client by each protocol: the backends' names and the errors, each once. */
async function outcomes(address: string, port: number, from: readonly Host[] = clients()) {
  const dials = from.flatMap((host) =>
    protocols.map((protocol) => host.dial(address, port, { protocol, timeout })),
  );
  return [...new Set((await Promise.all(dials)).map(heard))];
}

/** Gives a function that tells how many packets for the address the router has had from node-a. */
async function countPassedOn(address: string, family: Family): Promise<() => Promise<number>> {
  await lab.router.nft(`table inet passed; delete table inet passed; table inet passed {
    chain prerouting {
      type filter hook prerouting priority filter;
      iifname != "wan" ${family === ipv4 ? "ip" : "ip6"} daddr ${address} counter
    }
  }`);
  return async () => Number(/packets (\d+)/.exec(await lab.router.run("nft", "list table inet passed"))?.[1]);
}

beforeAll(async () => {
  await lab.apply(serviceCidrObject("kubernetes", Object.values(serviceRange)));
  await lab.router.ip(
    ...families.map((family) => `route add ${serviceRange[family.name]} via ${lab.nodeA.address(family)}`),
  );
  // The lab's firewall would stop the packets in our place.
  await lab.nodeA.nft("insert rule inet cni forward accept");
});

describe.each(families)("$name", { tags: ["ci"] }, (family) => {
  const unallocated = UNALLOCATED[family.name];

  it("drops what is for an address that no Service has, also once its Service has gone", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    const socket = await lab.client.open(web.clusterIP(family), web.port, { protocol: "UDP" });
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    await web.delete();
    for (const address of [unallocated, web.clusterIP(family)]) {
      const [passedOn, drops] = [await countPassedOn(address, family), watchDrops(lab.nodeA)];
      expect(await outcomes(address, web.port)).toEqual(["timeout"]);
      expect(await socket.ask({ timeout })).toEqual({ error: "timeout" });
      expect([await passedOn(), Object.keys(drops())]).toEqual([0, ["unallocated_address"]]);
    }
  });

  it("refuses a port or a protocol that a ClusterIP does not have", async () => {
    const web = await lab.service({ backends: [lab.podOnB], ports: [{ port: 80, protocol: "TCP" }] });
    const drops = watchDrops(lab.nodeA);
    expect(await outcomes(web.clusterIP(family), 81)).toEqual(["ECONNREFUSED"]);
    expect(await outcomes(web.clusterIP(family), 80)).toEqual(["pod-b", "ECONNREFUSED"]);
    expect(drops()).toEqual({ undeclared_port: 9 });
  });

  it("lets neither a ping nor a stray segment circle", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    for (const dst of [unallocated, web.clusterIP(family)]) {
      const passedOn = await countPassedOn(dst, family);
      const drops = watchDrops(lab.nodeA);
      for (const host of [lab.client, lab.outside])
        await send.raw(host, dst, [echoRequest({ src: host.address(family), dst })]);
      const src = lab.outside.address(family);
      await send.raw(lab.outside, dst, [
        packet({ protocol: TCP, src, dst, sport: 5000, dport: 80, flags: 0x10 }),
      ]);
      // A segment for a port that the Service has goes to a backend, which resets it.
      await expect
        .poll(drops)
        .toEqual(dst === unallocated ? { unallocated_address: 3 } : { undeclared_port: 2 });
      expect(await passedOn()).toBe(0);
    }
  });

  it("leaves another proxy's Service alone, and takes it back", async () => {
    const web = await lab.service({ backends: [lab.podOnB], labels: OTHER_PROXY });
    const address = web.clusterIP(family);
    await lab.router.ip(addAddress("lo", address, family));
    await lab.router.serve(81, { address });
    expect(await outcomes(address, 81, [lab.client, lab.nodeA])).toEqual(["router"]);
    await web.update({ labels: {} });
    expect(await outcomes(address, 81, [lab.client, lab.nodeA])).toEqual(["ECONNREFUSED"]);
  });

  it("leaves a host process its address, whether or not a Service has that", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    const addresses = [web.clusterIP(family), inServiceRange(78)[family.name]];
    await lab.nodeA.ip(...addresses.map((address) => addAddress("lo", address, family)));
    for (const address of addresses) {
      await lab.nodeA.serve(53, { address });
      await lab.sync();
      expect(await outcomes(address, 53)).toEqual(["node-a"]);
    }
  });

  it("leaves to netfilter what that translates", async () => {
    const addresses = [inServiceRange(79)[family.name], (await lab.service()).clusterIP(family)];
    const ip = family === ipv4 ? "ip" : "ip6";
    await lab.podOnB.backendServer(TARGET_PORT);
    await lab.nodeA.nft(`table ${ip} other { chain prerouting {
      type nat hook prerouting priority dstnat;
      ${ip} daddr { ${addresses} } dnat to ${lab.podOnB.address(family)}
    }
    }`);
    for (const address of addresses)
      expect(await outcomes(address, TARGET_PORT, [lab.client])).toEqual(["pod-b"]);
  });

  it("lets through the replies to a client that has an address in the range", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    const remote = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    // Not a backend's port, to which any datagram gets a flow.
    await lab.nodeA.backendServer(7070);
    for (const bind of [inServiceRange(80)[family.name], remote.clusterIP(family)]) {
      await lab.router.ip(`address add ${bind}/${family.bits} dev lo${nodad(family)}`);
      // An IPv6 address gets its route a moment later.
      await expect.poll(() => lab.router.run("ip", "route", "get", bind)).toMatch(/^local /);
      const ports = { "node-a": 7070, "pod-a": web.nodePort, "pod-b": remote.nodePort };
      for (const [backend, port] of Object.entries(ports)) {
        for (const protocol of protocols)
          expect(
            await lab.router.dial(lab.nodeA.address(family), port, { protocol, bind }),
            `${bind} ${protocol}`,
          ).toMatchObject({ backend });
      }
    }
  });

  it("serves an externalIP that is in the range", async () => {
    const address = inServiceRange(81)[family.name];
    await lab.service({ externalIPs: [address], backends: [lab.podOnB] });
    expect(await outcomes(address, 80)).toEqual(["pod-b"]);
  });

  it("shows in services and explain", async () => {
    expect(await cli(lab.nodeA, "services").output()).toContain(
      `Service range: ${Object.values(serviceRange).join(" ")}\n`,
    );
    const [web, foreign] = [await lab.service(), await lab.service({ labels: OTHER_PROXY })];
    const explain = async (address: string) =>
      (await cliJson(lab.nodeA, "explain", addressPort(address, 81)))[0];
    expect(
      await Promise.all([unallocated, web.clusterIP(family), foreign.clusterIP(family)].map(explain)),
    ).toMatchObject([
      { verdict: "dropped", cause: expect.stringContaining("is no Service's ClusterIP") },
      { verdict: "refused", cause: expect.stringContaining("has only these ports: 80/tcp") },
      { verdict: "not ours", cause: expect.stringContaining("another proxy's") },
    ]);
  });
});

it("drops nothing in a ServiceCIDR that holds the node's own address", async () => {
  const overlapping = serviceCidrObject("overlapping", [lanRange.IPv4]);
  await lab.apply(overlapping);
  onTestFinished(() => lab.delete(overlapping));
  await lab.nodeB.backendServer(TARGET_PORT);
  expect(await outcomes(lab.nodeB.address(ipv4), TARGET_PORT)).toEqual(["node-b"]);
  await lab.agent(lab.nodeA).logged(/ServiceCIDR 192.168.10.0\/24 overlaps 192.168.10.11/);
});

it("drops nothing in a ServiceCIDR that overlaps a second network of the node, for as long as it does", async () => {
  const wide = serviceCidrObject("wide", ["10.112.0.0/12"]);
  await lab.apply(wide);
  await lab.router.ip("address add 10.120.0.1/24 dev lan");
  await lab.router.serve(2049, { address: "10.120.0.1" });
  const answers = () => outcomes("10.120.0.1", 2049, [lab.nodeA]);
  expect(await answers()).toEqual(["timeout"]);
  await lab.nodeA.ip("address add 10.120.0.11/24 dev eth0");
  await expect.poll(answers).toEqual(["router"]);
  await lab.nodeA.ip("address del 10.120.0.11/24 dev eth0");
  await expect.poll(answers, { timeout: 5000 * slowdown }).toEqual(["timeout"]);
  await lab.delete(wide);
});

it("forgets a ClusterIP that went while the agent was down, and stops nothing when turned off", async () => {
  const [kept, gone] = [await lab.service(), await lab.service()];
  await lab.agent(lab.nodeA).stop();
  await gone.delete();
  await lab.startAgent(lab.nodeA, { flags: ["--guard-service-range=false"] });
  await lab.sync();
  const { cluster_ips } = tablesOf(lab.nodeA);
  expect([kept, gone].map((web) => cluster_ips.get(web.clusterIP(ipv4)))).toEqual(["served", undefined]);
  for (const address of [kept.clusterIP(ipv4), UNALLOCATED.IPv4]) {
    const passedOn = await countPassedOn(address, ipv4);
    await outcomes(address, 81, [lab.client]);
    expect(await passedOn()).toBeGreaterThan(0);
  }
});
