/** @module-tag ci */
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, it } from "vitest";
import { type Family, families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { watchDrops } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import { slowdown, until } from "../../lab/wait.ts";
import { DESTINATION, packet, UDP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";
import { addRules, hold, ip, SILENCE, transports } from "../sharing/support.ts";
import { forgetFlows, kept, lose, NOTES, newPort, withKey } from "./support.ts";

/** So few that every port is used again and again. */
const NAT_PORTS = 16;

const lab = useLab({ cni: "routed", agents: withKey(`--nat-port-range=12000-${12000 + NAT_PORTS - 1}`) });
const sender = useSender(lab);
// The router has no route to the clients that are made up here.
beforeAll(() => lab.router.sysctl({ "ipv4/conf/all/rp_filter": 0, "ipv4/conf/wan/rp_filter": 0 }));

async function keptOnOwnPort(options = {}) {
  const targetPort = newPort();
  const web = await kept(lab, lab.podOnB, { ports: [{ port: 80, targetPort }], ...options });
  const server = await lab.podOnB.backendServer(targetPort);
  return { web, targetPort, received: () => sleep(SILENCE).then(() => server.received()) };
}

const nthClient = (family: Family, n: number) => (family === ipv4 ? `192.0.2.${n}` : `2001:db8:7::${n}`);

/** By default each datagram says who sent it. */
function send(web: Service, family: Family, clients: readonly number[], fields = {}) {
  const dst = web.loadBalancerIP(family);
  const datagrams = clients.map((n) => {
    const src = nthClient(family, n);
    return packet({ src, dst, protocol: UDP, sport: 5000, dport: 80, payload: Buffer.from(src), ...fields });
  });
  return sender.raw(lab.outside, dst, datagrams);
}

describe.each(families)("UDP, $name", (family) => {
  it("from 250 clients shows none as another, and lets no denied one in, at 20% loss", async () => {
    const { web, targetPort, received } = await keptOnOwnPort();
    const denied = Array.from({ length: 125 }, (_, i) => nthClient(family, 2 * i + 1));
    await addRules(
      lab.nodeB,
      "inet denial",
      `chain forward { type filter hook forward priority -10; ${ip(family)} saddr { ${denied} } drop; }`,
    );
    await lose(
      lab,
      [`th dport ${targetPort} numgen random mod 5 == 0`],
      [`th sport ${targetPort} numgen random mod 5 == 0`],
    );
    for (let first = 1; first <= 250; first += 10) {
      const clients = Array.from({ length: 10 }, (_, i) => first + i);
      await send(web, family, [...clients, ...clients, ...clients]);
      await forgetFlows(lab.nodeA);
    }
    const heard = await received();
    expect(heard.filter(({ client, text }) => client !== text || denied.includes(text))).toEqual([]);
    expect(heard.length).toBeGreaterThan(180);
  });

  it("is not taken for the port's last client, whatever that one is still sent", async () => {
    const { web, targetPort, received } = await keptOnOwnPort();
    const [earlier, later] = [1, 101].map((first) => Array.from({ length: NAT_PORTS }, (_, i) => first + i));
    const same = { payload: Buffer.from("same") };
    await send(web, family, earlier ?? [], same);
    const before = (await received()).length;
    await forgetFlows(lab.nodeA);
    await lose(lab, NOTES);
    await send(web, family, later ?? [], same);
    // Conntrack on the entry node takes these for answers to the later clients.
    for (const n of earlier ?? []) {
      const [src, dst] = [lab.podOnB.address(family), nthClient(family, n)];
      await sender.raw(lab.podOnB, dst, [
        packet({ src, dst, protocol: UDP, sport: targetPort, dport: 5000 }),
      ]);
    }
    await send(web, family, later ?? [], same);
    expect([before > 0, (await received()).length]).toEqual([true, before]);
  });

  it("needs no more notes once the backend's node has confirmed one, though nothing answers", async () => {
    const targetPort = newPort();
    const server = await lab.podOnB.serve(targetPort, { silent: true });
    const web = await kept(lab, lab.podOnB, { ports: [{ port: 80, targetPort }], serve: false });
    await send(web, family, [1]);
    await lose(lab, NOTES);
    await send(web, family, [1, 1, 1]);
    await until("four datagrams", async () => (await server.received()).length === 4);
  });

  it("cannot pass for the entry node by a low TTL, or by hiding its ports", async () => {
    const { web, received } = await keptOnOwnPort();
    const drops = watchDrops(lab.nodeA);
    await send(web, family, [1], { ttl: 5 });
    await send(web, family, [2], { ttl: 170 });
    if (family !== ipv4) await send(web, family, [3], { extras: Array(7).fill(DESTINATION) });
    expect((await received()).map(({ client }) => client)).toEqual([nthClient(family, 2)]);
    expect(drops()).toEqual({ ttl_exceeded: 1, ...(family !== ipv4 && { hidden_header: 1 }) });
  });

  it("from a pod is not taken for a kept flow, whatever its TTL", async () => {
    const { targetPort, received } = await keptOnOwnPort();
    const [src, dst] = [lab.client.address(family), lab.podOnB.address(family)];
    const ttls = [145, 146, 161, 162, 177];
    const header = { src, dst, protocol: UDP, sport: 5000, dport: targetPort } as const;
    await sender.raw(
      lab.client,
      dst,
      ttls.map((ttl) => packet({ ...header, ttl })),
    );
    expect((await received()).map(({ client }) => client)).toEqual(ttls.map(() => src));
  });
});

it.each(transports)("with no notes, only kept flows stop: $name", async ({ family, protocol }) => {
  const { web, targetPort, received } = await keptOnOwnPort();
  const plain = await kept(lab, lab.podOnB, { ports: [{ port: 80, targetPort }], annotations: {} });
  const drops = watchDrops(lab.nodeB);
  await lose(lab, NOTES);
  const options = { protocol, timeout: SILENCE };
  expect(await lab.outside.dial(web.loadBalancerIP(family), 80, options)).toEqual({ error: "timeout" });
  expect([await received(), drops()]).toEqual([[], { missing_note: 1 }]);
  const entryNode = { client: lab.nodeA.address(family) };
  expect(await lab.outside.dial(plain.loadBalancerIP(family), 80, { protocol })).toMatchObject(entryNode);
  expect(await lab.nodeA.dial(lab.podOnB.address(family), targetPort, { protocol })).toMatchObject(entryNode);
});

describe("a handshake", () => {
  const [NOTE, SYN, SYN_ACK, ACK] = ["0x0", "syn", "syn | ack", "ack"].map(
    (flags) => `tcp flags == ${flags}`,
  );
  const once = (match = "") => `${match} numgen inc mod 1000 == 0`;
  const patient = { timeout: 20_000 * slowdown };

  it("recovers from the loss of each of its packets, also with a backend on the entry node", async () => {
    const cases = families.flatMap((family) =>
      [[NOTE], [SYN], [SYN_ACK], [ACK], [NOTE, SYN_ACK], [NOTE, SYN]].map((lost) => ({ family, lost })),
    );
    const made: ((typeof cases)[number] & { web: Service; targetPort: number })[] = [];
    for (const each of cases)
      made.push({ ...each, ...(await keptOnOwnPort({ backends: [lab.podOnA, lab.podOnB] })) });
    const rules = (side: string) =>
      made.flatMap(({ targetPort, lost }) => lost.map((match) => once(`tcp ${side} ${targetPort} ${match}`)));
    await lose(lab, rules("dport"), rules("sport"));
    const dials = made.flatMap(({ web, family }) =>
      Array.from({ length: 6 }, async () => {
        const { client, error } = await lab.outside.dial(web.loadBalancerIP(family), 80, patient);
        return client === lab.outside.address(family) ? [] : (error ?? client);
      }),
    );
    expect((await Promise.all(dials)).flat()).toEqual([]);
  });

  it("recovers with 30% of notes and of SYN-ACKs lost", { tags: ["long"], timeout: 200_000 }, async () => {
    const made = [];
    for (let i = 0; i < 10; i++) made.push(await keptOnOwnPort());
    const often = (match = "") => [`${match} numgen random mod 10 < 3`];
    await lose(lab, often(NOTE), often(SYN_ACK));
    const dials = made.flatMap(({ web }) =>
      Array.from({ length: 10 }, () => lab.outside.dial(web.loadBalancerIP(ipv4), 80, { timeout: 130_000 })),
    );
    // Linux gives up after its eleventh SYN, which one dial in a thousand needs here.
    const faults = (await Promise.all(dials)).filter(({ client }) => client !== lab.outside.address(ipv4));
    expect(faults.filter(({ error }) => !/timeout|ETIMEDOUT/.test(error ?? ""))).toEqual([]);
    expect(faults.length).toBeLessThan(3);
  });

  it("is not undone by another SYN on its ports", async () => {
    const { web } = await keptOnOwnPort();
    const [src, dst, sport] = [lab.outside.address(ipv4), web.loadBalancerIP(ipv4), newPort()];
    const socket = await hold(lab.outside, dst, 80, { bindPort: sport });
    await sender.raw(lab.outside, dst, [packet({ src, dst, protocol: 6, sport, dport: 80 })]);
    expect(await socket.ask({ size: 2_000_000, timeout: 5000 })).toMatchObject({ client: src });
  });
});
