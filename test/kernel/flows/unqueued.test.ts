/**
 * A table that is full of flows which the eviction queues do not hold.
 * @module-tag ci
 */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { holdConnections, load, loadService, lookUp } from "../../lab/load/load.ts";
import { flowsTo, tablesOf, watchDrops } from "../../lab/maps.ts";

const SIZE = 200;
const SHORT_EXCHANGE_MS = 2100;

function useSmallTable() {
  const lab = useLab({ agents: { flags: [`--max-flows=${SIZE}`] } });
  const address = () => lab.nodeA.address(ipv4);
  const open = (port: number) => lab.outside.open(address(), port, { protocol: "UDP" });
  let lastPort = 7000;
  async function sink() {
    const targetPort = ++lastPort;
    await lab.podOnB.serve(targetPort, { silent: true });
    const ports = [{ port: 80, targetPort }];
    return (await lab.service({ type: "NodePort", backends: [lab.podOnB], ports, serve: false })).nodePort;
  }
  /** Each from a socket of its own, which stays open. */
  async function exchanges(count: number, datagrams: number, how: "ask" | "send", port: number) {
    const sockets = [];
    for (let i = 0; i < count; i++) {
      const socket = await open(port);
      for (let j = 0; j < datagrams; j++) await socket[how]();
      sockets.push(socket);
    }
    return sockets;
  }
  const echo = async () => (await lab.service({ type: "NodePort", backends: [lab.podOnB] })).nodePort;
  const starts = (port: number) => flowsTo(lab.nodeA, port).map(([, { started }]) => started);
  const ask = (port: number, count: number) => load(lab.outside, "flood-udp", address(), port, count);
  return { lab, sink, echo, exchanges, starts, ask };
}

describe.each([
  { what: "finished exchanges of three datagrams", how: "ask", pauseMs: SHORT_EXCHANGE_MS },
  { what: "young exchanges of three datagrams", how: "ask", pauseMs: 0 },
  { what: "one-way bursts that are over", how: "send", pauseMs: SHORT_EXCHANGE_MS },
] as const)("full of $what", ({ how, pauseMs }) => {
  const { sink, echo, exchanges, starts, ask } = useSmallTable();

  it("evicts those, and not the lookups that wait for an answer", async () => {
    const [filler, slow] = [await (how === "ask" ? echo() : sink()), await sink()];
    await exchanges(SIZE + 10, 3, how, filler);
    await sleep(pauseMs);
    await ask(slow, 15);
    expect(starts(slow)).toHaveLength(15);
  });
});

describe("with one-way streams", () => {
  const { sink, echo, exchanges, starts } = useSmallTable();

  it("ends none of them for short exchanges", async () => {
    const [syslog, filler] = [await sink(), await echo()];
    const streams = await exchanges(10, 1, "send", syslog);
    const before = starts(syslog);
    for (let round = 0; round < 40; round++) {
      await Promise.all(streams.map((socket) => socket.send()));
      await (round < 22 ? sleep(100) : exchanges(30, 3, "ask", filler));
    }
    expect(before).toHaveLength(10);
    expect(starts(syslog)).toEqual(before);
  });
});

describe("full of lookups that reused a source port, and so count as streams", { tags: ["long"] }, () => {
  const { lab, echo, exchanges } = useSmallTable();

  it("keeps them while they are fresh, and gives their places to TCP once they are idle", async () => {
    const web = await loadService(lab, "holder", lab.podOnB, ipv4);
    const sockets = await exchanges(SIZE, 1, "ask", await echo());
    await sleep(SHORT_EXCHANGE_MS);
    for (const socket of sockets) await socket.ask();
    expect(await lab.outside.dial(...web.nodePort, { timeout: 300 })).toEqual({ error: "timeout" });
    await sleep(10_000);
    const connections = await holdConnections(lab.outside, web.nodePort, SIZE - 1, 950);
    expect(connections.open).toBe(SIZE - 1);
    await connections.close();
  });
});

describe("with an entry that belongs to no flow", () => {
  const { lab } = useSmallTable();

  it("refuses one flow, and then evicts as before", async () => {
    const dns = await loadService(lab, "resolver", lab.podOnB, ipv4);
    await lookUp(lab.outside, dns.nodePort, { count: 1 });
    const { flows } = tablesOf(lab.nodeA);
    for (const [key, flow] of [...flows.entries()])
      if (flow.translation.side === "backend" && key.sport === dns.targetPort)
        flows.set({ ...key, sport: 1 }, flow);
    const drops = watchDrops(lab.nodeA);
    expect(await lookUp(lab.outside, dns.nodePort, { count: 1000 })).toEqual({ answered: 999, lost: 1 });
    expect(drops()).toEqual({ flow_table_full: 1 });
  });
});
