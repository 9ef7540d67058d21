import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, it } from "vitest";
import { onLan, onOutsideLink, podRange } from "../../lab/addresses.ts";
import { families, ipv4, ipv6 } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import { sliceObject } from "../../lab/objects/build.ts";
import { type Backend, TARGET_PORT } from "../../lab/objects/service.ts";
import { slowdown } from "../../lab/wait.ts";
import {
  answers,
  balancer,
  clusterIP,
  externalIP,
  localhost,
  onNode,
  outcome,
  SILENT,
  type Target,
  tally,
  transports,
  useOneAgent,
} from "./support.ts";

const [lab, runWith] = useOneAgent();
let three: Host[];
beforeAll(async () => {
  three = [lab.podOnA, lab.podOnB, await lab.nodeB.addPod("pod-c")];
  await runWith();
});

const draining = (host: Host): Backend => ({
  host,
  conditions: { ready: false, serving: true, terminating: true },
});

it("picks evenly, also after backends have come and gone", async () => {
  const web = await lab.service({ type: "NodePort", backends: [lab.client, lab.podOnB] });
  await web.setBackends([lab.client, ...three]);
  await web.setBackends(three);
  const each = 100;
  const rows = transports.flatMap(({ family, protocol }) => [
    tally(lab.client, clusterIP(web)(family), protocol, 3 * each),
    tally(lab.outside, onNode(lab.nodeA, web.nodePort)(family), protocol, 3 * each),
  ]);
  const counts = await Promise.all(rows);
  for (const row of [...counts.map((one) => [one]), counts]) {
    const mean = each * row.length;
    const seen = three.map(({ name }) => row.reduce((sum, one) => sum + (one[name] ?? 0), 0));
    expect(seen.reduce((a, b) => a + b)).toBe(3 * mean);
    // Chi-square with two degrees of freedom passes 32 once in nine million fair runs.
    expect(
      seen.reduce((sum, n) => sum + (n - mean) ** 2 / mean, 0),
      `${seen}`,
    ).toBeLessThan(32);
  }
});

describe("ClientIP affinity", () => {
  const sticky = (timeoutSeconds: number, backends: readonly Backend[]) =>
    lab.service({
      type: "LoadBalancer",
      externalIPs: true,
      backends,
      sessionAffinity: "ClientIP",
      sessionAffinityConfig: { clientIP: { timeoutSeconds } },
    });

  it("is shared by a port's frontends, whichever way a client's socket is bound", async () => {
    const web = await sticky(600, [lab.podOnB]);
    const frontends = [clusterIP(web), onNode(lab.nodeA, web.nodePort), balancer(web), externalIP(web)];
    const clients = [lab.client, lab.nodeA, lab.outside];
    for (const client of clients) expect(await answers(client, balancer(web))).toBe("pod-b");
    // A client that is taken for a new one now gets another backend two times in three.
    await web.setBackends(three);
    for (const client of clients) {
      for (const frontend of client === lab.outside ? frontends.slice(1) : frontends) {
        expect(await answers(client, frontend), client.name).toBe("pod-b");
        for (const family of families) {
          expect(await outcome(client, frontend(family), { bind: client.address(family) }), client.name).toBe(
            "pod-b",
          );
        }
      }
    }
    expect(await answers(lab.nodeA, localhost(web.nodePort))).toBe("pod-b");
  });

  it("is void for the node once the backend leaves the set", async () => {
    const web = await sticky(600, [lab.podOnA]);
    await web.setBackends([draining(lab.podOnA), lab.podOnB]);
    expect(await answers(lab.nodeA, balancer(web))).toBe("pod-b");
  });

  it("is renewed by each connection, and ends after its timeout", async () => {
    // Each port, transport and client has an affinity of its own, so one wait gives many samples.
    const seconds = Math.ceil(2 * slowdown);
    const ports = Array.from({ length: 16 }, (_, i) => ({ port: 80 + i }));
    const web = await sticky(seconds, three);
    await web.update({ ports, type: "ClusterIP" });
    const askers = [lab.client, lab.nodeA].flatMap((client) => transports.map((t) => ({ client, ...t })));
    const round = () =>
      Promise.all(
        askers.map(({ client, family, protocol }) =>
          Promise.all(ports.map(({ port }) => outcome(client, clusterIP(web, port)(family), { protocol }))),
        ),
      );
    const first = await round();
    for (const end = performance.now() + seconds * 1000 + 300; performance.now() < end; await sleep(100)) {
      expect(await round()).toEqual(first);
    }
    await sleep(seconds * 1000 + 100);
    for (const [i, names] of (await round()).entries()) {
      // The node keeps its backend for as long as that is in the set.
      if (askers[i]?.client === lab.client) expect(names).not.toEqual(first[i]);
      else expect(names).toEqual(first[i]);
      for (const name of names) expect(name).toMatch(/^pod-/);
    }
  });
});

it("keeps a Local ClusterIP on this node, and drops when only others have backends", async () => {
  const web = await lab.service({ type: "NodePort", internalTrafficPolicy: "Local", backends: three });
  for (const client of [lab.client, lab.nodeA]) expect(await answers(client, clusterIP(web))).toBe("pod-a");
  await web.setBackends([lab.podOnB]);
  expect(await answers(lab.client, clusterIP(web), SILENT)).toBe("dropped");
  expect(await answers(lab.client, onNode(lab.nodeA, web.nodePort))).toBe("pod-b");
  await web.setBackends([]);
  expect(await answers(lab.client, clusterIP(web))).toBe("refused");
});

it("gives outside clients of a Local Service this node's backends, and others the cluster's", async () => {
  const backends = [draining(lab.podOnA), lab.podOnB];
  const web = await lab.service({
    type: "LoadBalancer",
    externalTrafficPolicy: "Local",
    externalIPs: true,
    backends,
  });
  for (const frontend of [onNode(lab.nodeA, web.nodePort), balancer(web), externalIP(web)]) {
    expect(await answers(lab.outside, frontend)).toBe("pod-a");
    for (const client of [lab.client, lab.nodeA]) expect(await answers(client, frontend)).toBe("pod-b");
  }
  // Node-b has no agent, so nothing but translation by the sender could answer.
  for (const client of [lab.client, lab.nodeA])
    expect(await answers(client, onNode(lab.nodeB, web.nodePort))).toBe("refused");
});

it("applies source ranges to every origin, at load balancer IPs only", async () => {
  const web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] });
  const clients = [lab.outside, lab.client, lab.nodeA];
  const ranges = [
    families.map((f) => ` ${onOutsideLink(0)[f.name]}/${f.linkBits} `),
    Object.values(podRange),
    families.map((f) => `${onLan(0)[f.name]}/${f.linkBits}`),
  ];
  for (const [admitted, loadBalancerSourceRanges] of ranges.entries()) {
    await web.update({ loadBalancerSourceRanges });
    const seen = await Promise.all(
      clients.map((client, i) => answers(client, balancer(web), i === admitted ? {} : SILENT)),
    );
    expect(seen).toEqual(clients.map((_, i) => (i === admitted ? "pod-b" : "dropped")));
    for (const client of clients) {
      for (const open of [externalIP(web), onNode(lab.nodeA, web.nodePort)])
        expect(await answers(client, open)).toBe("pod-b");
    }
  }
});

it("follows a Service through its types, ipMode and the skip label", async () => {
  const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
  const balancerIPs = { IPv4: web.loadBalancerIP(ipv4), IPv6: web.loadBalancerIP(ipv6) };
  const frontends: Target[] = [
    clusterIP(web),
    onNode(lab.nodeA, web.nodePort),
    (f) => [balancerIPs[f.name], web.port],
  ];
  const served = (...wanted: boolean[]) =>
    Promise.all(
      frontends.map(async (frontend, i) => {
        const seen = await answers(lab.client, frontend, wanted[i] ? {} : SILENT);
        if (wanted[i]) expect(seen).toBe("pod-b");
        else expect(seen).not.toContain("pod-b");
      }),
    );
  await served(true, true, true);
  await web.update({ allocateLoadBalancerNodePorts: false });
  await served(true, false, true);
  await web.update({ allocateLoadBalancerNodePorts: undefined, ipMode: "Proxy" });
  await served(true, true, false);
  await web.update({ type: "ClusterIP", ipMode: "VIP" });
  await served(true, false, false);
  await web.update({ type: "LoadBalancer", labels: { "service.kubernetes.io/service-proxy-name": "other" } });
  await served(false, false, false);
});

it.each([ipv4, ipv6])(
  "joins the ports of a single-stack $name Service to their own slices",
  async (family) => {
    const ports = [
      { name: "web", port: 80, protocol: "TCP" },
      { name: "quic", port: 80, protocol: "UDP" },
      { name: "admin", port: 81, protocol: "TCP" },
    ] as const;
    const web = await lab.service({ families: [family], ports });
    await Promise.all(three.map((host) => host.backendServer(TARGET_PORT)));
    await lab.apply(
      ...ports.map(({ name, protocol }, i) => {
        const endpoints = three.slice(i, i + 1).map((host) => ({ addresses: [host.address(family)] }));
        const slice = sliceObject(web.name, family, [{ name, protocol, port: TARGET_PORT }], endpoints);
        return { ...slice, metadata: { ...slice.metadata, name: `${web.name}-${name}` } };
      }),
    );
    for (const [i, { port, protocol }] of ports.entries()) {
      expect(Object.keys(await tally(lab.client, clusterIP(web, port)(family), protocol, 10))).toEqual([
        three[i]?.name,
      ]);
    }
  },
);
