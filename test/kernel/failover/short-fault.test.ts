/** @module-tag ci */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, it } from "vitest";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { until } from "../../lab/wait.ts";
import { countEjected, cutOff, dialUntilEjected, dialWhile, probesOf, serviceOn } from "./support.ts";

const lab = useLab({ cni: "routed" });

it("leaves UDP streams and affinity where they were, while new flows avoid the backend at once", async () => {
  const clients = [lab.client, lab.nodeA];
  const udp = await serviceOn(lab, [lab.podOnB], { protocol: "UDP", serve: true });
  const affine = await serviceOn(lab, [lab.podOnB], {
    protocol: "UDP",
    serve: true,
    sessionAffinity: "ClientIP",
  });
  const tcp = await serviceOn(lab, [lab.podOnB], { serve: true, sessionAffinity: "ClientIP" });
  const affineBackends = () =>
    Promise.all(clients.flatMap((from) => [affine, tcp].map(async ({ dial }) => (await dial(from)).backend)));
  const streams = await Promise.all(
    clients.map((from) => from.open(udp.web.clusterIP(ipv4), 80, { protocol: "UDP" })),
  );
  const ask = () => Promise.all(streams.map((socket) => socket.ask()));
  const first = await ask();
  expect(await affineBackends()).toEqual(Array(4).fill("pod-b"));
  for (const { web } of [udp, affine, tcp]) await web.setBackends([lab.podOnA, lab.podOnB, lab.nodeA]);
  await ask();

  const mend = await cutOff(lab, lab.nodeB);
  const cutAt = performance.now();
  await dialWhile(
    () => tcp.dial(lab.client),
    20,
    () => until("the ejection", () => countEjected(lab.nodeA, udp.web) === 1),
  );
  const [during, standIns, ...fresh] = await Promise.all([
    Promise.all(streams.map((socket) => socket.ask({ timeout: 100 }))),
    affineBackends(),
    ...clients.flatMap((from) => Array.from({ length: 8 }, () => udp.dial(from))),
  ]);
  expect(during).toEqual(Array(2).fill({ error: "timeout" }));
  expect(fresh.filter(({ error }) => error)).toEqual([]);
  expect([standIns.includes(undefined), await affineBackends()]).toEqual([false, standIns]);
  await sleep(cutAt + 2000 - performance.now());
  await mend();

  await until("its return", () => countEjected(lab.nodeA, udp.web) === 0);
  expect(await ask()).toEqual(first);
  expect(await affineBackends()).toEqual(Array(4).fill("pod-b"));
});

it("moves a UDP flow at once that began during the fault, on a backend which has never answered", async () => {
  const { web, port } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { protocol: "UDP" });
  await lab.podOnA.serve(port);
  const sockets = await Promise.all(
    Array.from({ length: 24 }, () => lab.client.open(web.clusterIP(ipv4), 80, { protocol: "UDP" })),
  );
  const failures = async () =>
    (await Promise.all(sockets.map((socket) => socket.ask({ timeout: 300 })))).filter(({ error }) => error);
  expect(await failures()).not.toEqual([]);
  await until("the ejection", () => countEjected(lab.nodeA, web) === 1);
  expect(await failures()).toEqual([]);
  await web.delete();
});

it("keeps a UDP backend out whose ICMP errors all go to flows, and none to the probes", async () => {
  const { web, port } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { protocol: "UDP" });
  await lab.podOnA.serve(port);
  await lab.podOnB.sysctl({ "ipv4/icmp_ratemask": 0 });
  const sockets = await Promise.all(
    Array.from({ length: 24 }, () => lab.nodeA.open(web.clusterIP(ipv4), 80, { protocol: "UDP" })),
  );
  const allAnswer = async () => {
    await sleep(100);
    return (await Promise.all(sockets.map((socket) => socket.ask()))).every(({ backend }) => backend);
  };
  await until("the ejection", async () => !(await allAnswer()) && countEjected(lab.nodeA, web) === 1);
  await lab.podOnB.nft(
    "table ip mute {\nchain input {\ntype filter hook input priority 0\nudp length 8 drop\n}\n}",
  );
  await until("the flows to move", allAnswer, 8000);
  await Promise.all([lab.podOnB.nft("delete table ip mute"), web.delete()]);
});

it("moves the node's own UDP stream once the fault lasts", async () => {
  const { web, port } = await serviceOn(lab, [lab.podOnB], { protocol: "UDP" });
  const [server] = await Promise.all([lab.podOnB.serve(port), lab.podOnA.serve(port)]);
  const socket = await lab.nodeA.open(web.clusterIP(ipv4), 80, { protocol: "UDP" });
  await socket.ask();
  await web.setBackends([lab.podOnA, lab.podOnB]);
  await server.close();
  await until("the move", async () => (await sleep(200).then(() => socket.ask())).backend === "pod-a");
  await web.delete();
});

it("probes no backend on this node's host network while it serves, and ejects one that refuses", async () => {
  const made = [];
  for (const protocol of ["TCP", "UDP"] as const)
    made.push(await serviceOn(lab, [lab.nodeA, lab.podOnA], { protocol, serve: true }));
  const before = await until("the last checks to end", async () => {
    const sent = await probesOf(lab);
    return (await sleep(1000).then(() => probesOf(lab))) === sent && [sent];
  });
  const all = made.flatMap(({ dial }) =>
    [lab.client, lab.nodeA, lab.outside].map((from) => () => dial(from)),
  );
  await Promise.all(all.map((dial) => dialWhile(dial, 20, () => sleep(1500))));
  expect([await probesOf(lab)]).toEqual(before);

  const { web, port, dial } = await serviceOn(lab, [lab.nodeA, lab.podOnA]);
  await lab.podOnA.serve(port);
  expect((await dialUntilEjected(lab, web, () => dial(lab.outside))).laterFailures).toEqual([]);
});
