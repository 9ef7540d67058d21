/** @module-tag ci */
/** How an open UDP flow follows its Service, from a pod, the node and outside. */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { Zones } from "../../../src/datapath/nftables/backend-ids.ts";
import { families, ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import { servicePaths } from "../../lab/table.ts";
import { slowdown } from "../../lab/wait.ts";
import { packet, UDP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";
import { heard } from "../semantics/support.ts";
import { addRules, hold } from "../sharing/support.ts";
import { addBackends } from "./support.ts";

// The smallest maps of UDP flows that there are.
const lab = useLab({ agents: { flags: ["--max-flows=10"] } });
const send = useSender(lab);
const pathsNamed = (pattern: RegExp) => servicePaths.filter(({ name }) => pattern.test(name));

/** Gives a function that asks on every socket. */
async function openSockets(web: Service, paths = servicePaths, each = 1) {
  const sockets = await Promise.all(
    paths.flatMap((path) =>
      families.flatMap((family) =>
        Array.from({ length: each }, () =>
          hold(path.from(lab), ...path.to(lab, web, family), { protocol: "UDP" }),
        ),
      ),
    ),
  );
  return (options = {}) => Promise.all(sockets.map((socket) => socket.ask(options)));
}

describe("an open UDP flow", () => {
  it("keeps its backend and source as the set grows, over a restart, and as others go", async () => {
    const web = await lab.service({ type: "LoadBalancer", externalIPs: true });
    const backends = await addBackends(lab, web, 3);
    const ask = await openSockets(web, servicePaths, 2);
    const first = await ask();
    expect(new Set(first.map(heard))).toEqual(new Set(backends.keys()));
    for (const more of [2, 7]) {
      await addBackends(lab, web, more);
      expect(await ask()).toEqual(first);
    }
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA);
    const [[gone, slices] = []] = backends;
    await lab.delete(...(slices ?? []));
    for (const [i, answer] of (await ask()).entries()) {
      if (first[i]?.backend !== gone) expect(answer).toEqual(first[i]);
      else expect([answer.error, answer.backend === gone]).toEqual([undefined, false]);
    }
  });

  it("follows its frontend to another Service and back, though both backends go on serving", async () => {
    const older = await lab.service({ name: "a-older", externalIPs: true, backends: [lab.podOnA] });
    const externalIPs = families.map((family) => older.externalIP(family));
    await lab.service({ name: "b-newer", externalIPs, backends: [lab.podOnB] });
    const ask = await openSockets(older, pathsNamed(/^externalIP/));
    for (const [held, backend] of [
      [externalIPs, "pod-a"],
      [[], "pod-b"],
      [externalIPs, "pod-a"],
    ] as const) {
      await older.update({ externalIPs: held });
      await expect.poll(async () => new Set((await ask()).map(heard))).toEqual(new Set([backend]));
    }
  });

  it.each(["loadBalancerSourceRanges", "the annotation"])(
    "is stopped when %s no longer admit it",
    async (how) => {
      const ranges = (cidrs: string[]) =>
        how === "the annotation"
          ? { annotations: { "fairlead/source-ranges": cidrs.join() } }
          : { loadBalancerSourceRanges: cidrs };
      const all = ["0.0.0.0/1", "128.0.0.0/1", "::/0"];
      const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB], ...ranges(all) });
      const ask = await openSockets(web, pathsNamed(/^load balancer IP/));
      const first = await ask();
      expect(new Set(first.map(heard))).toEqual(new Set(["pod-b"]));
      await web.update(ranges(["172.30.0.0/16", "fd00:30::/32"]));
      expect(new Set((await ask({ timeout: 200 * slowdown })).map(heard))).toEqual(new Set(["timeout"]));
      await web.update(ranges(all));
      expect(await ask()).toEqual(first);
    },
  );

  it.each([
    ["a pod", () => lab.podOnA],
    ["a pod of another node", () => lab.podOnB],
    ["the node", () => lab.nodeA],
  ])("hears %s that goes on sending only while that is its backend", async (_, host) => {
    const backend = host();
    const web = await lab.service({ type: "NodePort", backends: [backend] });
    const clients = [lab.client, lab.nodeA, lab.outside];
    const counter = "chain in { type filter hook input priority 0; udp length 85 counter; }";
    for (const client of clients) await addRules(client, "inet pushed", counter);
    const count = async () => {
      const lists = await Promise.all(clients.map((client) => client.run("nft", "list table inet pushed")));
      return lists.reduce((sum, list) => sum + Number(/packets (\d+)/.exec(list)?.[1]), 0);
    };
    const paths = pathsNamed(/^ClusterIP from (a pod|the node)|node-a from outside/);
    const ask = await openSockets(web, paths);
    const flows = await ask();
    /** Gives how many of the clients get a datagram that the backend sends unasked. */
    async function push() {
      const before = await count();
      for (const { client: dst = "", clientPort: dport = 0 } of flows) {
        const src = backend.address(dst.includes(":") ? ipv6 : ipv4);
        const payload = Buffer.alloc(77);
        const datagram = packet({ protocol: UDP, src, dst, sport: 8080, dport, payload });
        await send.droppable(backend, dst, datagram);
      }
      return (await count()) - before;
    }
    const patience = { timeout: 5000 * slowdown };
    expect(await push()).toBe(flows.length);
    for (const backends of [[{ host: backend, conditions: { ready: false, serving: false } }], []]) {
      await web.setBackends(backends);
      await expect.poll(push, patience).toBe(0);
      await web.setBackends([backend]);
      expect(await push()).toBe(flows.length);
    }
  });

  it("keeps its source port when its backend leaves and comes back", async () => {
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnA] });
    const ask = await openSockets(web, pathsNamed(/^(ClusterIP|load balancer IP)/));
    const first = await ask();
    await web.setBackends([]);
    await web.setBackends([lab.podOnA]);
    expect(await ask()).toEqual(first);
  });

  it("is not moved by a flood of short flows, once it is a stream", async () => {
    const web = await lab.service({ type: "NodePort" });
    await addBackends(lab, web, 2);
    const ask = await openSockets(web, pathsNamed(/^ClusterIP from a pod|node-a from outside/), 8);
    const first = await ask();
    await sleep(2100);
    expect(await ask()).toEqual(first);
    await addBackends(lab, web, 5);
    const [src, dst] = [lab.outside.address(ipv4), lab.nodeA.address(ipv4)];
    const count = 4 * tablesOf(lab.nodeA).udp_flows.map.info().maxEntries;
    const flood = Array.from({ length: count }, (_, i) =>
      packet({ protocol: UDP, src, dst, sport: 1024 + i, dport: web.nodePort }),
    );
    await send.raw(lab.outside, dst, flood);
    await expect.poll(() => ask(), { timeout: 5000 * slowdown }).toEqual(first);
  });
});

it("gives no backend a zone that is in use or resting, also after a restart", () => {
  const { zones: releasedAt } = tablesOf(lab.nodeB);
  const before = new Zones(releasedAt, 120);
  const taken = Array.from({ length: 20_000 }, () => before.take(() => new Set()));
  expect(new Set(taken).size).toBe(taken.length);
  for (const zone of taken) before.rest(zone);
  const [after, resting] = [new Zones(releasedAt, 120), new Set(taken)];
  expect(
    Array.from({ length: 5000 }, () => after.take(() => new Set())).filter((zone) => resting.has(zone)),
  ).toEqual([]);
});
