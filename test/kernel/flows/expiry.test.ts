import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, it } from "vitest";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { type CType, LEGACY_OBJECT_PATH, loadNative } from "../../../src/native.ts";
import { cliJson } from "../../lab/cli.ts";
import { type Family, families, ipv4, type Protocol } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { loadService, lookUp } from "../../lab/load/load.ts";
import { flowsTo, setTimeouts, tablesOf } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import { until } from "../../lab/wait.ts";
import { packet, TCP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";

const LONG = 600;
const NEVER = {
  tcpOpening: LONG,
  tcpEstablished: LONG,
  tcpHalfClosed: LONG,
  tcpClosed: LONG,
  tcpUnackedData: LONG,
  tcpUnackedFin: LONG,
  udp: LONG,
  udpStream: LONG,
};

it("has a timer in no map but an array, whose entries are never deleted", () => {
  // The kernel keeps a timer's bytes to itself, and the addon shows such a field as opaque.
  const hasTimer = (type?: CType): boolean =>
    type?.kind === "opaque" || (type?.kind === "struct" && type.fields.some((field) => hasTimer(field.type)));
  const maps = loadNative().openObject(LEGACY_OBJECT_PATH).maps();
  expect(maps.filter(({ value }) => hasTimer(value)).map(({ name, type }) => [name, type])).toEqual([
    ["fl_sweeper", "array"],
  ]);
});

describe("with the agent stopped", () => {
  const lab = useLab();
  const sender = useSender(lab);
  let [web, dying]: Service[] = [];
  let resolver: Awaited<ReturnType<typeof loadService>>;
  const serviceOn = (targetPort: number) =>
    lab.service({
      type: "NodePort",
      backends: [lab.podOnB],
      ports: [{ port: 80, targetPort }],
      serve: false,
    });

  beforeAll(async () => {
    await lab.podOnB.serve(8082, { holdOpen: true });
    [web, dying] = [await serviceOn(8082), await serviceOn(8083)];
    resolver = await loadService(lab, "resolver", lab.podOnB, ipv4);
    await lab.agent(lab.nodeA).stop();
  });

  it("has the timeouts of kube-proxy and conntrack", () => {
    expect(tablesOf(lab.nodeA).settings.get(0)?.seconds).toMatchObject({
      tcpEstablished: 24 * 3600,
      tcpHalfClosed: 3600,
      tcpUnackedData: 300,
      tcpUnackedFin: 120,
      sctp: 210,
      udp: 30,
      udpStream: 120,
    });
  });

  async function open(family: Family, protocol: Protocol, service = web) {
    const socket = await lab.outside.open(lab.nodeA.address(family), service?.nodePort ?? 0, { protocol });
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    return socket;
  }

  /** What the client sends from now on is lost, and so is what is sent to it. */
  const vanish = (port: number) =>
    lab.outside.nft(
      `table inet gone${port} { chain in { type filter hook input priority 0; tcp dport ${port} drop; }; }`,
    );

  it("ends each flow by its own state's timeout, and by no other", async () => {
    setTimeouts(lab.nodeA, NEVER);
    const server = await lab.podOnB.serve(8083);
    const names = new Map<string, string>();
    const streams = [];
    for (const family of families) {
      const named = async (name: string, protocol: Protocol, service = web) => {
        const socket = await open(family, protocol, service);
        names.set(`${family !== ipv4} ${protocol.toLowerCase()} ${socket.local.port}`, name);
        return socket;
      };
      await (await named("tcpClosed", "TCP")).reset();
      await (await named("udp", "UDP")).ask();
      streams.push(await named("udpStream", "UDP"));
      await (await named("tcpHalfClosed", "TCP")).halfClose();
      await named("tcpEstablished", "TCP");
      await vanish((await named("tcpUnackedFin", "TCP", dying)).local.port);
      const deaf = await named("tcpUnackedData", "TCP");
      await vanish(deaf.local.port);
      await deaf.send();
    }
    await server.close();
    await sleep(2100);
    for (const socket of streams) await socket.ask();

    const flows = () => [web, dying].flatMap((service) => flowsTo(lab.nodeA, service?.nodePort ?? 0));
    const alive = () => flows().map(([k]) => names.get(`${k.src.includes(":")} ${k.protocol} ${k.sport}`));
    const services = flows().map(([, flow]) => flow.translation.service);
    // The later a timeout stands here, the more states it is an upper limit for.
    const left = [
      "udp",
      "udpStream",
      "tcpClosed",
      "tcpUnackedFin",
      "tcpUnackedData",
      "tcpHalfClosed",
      "tcpEstablished",
    ];
    while (left.length > 0) {
      setTimeouts(lab.nodeA, { [left.shift() ?? ""]: 1 });
      await until(`only ${left} to be left`, () => alive().length <= 2 * left.length);
      await sleep(600);
      expect(alive().sort()).toEqual(left.flatMap((name) => [name, name]).sort());
    }
    const entries = [...tablesOf(lab.nodeA).flows.entries()];
    expect(entries.filter(([, flow]) => services.includes(flow.translation.service))).toEqual([]);
  });

  it("does not take an idle connection for abandoned after a late copy of its SYN", async () => {
    setTimeouts(lab.nodeA, { ...NEVER, tcpUnackedData: 1 });
    const socket = await open(ipv4, "TCP");
    const [src, dst] = [lab.outside.address(ipv4), lab.nodeA.address(ipv4)];
    const syn = { src, dst, sport: socket.local.port, dport: web?.nodePort ?? 0, protocol: TCP };
    await sleep(300);
    await sender.raw(lab.outside, dst, [packet({ ...syn, payload: Buffer.alloc(0) })]);
    await sleep(2500);
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  });

  it("takes a UDP exchange for a stream only if it goes on after two seconds", async () => {
    setTimeouts(lab.nodeA, NEVER);
    const socket = await open(ipv4, "UDP");
    const client = `${lab.outside.address(ipv4)}:${socket.local.port}`;
    const states = async () =>
      (await cliJson(lab.nodeA, "flows", "--client", client)).map((flow: { state: string }) => flow.state);
    for (let i = 0; i < 5; i++) await socket.ask();
    await sleep(2100);
    expect(await states()).toEqual(["answered"]);
    await socket.ask();
    expect(await states()).toEqual(["established"]);
  });

  it("removes many batches of flows, and gives their ids out again", async () => {
    // Lookups that draw the same source port can make a stream.
    setTimeouts(lab.nodeA, { ...NEVER, udp: 1, udpStream: 1 });
    const idsUsed = () => tablesOf(lab.nodeA).flow_table.get(0)?.idsUsed;
    const fill = async (count: number) => {
      await lookUp(lab.outside, resolver.nodePort, { count });
      await until("the flows to go", () => flowsTo(lab.nodeA, resolver.web.nodePort).length === 0);
    };
    await fill(10_000);
    const used = idsUsed();
    await fill(500);
    expect(used).toBeGreaterThan(1000);
    expect(idsUsed()).toBe(used);
  });

  it("uses no flow that is past its deadline, though the sweep has not come to it", async () => {
    setTimeouts(lab.nodeA, { ...NEVER, udp: 1 });
    // Writing the entry cancels its timer.
    const sweeper = loadNative().openMap(new Pins(lab.nodeA.bpffs).path("maps", "fl_sweeper"));
    sweeper.update(Buffer.alloc(4), Buffer.alloc(sweeper.info().valueSize));
    const socket = await open(ipv4, "UDP");
    const started = () =>
      flowsTo(lab.nodeA, web?.nodePort ?? 0).find(([key]) => key.sport === socket.local.port)?.[1].started;
    const first = started();
    await sleep(2200);
    expect(started()).toBe(first);
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    expect(started()).toBeGreaterThan(first ?? 0n);
  });
});
