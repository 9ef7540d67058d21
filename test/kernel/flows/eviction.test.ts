/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { families, type Protocol } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { holdConnections, load, loadService, lookUp } from "../../lab/load/load.ts";
import { flowsTo, tablesOf, watchDrops } from "../../lab/maps.ts";

const DEAF_PORT = 9;

describe.each(families)("$name", (family) => {
  function useSmallTable(maxFlows: number) {
    const lab = useLab({ agents: { flags: [`--max-flows=${maxFlows}`] } });
    const address = () => lab.nodeA.address(family);
    return {
      lab,
      open: (port: number, protocol: Protocol) => lab.outside.open(address(), port, { protocol }),
      flood: (mode: "flood-tcp" | "flood-udp", port: number, count: number) =>
        load(lab.outside, mode, address(), port, count),
      /** The NodePort of a Service that never answers. */
      async deaf() {
        await lab.podOnB.nft(
          `table inet deaf { chain in { type filter hook input priority 0; th dport ${DEAF_PORT} drop; }; }`,
        );
        const ports = [{ port: 80, targetPort: DEAF_PORT }];
        return (await lab.service({ type: "NodePort", backends: [lab.podOnB], ports, serve: false }))
          .nodePort;
      },
    };
  }

  describe("a table of 200 flows, under a flood", () => {
    const { lab, open, flood, deaf } = useSmallTable(200);

    it.each(["flood-tcp", "flood-udp"] as const)(
      "loses no established flow to a %s of ten times that",
      async (mode) => {
        const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
        const target = await deaf();
        const sockets = await Promise.all(
          Array.from({ length: 20 }, (_, i) => open(web.nodePort, i % 2 ? "TCP" : "UDP")),
        );
        const askAll = () => Promise.all(sockets.map((socket) => socket.ask()));
        const before = await askAll();
        expect(before.filter(({ error }) => error)).toEqual([]);

        const drops = watchDrops(lab.nodeA);
        await flood(mode, target, 2000);
        expect(drops().flow_evicted).toBeGreaterThan(1500);
        expect(await askAll()).toEqual(before);
        for (let i = 0; i < 60; i++) {
          const socket = await open(web.nodePort, i % 6 ? "TCP" : "UDP");
          expect(await socket.ask()).toHaveProperty("backend");
        }
      },
    );
  });

  describe("a table of 200 flows, full of young handshakes", () => {
    const { lab, open, flood, deaf } = useSmallTable(200);

    it("evicts those, and not the lookups that wait for an answer", async () => {
      const [waiting, target] = [await deaf(), await deaf()];
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const connection = await open(web.nodePort, "TCP");
      await flood("flood-udp", waiting, 10);
      await flood("flood-tcp", target, 2000);
      for (let i = 0; i < 3; i++) expect(await connection.ask()).toMatchObject({ backend: "pod-b" });
      expect(flowsTo(lab.nodeA, waiting)).toHaveLength(10);
    });
  });

  describe("a table of 200 flows, under short UDP", () => {
    const { lab, open, flood, deaf } = useSmallTable(200);

    it("evicts finished exchanges before older ones that wait for an answer", async () => {
      const [waiting, dns] = [await deaf(), await loadService(lab, "resolver", lab.podOnB, family)];
      await flood("flood-udp", waiting, 150);
      const drops = watchDrops(lab.nodeA);
      expect(await lookUp(lab.outside, dns.nodePort, { count: 5000 })).toEqual({ answered: 5000, lost: 0 });
      expect(flowsTo(lab.nodeA, waiting)).toHaveLength(150);
      expect(drops()).toEqual({});
    });

    it("keeps a handshake and a young stream through an unanswered flood", async () => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const [handshakes, target] = [await deaf(), await deaf()];
      const stream = await open(web.nodePort, "UDP");
      for (let i = 0; i < 3; i++) await stream.ask();
      const first = await stream.ask();
      await flood("flood-tcp", handshakes, 50);
      await flood("flood-udp", target, 1000);
      expect(flowsTo(lab.nodeA, handshakes)).toHaveLength(50);
      expect(await stream.ask()).toEqual(first);
    });

    it("gives its last place to a TCP connection, while lookups go on", async () => {
      const dns = await loadService(lab, "resolver", lab.podOnB, family);
      const web = await loadService(lab, "holder", lab.podOnB, family);
      const lookups = lookUp(lab.outside, dns.nodePort, { count: 10_000, limitMs: 20 });
      const connections = await holdConnections(lab.outside, web.nodePort, 198, 950);
      await lookups;
      expect(connections.open).toBe(198);
      await connections.close();
    });
  });

  describe("a table of 100 flows", () => {
    const { lab, open } = useSmallTable(100);

    it("is not filled by answered traffic that is not a Service's", async () => {
      const web = await lab.service({ backends: [lab.podOnB] });
      await lab.outside.serve(8080);
      for (let i = 0; i < 150; i++)
        expect(await lab.client.dial(lab.outside.address(family), 8080, { protocol: "UDP" })).toHaveProperty(
          "backend",
        );
      expect(await lab.client.dial(web.clusterIP(family), 80, { protocol: "UDP" })).toMatchObject({
        backend: "pod-b",
      });
    });

    it("is not filled by short exchanges of many datagrams", async () => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      for (let i = 0; i < 150; i++) {
        const socket = await open(web.nodePort, "UDP");
        for (let j = 0; j < 4; j++) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
      }
      expect(await (await open(web.nodePort, "TCP")).ask()).toMatchObject({ backend: "pod-b" });
    });
  });

  describe("a table of 20 flows", () => {
    const { lab } = useSmallTable(20);

    it("counts what it refuses, keeps every connection, and gives a closed one's place away at once", async () => {
      const web = await loadService(lab, "holder", lab.podOnA, family);
      const drops = watchDrops(lab.nodeA);
      for (const refusals of [1, 2]) {
        const connections = await holdConnections(lab.outside, web.nodePort, 21, 500);
        expect(connections.open).toBe(20);
        expect(drops()).toEqual({ flow_table_full: refusals });
        await connections.close();
      }
    });

    it("loses no entry and no place while two CPUs open and evict flows", async () => {
      const dns = await loadService(lab, "resolver", lab.podOnB, family);
      await Promise.all(
        [lab.outside, lab.client].map((host) => lookUp(host, dns.nodePort, { count: 20_000, limitMs: 20 })),
      );
      const entries = [...tablesOf(lab.nodeA).flows.entries()].map(([, flow]) => flow);
      const ids = entries.filter(({ translation }) => translation.side === "client").map(({ ref }) => ref.id);
      expect(entries).toHaveLength(40);
      expect(new Set(ids).size).toBe(20);
    });
  });
});
