/** Known numbers of each kind of connection, and the metrics that they give. */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { type Family, families, ipv4, type Protocol } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { tablesOf } from "../../lab/maps.ts";
import { FAST_PATH, filterOnlyPodBridge } from "../../lab/network/network.ts";
import type { Service, ServiceOptions } from "../../lab/objects/service.ts";
import type { DialOptions } from "../../lab/probe/types.ts";
import { run } from "../../lab/process.ts";
import { until } from "../../lab/wait.ts";
import { filterPort } from "../failover/support.ts";
import { carriedBy } from "../fast-path/support.ts";
import { ANSWER_BYTES, CLOSED_PORT, expectSamples, REJECTED_PORT, SILENT_PORT, silence } from "./support.ts";

const SIZE = 1000;
const served = (times: number, greetings = times) => ({
  sent: times * SIZE,
  received: times * SIZE + greetings * ANSWER_BYTES,
});

describe("with --service-metrics", () => {
  const lab = useLab({ agents: { flags: ["--service-metrics"] } });
  const balanced = (options: ServiceOptions = {}) =>
    lab.service({ type: "LoadBalancer", backends: [lab.podOnB], ...options });
  const toPort = (targetPort: number) => balanced({ ports: [{ port: 80, targetPort }], serve: false });
  beforeAll(() => silence(lab.podOnB));

  describe.each(families)("$name", (family) => {
    /** A bound socket takes the packet path: by tc from a pod, and by the slots from the node. */
    const clients = (): [Host, DialOptions][] => [
      [lab.client, {}],
      [lab.client, { bindPort: 0, bind: lab.client.address(family) }],
      [lab.nodeA, {}],
      [lab.nodeA, { bind: lab.nodeA.address(family) }],
      [lab.outside, {}],
    ];
    let nextPort = family === ipv4 ? 20_000 : 21_000;
    const dialFromAll = (web: Service, protocol: Protocol, times: number, more: DialOptions = {}) =>
      Promise.all(
        clients().flatMap(([host, { bindPort, ...options }]) =>
          Array.from({ length: times }, () =>
            host.dial(web.loadBalancerIP(family), 80, {
              ...{ protocol, size: SIZE, ...options, ...more },
              ...(bindPort === 0 && { bindPort: nextPort++ }),
            }),
          ),
        ),
      );

    it("counts TCP of a pod, the node and an outside client exactly", async () => {
      const cases: [Service, number, object][] = [
        [await balanced(), 4, { connections: 20, handshakes: 20, ...served(20) }],
        [await balanced({ backends: [lab.podOnA] }), 2, { connections: 10, handshakes: 10, ...served(10) }],
        [await toPort(CLOSED_PORT), 3, { connections: 15, refused: 15 }],
        [await toPort(REJECTED_PORT), 1, { connections: 5, refused: 5 }],
        [await toPort(SILENT_PORT), 2, { connections: 10, timeout: 10 }],
        [await balanced({ backends: [] }), 3, { no_backend: 15 }],
        [
          await balanced({ loadBalancerSourceRanges: ["192.0.2.0/24", "2001:db8:99::/64"] }),
          2,
          { denied: 10 },
        ],
      ];
      // Long enough for a SYN to be sent again.
      await Promise.all(cases.map(([web, times]) => dialFromAll(web, "TCP", times, { timeout: 1500 })));
      for (const [web, , wanted] of cases) await expectSamples(lab, web, "TCP", family, wanted);
    });

    it("counts their UDP exactly", async () => {
      const cases: [Service, number, object][] = [
        [await balanced(), 4, { connections: 20, ...served(20) }],
        [await balanced({ backends: [lab.nodeA] }), 1, { connections: 5, ...served(5) }],
        [await toPort(CLOSED_PORT), 1, { connections: 5, refused: 5, sent: 5 * SIZE }],
        [await balanced({ backends: [] }), 1, { no_backend: 5 }],
        [
          await balanced({ loadBalancerSourceRanges: ["192.0.2.0/24", "2001:db8:99::/64"] }),
          2,
          { denied: 10 },
        ],
      ];
      await Promise.all(cases.map(([web, times]) => dialFromAll(web, "UDP", times, { timeout: 300 })));
      for (const [web, , wanted] of cases) await expectSamples(lab, web, "UDP", family, wanted);
    });

    it("counts the whole of a datagram in fragments", async () => {
      const web = await balanced({ backends: [lab.podOnA] });
      for (const host of [lab.client, lab.nodeA])
        await host.dial(web.loadBalancerIP(family), 80, { protocol: "UDP", size: 4 * SIZE });
      await expectSamples(lab, web, "UDP", family, { connections: 2, ...served(8, 2) });
    });

    it("counts policy Local as denied, and a backend on the node's own network like any other", async () => {
      const local = await balanced({ internalTrafficPolicy: "Local", externalTrafficPolicy: "Local" });
      const [host, closed] = [
        await balanced({ backends: [lab.nodeA] }),
        await balanced({
          backends: [lab.nodeA],
          ports: [{ port: 80, targetPort: CLOSED_PORT }],
          serve: false,
        }),
      ];
      await Promise.all([
        lab.client.dial(local.clusterIP(family), 80),
        lab.outside.dial(local.loadBalancerIP(family), 80, { timeout: 1500 }),
        dialFromAll(host, "TCP", 2),
        dialFromAll(closed, "TCP", 2),
      ]);
      await expectSamples(lab, local, "TCP", family, { denied: 2 });
      await expectSamples(lab, host, "TCP", family, { connections: 10, handshakes: 10, ...served(10) });
      await expectSamples(lab, closed, "TCP", family, { connections: 10, refused: 10 });
    });
  });

  it("knows the answers to hundreds of SYNs that wait at once", { tags: ["ci"] }, async () => {
    const web = await toPort(7005);
    const mend = await filterPort(lab.podOnB, 7005, "drop");
    const dials = Array.from({ length: 400 }, () =>
      lab.outside.dial(web.loadBalancerIP(ipv4), 80, { timeout: 5000 }),
    );
    await expectSamples(lab, web, "TCP", ipv4, { connections: 400 });
    await mend();
    await Promise.all(dials);
    await expectSamples(lab, web, "TCP", ipv4, { connections: 400, refused: 400 });
  });

  it("counts an open connection's bytes, also over a restart, and a handshake that still hangs", {
    tags: ["ci"],
  }, async () => {
    const [web, silent] = [await balanced(), await toPort(SILENT_PORT)];
    const hosts = [lab.client, lab.nodeA, lab.outside];
    const hanging = hosts.map((host) => host.dial(silent.loadBalancerIP(ipv4), 80, { timeout: 9000 }));
    const sockets = await Promise.all(hosts.map((host) => host.open(web.loadBalancerIP(ipv4), 80)));
    const ask = () => Promise.all(sockets.map((socket) => socket.ask({ size: SIZE })));
    await ask();
    await expectSamples(lab, web, "TCP", ipv4, { connections: 3, handshakes: 3, ...served(3) });
    await expectSamples(lab, silent, "TCP", ipv4, { connections: 3, timeout: 3 });
    await lab.agent(lab.nodeA).stop("SIGKILL");
    await ask();
    await lab.startAgent(lab.nodeA);
    await Promise.all([ask(), ...hanging]);
    await expectSamples(lab, web, "TCP", ipv4, { connections: 3, handshakes: 3, ...served(9, 3) });
    await expectSamples(lab, silent, "TCP", ipv4, { connections: 3, timeout: 3 });
  });

  it("counts a connection once if it meets its backend's TIME_WAIT, and the bytes after a half-close", {
    tags: ["ci"],
  }, async () => {
    const server = `import socket
s = socket.create_server(("", 7004)); print(flush=True)
while True:
    c = s.accept()[0]
    if c.recv(1): c.recv(1); c.sendall(bytes(1000))
    c.close()`;
    // With no timestamps and a lower sequence number, the backend takes the SYN for an old one.
    const again = `import socket, sys, time
for sequence in 3000, 2000, 1000:
    c = socket.socket(); c.setsockopt(1, socket.SO_REUSEADDR, 1); c.bind(("", 23456))
    for option, value in (19, 1), (20, 2), (21, sequence), (19, 0): c.setsockopt(6, option, value)
    c.connect((sys.argv[1], 80)); c.sendall(b"ab"); c.recv(1000, socket.MSG_WAITALL); c.recv(1); c.close(); time.sleep(0.1)`;
    const half = `import socket, sys
c = socket.create_connection((sys.argv[1], 80)); c.sendall(b"a"); c.shutdown(1); c.recv(2000, socket.MSG_WAITALL)`;
    const servers = [lab.podOnA, lab.nodeA].map((host) => host.spawn(["python3", "-c", server]));
    onTestFinished(async () => void (await Promise.all(servers.map((each) => each.stop()))));
    await until("the servers", () => servers.every(({ stdout }) => stdout !== ""));
    await lab.podOnA.sysctl({ "ipv4/tcp_timestamps": 0 });
    const ports = [{ port: 80, targetPort: 7004 }];
    const inPod = await balanced({ backends: [lab.podOnA], ports, serve: false });
    const onNode = await balanced({ backends: [lab.nodeA], ports, serve: false });
    await lab.outside.run("python3", "-c", again, inPod.loadBalancerIP(ipv4));
    await lab.outside.run("python3", "-c", half, onNode.loadBalancerIP(ipv4));
    await expectSamples(lab, inPod, "TCP", ipv4, { connections: 3, handshakes: 3, sent: 6, received: 3000 });
    await expectSamples(lab, onNode, "TCP", ipv4, { connections: 1, handshakes: 1, sent: 1, received: 1000 });
  });

  it("has series only for ports with traffic, which Prometheus accepts, and forgets a deleted Service", async () => {
    const web = await balanced({ name: "brief" });
    const series = async () =>
      [...(await lab.agent(lab.nodeA).metrics())].filter(
        ([name]) => /"brief"/.test(name) && !/connections/.test(name),
      );
    expect(await series()).toEqual([]);
    await lab.client.dial(web.clusterIP(ipv4), 80);
    const all = await series();
    expect(all.filter(([name]) => !name.includes('port="tcp-80",protocol="tcp",ip_family="IPv4"'))).toEqual(
      [],
    );
    const buckets = all.filter(([name]) => name.includes("_bucket")).map(([, count]) => count);
    const [, seconds = 0] = all.find(([name]) => name.includes("_sum")) ?? [];
    const bounds = all.flatMap(([name]) => /le="([\d.]+)"/.exec(name)?.[1] ?? []).map(Number);
    expect([seconds > 0, buckets]).toEqual([true, [...bounds.map((bound) => Number(seconds <= bound)), 1]]);
    const { body } = await lab.nodeA.fetch("http://127.0.0.1:10249/metrics");
    await run(
      "promtool",
      ["check", "metrics"],
      `${body.match(/^(# \w+ )?fairlead_service_.*$/gm)?.join("\n")}\n`,
    );

    const ids = [...tablesOf(lab.nodeA).names.entries()].flatMap(([id, { name }]) =>
      name === "brief" ? id : [],
    );
    await web.delete();
    expect(await series()).toEqual([]);
    await until(
      "the sweep",
      () =>
        ![...tablesOf(lab.nodeA).traffic.entries()].some(([, { backend }]) => ids.includes(backend.service)),
      15_000,
    );
  });

  it("has a table that nft can save and load again", async () => {
    const saved = await lab.nodeA.run("nft", "list", "table", "inet", "fairlead");
    expect(saved).toContain("traffic_refused");
    await lab.router.nft(saved);
    await lab.router.nft("delete table inet fairlead");
    expect(lab.agent(lab.nodeA).complaints).toEqual([]);
  });

  it("goes on counting UDP when the table has been written anew", { tags: ["ci"] }, async () => {
    const web = await balanced();
    const dial = () => lab.client.dial(web.clusterIP(ipv4), 80, { protocol: "UDP", size: SIZE });
    await dial();
    await expectSamples(lab, web, "UDP", ipv4, { connections: 1, ...served(1) });
    tablesOf(lab.nodeA).traffic_till.set(0, 0n);
    await lab.nodeA.nft("delete table inet fairlead");
    await until("the table", async () => (await lab.nodeA.run("nft", "list", "tables")).includes("fairlead"));
    await Promise.all([dial(), dial()]);
    await expectSamples(lab, web, "UDP", ipv4, { connections: 3, ...served(3) });
  });
});

describe("with the cache", () => {
  const lab = useLab({ agents: { flags: ["--service-metrics", ...FAST_PATH] } });

  it.each(families)("counts the bytes that it carries, $name", async (family: Family) => {
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
    for (const protocol of ["TCP", "UDP"] as const) {
      for (const host of [lab.client, lab.outside]) {
        const [before, socket] = [
          carriedBy(lab.nodeA),
          await host.open(web.loadBalancerIP(family), 80, { protocol }),
        ];
        for (let i = 0; i < 50; i++) await socket.ask({ size: SIZE });
        expect(carriedBy(lab.nodeA) - before).toBeGreaterThan(50);
      }
      const handshakes = protocol === "TCP" ? { handshakes: 2 } : {};
      await expectSamples(lab, web, protocol, family, {
        connections: 2,
        ...handshakes,
        ...served(100, protocol === "TCP" ? 2 : 100),
      });
    }
  });
});

describe("with a VIP on a macvlan above a bridge", { tags: ["ci"] }, () => {
  const lab = useLab({ cni: "routed", uplink: "bridged", agents: { flags: ["--service-metrics"] } });

  it("counts bytes once, though they pass two hooks", async () => {
    const MAC = "00:00:5e:00:01:01";
    await filterOnlyPodBridge(lab.nodeA, "routed");
    await lab.nodeA.ip(`link add vrrp0 link eth0 address ${MAC} up type macvlan mode bridge`);
    await lab.nodeA.sysctl({ "ipv4/conf/vrrp0/rp_filter": 2 });
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
    const vip = web.loadBalancerIP(ipv4);
    await lab.nodeA.ip(`address add ${vip}/32 dev vrrp0`);
    await lab.router.ip(`route add ${vip}/32 dev lan`, `neigh replace ${vip} lladdr ${MAC} dev lan`);
    const ifindex = Number.parseInt(await lab.nodeA.run("ip", "link", "show", "vrrp0"), 10);
    await until("its hook", () => tablesOf(lab.nodeA).devices.get(ifindex));
    for (const protocol of ["UDP", "TCP"] as const) await lab.outside.dial(vip, 80, { protocol, size: SIZE });
    await expectSamples(lab, web, "UDP", ipv4, { connections: 1, ...served(1) });
    await expectSamples(lab, web, "TCP", ipv4, { connections: 1, handshakes: 1, ...served(1) });
  });
});
