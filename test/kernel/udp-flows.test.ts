import { describe, expect, it } from "vitest";
import { type Family, families } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { load } from "../lab/load/load.ts";
import { tablesOf } from "../lab/maps.ts";
import { cnis, keepBusy } from "../lab/network/network.ts";
import type { Pod } from "../lab/network/node.ts";
import type { Server, Socket } from "../lab/probe/types.ts";
import { hostPortPaths, type Path, servicePaths } from "../lab/table.ts";
import { until } from "../lab/wait.ts";

const SILENT_PORT = 8081;

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  const silent = new Map<Pod, Promise<Server>>();
  const listener = (pod: Pod) => {
    if (!silent.has(pod)) silent.set(pod, pod.serve(SILENT_PORT, { silent: true }));
    return silent.get(pod) as Promise<Server>;
  };

  /** A connected and an unconnected socket for each path. They stay open for the whole test. */
  async function openAll<T>(paths: readonly Path<T>[], target: T, family: Family) {
    const sockets = new Map<string, Socket>();
    for (const path of paths) {
      for (const connected of [true, false]) {
        const socket = await path
          .from(lab)
          .open(...path.to(lab, target, family), { protocol: "UDP", connected });
        sockets.set(`${path.name}${connected ? ", connected" : ""}`, socket);
      }
    }
    return sockets;
  }

  async function expectAnswers(sockets: Map<string, Socket>, pod: { name: string }) {
    const answers = await Promise.all(
      [...sockets].map(async ([name, socket]) => {
        const first = await socket.ask();
        // The next change then finds the flow in the cache, if that is on.
        await keepBusy(socket);
        return [name, first.backend ?? first.error];
      }),
    );
    expect(answers).toEqual([...sockets.keys()].map((name) => [name, pod.name]));
  }

  let round = 0;
  async function expectDelivery(sockets: Map<string, Socket>, pod: Pod) {
    const server = await listener(pod);
    const texts = [...sockets.keys()].map((name) => `${round} ${name}`);
    round++;
    for (const [i, socket] of [...sockets.values()].entries())
      expect(await socket.send({ text: texts[i] })).toEqual({});
    const missing = async () => {
      const seen = (await server.received()).map(({ text }) => text);
      return texts.filter((text) => !seen.includes(text));
    };
    await until("the datagrams", async () => (await missing()).length === 0, 1000).catch(() => {});
    expect(await missing()).toEqual([]);
  }

  const shout = (sockets: Map<string, Socket>) =>
    Promise.all([...sockets.values()].map((s) => s.ask({ timeout: 100 })));

  describe.each(families)("$name", (family) => {
    describe.each([
      { name: "answered", targetPort: 8080, serve: true, reaches: expectAnswers },
      { name: "one-way", targetPort: SILENT_PORT, serve: false, reaches: expectDelivery },
    ])("a long-lived socket, $name,", ({ targetPort, serve, reaches }) => {
      it("follows its Service from before it exists, to new backends, and across 1, 0, 1", async () => {
        const web = await lab.service({
          type: "LoadBalancer",
          externalIPs: true,
          ports: [{ port: 80, targetPort }],
          serve,
        });
        await web.delete();
        const sockets = await openAll(servicePaths, web, family);
        await shout(sockets);

        for (const pod of [lab.podOnB, lab.podOnA, undefined, lab.podOnB, undefined, lab.podOnB]) {
          await web.setBackends(pod ? [pod] : []);
          await (pod ? reaches(sockets, pod) : shout(sockets));
        }
      });

      it("follows a hostPort from before it exists, and to the pod's replacement", async () => {
        const old = await lab.addPod(lab.nodeA);
        const hostPort = await lab.hostPort({ pod: old, containerPort: targetPort, serve });
        await hostPort.delete();
        const sockets = await openAll(hostPortPaths, hostPort, family);
        await shout(sockets);

        await hostPort.setPod(old);
        await reaches(sockets, old);
        await old.remove();
        await hostPort.setPod(lab.podOnA);
        await reaches(sockets, lab.podOnA);
      });
    });

    it("keeps a flow on its backend while that serves, as others come and go", async () => {
      const web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] });
      const sockets = await openAll(servicePaths, web, family);
      await expectAnswers(sockets, lab.podOnB);
      const draining = { host: lab.podOnB, conditions: { ready: false, serving: true, terminating: true } };
      for (const backends of [
        [lab.podOnA, lab.nodeB, lab.podOnB],
        [lab.podOnB, lab.nodeB],
        [lab.podOnA, draining],
      ]) {
        await web.setBackends(backends);
        await expectAnswers(sockets, lab.podOnB);
      }
      await web.setBackends([
        lab.podOnA,
        { ...draining, conditions: { ...draining.conditions, serving: false } },
      ]);
      await expectAnswers(sockets, lab.podOnA);
    });

    it("serves a Service whose backend is another Service's frontend", async () => {
      const address = lab.nodeB.address(family);
      await lab.service({
        families: [family],
        externalIPs: [address],
        ports: [{ port: 8090 }],
        backends: [lab.podOnB],
      });
      const web = await lab.service({
        ports: [{ port: 80, targetPort: 8090 }],
        backends: [lab.nodeB],
        serve: false,
      });
      expect(await lab.client.dial(web.clusterIP(family), 80, { protocol: "UDP" })).toMatchObject({
        backend: "pod-b",
      });
    });

    it("lets the node and its pods answer a peer that sends from a frontend's address and port", async () => {
      const peer = { protocol: "UDP", bind: lab.outside.address(family), bindPort: 5182 } as const;
      await lab.service({
        families: [family],
        externalIPs: [peer.bind],
        ports: [{ port: 5182 }],
        backends: [lab.podOnB],
      });
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
      const server = await lab.nodeA.serve(5183);
      expect(await lab.outside.dial(lab.nodeA.address(family), 5183, peer)).toMatchObject({
        backend: "node-a",
      });
      expect(await lab.outside.dial(lab.nodeA.address(family), web.nodePort, peer)).toMatchObject({
        backend: "pod-a",
      });
      await server.close();
    });

    it("leaves a peer's answers to the node's socket that has sent to it from a NodePort", async () => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      await lab.outside.backendServer(5184);
      const socket = await lab.nodeA.open(lab.outside.address(family), 5184, {
        protocol: "UDP",
        bindPort: web.nodePort,
      });
      expect(await socket.ask()).toMatchObject({ backend: "outside" });
      await socket.close();
    });

    it("delivers the node's first datagram to a next hop whose MAC address is not known yet", async () => {
      for (const pod of [lab.podOnA, lab.podOnB]) {
        const web = await lab.service({ type: "NodePort", backends: [pod] });
        for (const [address, port] of [
          [web.clusterIP(family), web.port],
          [family.loopback, web.nodePort],
        ] as const) {
          await lab.nodeA.sh("ip -4 neighbour flush all; ip -6 neighbour flush all");
          expect(
            await lab.nodeA.dial(address, port, { protocol: "UDP" }),
            `${pod.name} at ${address}`,
          ).toMatchObject({ backend: pod.name });
        }
      }
    });

    it("lets go of a flow when its Service is deleted", async () => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const socket = await lab.outside.open(lab.nodeA.address(family), web.nodePort, { protocol: "UDP" });
      expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
      await web.delete();
      expect(await socket.ask()).toEqual({ error: "ECONNREFUSED" });
    });

    it.each(["client", "outside"] as const)(
      "gives one backend to two first packets that race, from %s",
      async (from) => {
        const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
        // A packet that waits for a neighbour is sent later, from one CPU.
        await load(lab[from], "race", lab.nodeA.address(family), web.nodePort, 20);
        const result = await load(lab[from], "race", lab.nodeA.address(family), web.nodePort, 300);
        expect(result).toEqual({ answered: 300, agreed: 300 });
      },
    );
  });

  it("moves a flow on a change of the maps alone, with no agent", async () => {
    const spare = { host: lab.podOnA, conditions: { ready: false, serving: true, terminating: true } };
    const web = await lab.service({ backends: [lab.podOnB, spare] });
    const sockets = await Promise.all(
      families.map((f) => lab.client.open(web.clusterIP(f), web.port, { protocol: "UDP" })),
    );
    await lab.agent(lab.nodeA).stop();
    const { frontends, slots, backends, version } = tablesOf(lab.nodeA);
    version.set(0, 0n);

    for (const [i, family] of families.entries()) {
      expect(await sockets[i]?.ask()).toMatchObject({ backend: "pod-b" });
      const service =
        frontends.get({ addr: web.clusterIP(family), port: 80, protocol: "udp", match: "address" })
          ?.service ?? 0;
      slots.set({ service, set: "cluster", slot: 0 }, { addr: lab.podOnA.address(family), port: 8080 });
      backends.delete({ service, endpoint: { addr: lab.podOnB.address(family), port: 8080 } });
      expect(await sockets[i]?.ask()).toMatchObject({ backend: "pod-a" });
    }
  });
});
