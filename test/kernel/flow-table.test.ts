import { describe, expect, it } from "vitest";
import type { Settings } from "../../src/datapath/layout.ts";
import { families } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { greeter, load } from "../lab/load/load.ts";
import { flowsTo, tablesOf, watchDrops } from "../lab/maps.ts";
import { until } from "../lab/wait.ts";

describe("expiry", () => {
  const lab = useLab();

  it("has the timeouts of kube-proxy and conntrack", () => {
    expect(tablesOf(lab.nodeA).settings.get(0)?.seconds).toMatchObject({
      tcpEstablished: 24 * 3600,
      tcpHalfClosed: 3600,
      udp: 30,
      udpStream: 120,
    });
  });

  it("ends each flow by its own state's timeout, with the agent stopped", async () => {
    await lab.podOnB.serve(8082, { holdOpen: true });
    const ports = [{ port: 80, targetPort: 8082 }];
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB], ports, serve: false });
    await lab.agent(lab.nodeA).stop();
    const { settings, flows } = tablesOf(lab.nodeA);
    const seconds = {
      tcpOpening: 1,
      tcpClosed: 1,
      udp: 1,
      udpStream: 3,
      tcpHalfClosed: 5,
      tcpEstablished: 7,
    };
    settings.set(0, { ...(settings.get(0) as Settings), seconds });

    const names = new Map<string, string>();
    for (const family of families) {
      const open = async (name: string, protocol: "TCP" | "UDP") => {
        const socket = await lab.outside.open(lab.nodeA.address(family), web.nodePort, { protocol });
        names.set(`${family.name === "IPv6"} ${protocol.toLowerCase()} ${socket.local.port}`, name);
        expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
        return socket;
      };
      await (await open("closed", "TCP")).reset();
      await open("datagram", "UDP");
      await (await open("stream", "UDP")).ask();
      await (await open("half-closed", "TCP")).halfClose();
      await open("idle", "TCP");
    }
    const alive = () =>
      flowsTo(lab.nodeA, web.nodePort).map(([k]) =>
        names.get(`${k.src.includes(":")} ${k.protocol} ${k.sport}`),
      );
    const service = flowsTo(lab.nodeA, web.nodePort).map(([, flow]) => flow.translation.service);

    for (const left of [["half-closed", "idle", "stream"], ["half-closed", "idle"], ["idle"], []]) {
      await until(`only ${left} to be left`, () => alive().length <= 2 * left.length);
      expect(alive().sort()).toEqual(left.flatMap((name) => [name, name]));
    }
    expect([...flows.entries()].filter(([, flow]) => service.includes(flow.translation.service))).toEqual([]);
  });
});

describe.each(families)("$name", (family) => {
  describe("with the default sizes", () => {
    const lab = useLab({ cni: "routed" });

    it("serves 200,000 short connections from outside to one remote backend", {
      timeout: 240_000,
    }, async () => {
      // The backend's node has the machine's conntrack limit, which is not what is under test.
      await lab.nodeB.nft("flush ruleset");
      await greeter(lab.podOnB, lab.podOnB.address(family), 8083);
      const ports = [{ port: 80, targetPort: 8083 }];
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB], ports, serve: false });
      const drops = watchDrops(lab.nodeA);
      const result = await load(lab.outside, "churn", lab.nodeA.address(family), web.nodePort, 200_000);
      expect(result).toEqual({ succeeded: 200_000, errno: 0 });
      expect(drops()).toEqual({});
    });
  });

  describe("with a table of 200 flows", () => {
    const lab = useLab({ agents: { flags: ["--max-flows=200"] } });
    const open = (port: number, protocol: "TCP" | "UDP") =>
      lab.outside.open(lab.nodeA.address(family), port, { protocol });

    it.each(["flood-tcp", "flood-udp"] as const)(
      "loses no established flow to a %s of ten times that",
      async (mode) => {
        await lab.podOnB.nft(
          "table inet deaf { chain in { type filter hook input priority 0; th dport 9 drop; }; }",
        );
        const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
        const ports = [{ port: 80, targetPort: 9 }];
        const deaf = await lab.service({ type: "NodePort", backends: [lab.podOnB], ports, serve: false });
        const sockets = await Promise.all(
          Array.from({ length: 20 }, (_, i) => open(web.nodePort, i % 2 ? "TCP" : "UDP")),
        );
        const askAll = () => Promise.all(sockets.map((socket) => socket.ask()));
        const before = await askAll();
        expect(before.filter(({ error }) => error)).toEqual([]);

        const drops = watchDrops(lab.nodeA);
        await load(lab.outside, mode, lab.nodeA.address(family), deaf.nodePort, 2000);
        expect(drops().flow_evicted).toBeGreaterThan(1500);
        expect(await askAll()).toEqual(before);
        for (let i = 0; i < 60; i++) {
          const socket = await open(web.nodePort, i % 6 ? "TCP" : "UDP");
          expect(await socket.ask()).toHaveProperty("backend");
        }
      },
    );
  });

  describe("with a table of 100 flows and 40 NAT ports", () => {
    const lab = useLab({ agents: { flags: ["--max-flows=100", "--nat-port-range=12000-12039"] } });

    it("serves a backend again straight after a flood has taken all its ports", async () => {
      // Conntrack on the backend's node remembers each SYN, and may call the next on that port invalid.
      await lab.nodeB.nft("flush ruleset");
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      await lab.podOnB.nft(
        "table inet deaf { chain in { type filter hook input priority 0; th dport 8080 drop; }; }",
      );
      await load(lab.outside, "flood-tcp", lab.nodeA.address(family), web.nodePort, 400);
      await lab.podOnB.nft("delete table inet deaf");
      for (let i = 0; i < 10; i++) {
        expect(await lab.outside.dial(lab.nodeA.address(family), web.nodePort)).toMatchObject({
          backend: "pod-b",
        });
      }
    });

    it("is not filled by answered traffic that is not a Service's", async () => {
      const web = await lab.service({ backends: [lab.podOnB] });
      await lab.outside.serve(8080);
      for (let i = 0; i < 150; i++) {
        expect(await lab.client.dial(lab.outside.address(family), 8080, { protocol: "UDP" })).toHaveProperty(
          "backend",
        );
      }
      expect(await lab.client.dial(web.clusterIP(family), 80, { protocol: "UDP" })).toMatchObject({
        backend: "pod-b",
      });
    });
  });

  describe("with a table of 20 flows and 4 NAT ports", () => {
    const lab = useLab({ agents: { flags: ["--max-flows=20", "--nat-port-range=12000-12003"] } });
    const open = (port: number) => lab.outside.open(lab.nodeA.address(family), port, { timeout: 200 });

    it("counts a full port range, and reuses a closed flow's port at once", async () => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const sockets = [];
      for (let i = 0; i < 4; i++) sockets.push(await open(web.nodePort));
      const drops = watchDrops(lab.nodeA);
      await expect(open(web.nodePort)).rejects.toThrow("timeout");
      expect(drops()).toEqual({ no_nat_port: 1 });
      await sockets[0]?.reset();
      expect(await (await open(web.nodePort)).ask()).toMatchObject({ backend: "pod-b" });
    });

    it("counts a full table, and keeps every connection in it", async () => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
      const drops = watchDrops(lab.nodeA);
      const sockets = [];
      for (let i = 0; i < 21 && !drops().flow_table_full; i++)
        sockets.push(await open(web.nodePort).catch(() => undefined));
      expect(drops()).toEqual({ flow_table_full: 1 });
      expect(sockets.pop()).toBeUndefined();
      expect(sockets.length).toBeGreaterThan(10);
      for (const socket of sockets) expect(await socket?.ask()).toMatchObject({ backend: "pod-a" });
    });
  });
});
