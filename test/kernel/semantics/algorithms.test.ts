import { describe, expect, it } from "vitest";
import { openConnections } from "../../../src/features/algorithms/maps.ts";
import { cliJson } from "../../lab/cli.ts";
import { type Family, families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { Socket } from "../../lab/probe/types.ts";
import { until } from "../../lab/wait.ts";

describe("round-robin and least-connections", { tags: ["ci"] }, () => {
  const flags = ["--proxy-mode=ipvs", "--ipvs-sync-period=1s", "--ipvs-scheduler=wlc", "--max-flows=128"];
  const lab = useLab({ cni: "routed", agents: { flags } });
  let targetPort = 8100;
  const balanced = (options = {}, protocol: "TCP" | "UDP" = "TCP") =>
    lab.service({
      type: "NodePort",
      ports: [{ port: 80, protocol, targetPort: targetPort++ }],
      backends: [lab.podOnA, lab.podOnB],
      ...options,
    });
  const open = (from: Host, web: Service, family: Family = ipv4) =>
    from === lab.outside
      ? from.open(lab.nodeA.address(family), web.nodePort)
      : from.open(web.clusterIP(family), 80);
  /** Of pod-a and of pod-b. */
  const counts = (web: Service, family: Family = ipv4) =>
    [lab.podOnA, lab.podOnB].map((pod) => {
      const [{ targetPort: port = 0, protocol = "" } = {}] = web.ports;
      const backend = { addr: pod.address(family), port, protocol: protocol.toLowerCase() as "tcp", pod: 0 };
      return openConnections(tablesOf(lab.nodeA), backend);
    });
  const total = (web: Service, count: number) =>
    until(`${count} open connections`, () => counts(web).reduce((a, b) => a + b) === count);
  async function openMany(web: Service, from: readonly Host[], each: number, family: Family = ipv4) {
    const sockets: Socket[] = [];
    for (const host of from) for (let i = 0; i < each; i++) sockets.push(await open(host, web, family));
    return sockets;
  }

  it("logs the algorithm that the IPVS scheduler gave", async () => {
    await lab.agent(lab.nodeA).logged(/algorithm is least-connections.*wlc/);
    expect(lab.agent(lab.nodeA).complaints).toEqual([]);
  });

  it.each(["TCP", "UDP"] as const)("takes %s backends in turn, on both paths together", async (protocol) => {
    const backends = [lab.podOnA, lab.podOnB, lab.nodeB];
    const web = await balanced({ backends, annotations: { "fairlead/algorithm": "round-robin" } }, protocol);
    const picks = [];
    for (let i = 0; i < 12; i++) {
      const dial =
        i % 2
          ? lab.client.dial(web.clusterIP(ipv4), 80, { protocol })
          : lab.outside.dial(lab.nodeA.address(ipv4), web.nodePort, { protocol });
      picks.push((await dial).backend);
    }
    expect(picks.slice(0, 3).sort()).toEqual(["node-b", "pod-a", "pod-b"]);
    expect(picks.slice(3)).toEqual(picks.slice(0, 9));
  });

  it.each(families)("gives each new connection to the backend with fewer, $name", async (family) => {
    const web = await balanced({ backends: [lab.podOnA] });
    const first = await openMany(web, [lab.client, lab.outside], 3, family);
    await web.setBackends([lab.podOnA, lab.podOnB]);
    const second = await openMany(web, [lab.nodeA, lab.outside], 3, family);
    for (const socket of second) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    expect(counts(web, family)).toEqual([6, 6]);
    const views = await cliJson(lab.nodeA, "services", web.name);
    expect(views.find((view: { family: string }) => view.family === family.name).backends).toMatchObject([
      { open: 6 },
      { open: 6 },
    ]);
    for (const socket of [...first, ...second]) await socket.close();
    await until("no open connection", () => counts(web, family).join() === "0,0");
  });

  it.each(["all", "host"])(
    "counts right over resets, half-closes and a killed client, socket-lb %s",
    async (scope) => {
      const web = await balanced({ annotations: { "fairlead/socket-lb": scope } });
      const doomed = await lab.addPod(lab.nodeA);
      const [reset, halfClosed] = await openMany(web, [lab.client, doomed], 2);
      await total(web, 4);
      await reset?.reset();
      await total(web, 3);
      await halfClosed?.halfClose();
      await total(web, 2);
      await doomed.sh(`echo 1 >${doomed.cgroup}/cgroup.kill`).catch(() => {});
      await total(web, 0);
    },
  );

  it.each([
    { how: "in one change", between: [] },
    { how: "with no UID, after a gap", between: [[]] },
  ])("gives a new pod at a dead pod's address its share: $how", async ({ between }) => {
    const pod = (uid: string) => ({ host: lab.podOnB, ...(between.length === 0 && { targetRef: { uid } }) });
    const web = await balanced({ backends: [pod("dead")], families: [ipv4] });
    const idle = await openMany(web, [lab.client, lab.outside], 3);
    for (const backends of [...between, [lab.podOnA, pod("new")]]) await web.setBackends(backends);
    const shown = async () => (await cliJson(lab.nodeA, "services", web.name))[0].backends;
    await openMany(web, [lab.client, lab.outside], 2);
    expect(await shown()).toMatchObject([{ open: 2 }, { open: 2 }]);
    for (const socket of idle) await socket.reset();
    expect(await shown()).toMatchObject([{ open: 2 }, { open: 2 }]);
  });

  it("stops counting what is refused, never answered, or over", async () => {
    const [tcp, udp] = [await balanced({ serve: false }), await balanced({}, "UDP")];
    await lab.podOnB.nft(
      `table inet silent {\nchain input {\ntype filter hook input priority 0\ntcp dport ${tcp.ports[0]?.targetPort} drop\n}\n}`,
    );
    const dials = [1, 2, 3, 4].flatMap(() => [
      lab.client.dial(tcp.clusterIP(ipv4), 80),
      lab.outside.dial(lab.nodeA.address(ipv4), tcp.nodePort),
    ]);
    expect(new Set((await Promise.all(dials)).map(({ error }) => error))).toEqual(
      new Set(["ECONNREFUSED", "timeout"]),
    );
    await lab.client.dial(udp.clusterIP(ipv4), 80, { protocol: "UDP" });
    expect(counts(udp).sort()).toEqual([0, 1]);
    await Promise.all([total(tcp, 0), total(udp, 0)]);
  });

  it("counts right while its map is full", async () => {
    const web = await balanced({}, "UDP");
    const dial = () => lab.client.dial(web.clusterIP(ipv4), 80, { protocol: "UDP" });
    for (let i = 0; i < 8; i++) await Promise.all(Array.from({ length: 50 }, dial));
    expect(counts(web).reduce((a, b) => a + b)).toBeLessThanOrEqual(128);
    await total(web, 0);
  });

  it("counts right over restarts, also into new maps, and forgets a backend that is gone", async () => {
    const web = await balanced({ families: [ipv4] });
    const sockets = await openMany(web, [lab.client, lab.outside], 4);
    await lab.agent(lab.nodeA).stop("SIGKILL");
    for (const socket of [sockets.shift(), sockets.pop()]) await socket?.close();
    await total(web, 6);
    await lab.startAgent(lab.nodeA, { flags: [...flags, "--max-flows=256"] });
    for (const socket of sockets) expect(await socket.ask()).toHaveProperty("backend");
    await total(web, 6);

    await web.delete();
    await total(web, 0);
  });
});
