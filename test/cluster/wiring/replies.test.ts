import { describe, expect, it } from "vitest";
import { hold, transports } from "../../kernel/sharing/support.ts";
import { inPodRange } from "../../lab/addresses.ts";
import { pathsFrom, pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { use } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { Lab } from "../../lab/lab.ts";
import { cnis } from "../../lab/network/network.ts";
import { addSecondNetwork, addSecondRouter, secondRouterOf, useOneWayTunnel } from "./set-ups.ts";

const onBoth = useBothProxies();
const HIDE = { "fairlead/client-address": "hide" };

for (const [setting, flags, annotations] of [
  ["--client-address=hide", ["--client-address=hide"], {}],
  ["the annotation", [], HIDE],
] as const) {
  onBoth(
    `a backend whose default route is a second network, with ${setting}`,
    { cni: "bridge", flags, prepare: addSecondNetwork },
    (cluster) => {
      it("answers outside clients through its own node", async () => {
        const { podOnA } = cluster.lab;
        const web = await cluster.service({ backends: [podOnA], annotations });
        expect(await cluster.faults(web, podOnA, pathsFrom("outside"))).toEqual([]);
      });
    },
  );
}

describe.each(cnis)("--client-address=hide, %s", (cni) => {
  const lab = use(() => Lab.start({ cni, agents: { flags: ["--client-address=hide"] } }));

  it.each(transports)(
    "hides outside clients, but not under policy Local, auto or a hostPort, $name",
    async ({ family, protocol }) => {
      const backends = [lab.podOnA];
      const [hidden, local, auto, hostPort] = await Promise.all([
        lab.service({ type: "NodePort", backends }),
        lab.service({ type: "NodePort", backends, externalTrafficPolicy: "Local" }),
        lab.service({ type: "NodePort", backends, annotations: { "fairlead/client-address": "auto" } }),
        lab.hostPort({ pod: lab.podOnA }),
      ]);
      const seen = async (port: number, from: Host = lab.outside) =>
        (await from.dial(lab.nodeA.address(family), port, { protocol })).client;
      const node = cni === "bridge" ? inPodRange(1, 1) : lab.nodeA.addresses;
      expect(await seen(hidden.nodePort)).toBe(node[family.name]);
      expect(await seen(hidden.nodePort, lab.client)).toBe(lab.client.address(family));
      for (const port of [local.nodePort, auto.nodePort, hostPort.port])
        expect(await seen(port)).toBe(lab.outside.address(family));
    },
  );
});

const toBalancer = pathsNamed(/^(externalIP|load balancer IP) from outside/);

onBoth(
  "requests by a one-way tunnel",
  { flags: ["--reply-path=route"], rpFilter: 2, prepare: useOneWayTunnel },
  (cluster, isFairlead) => {
    it("answers by the default route", async () => {
      expect(await cluster.faultsTo(undefined, toBalancer)).toEqual([]);
    });

    if (!isFairlead) return;
    it.each(transports)("refuses by the default route too, $name", async ({ family, protocol }) => {
      const empty = await cluster.service({ backends: [] });
      const answer = await cluster.lab.outside.dial(empty.loadBalancerIP(family), empty.port, { protocol });
      expect(answer).toEqual({ error: "ECONNREFUSED" });
    });
  },
);

onBoth(
  "two routers on one LAN",
  { cni: "routed", flags: ["--reply-path=sender"], prepare: addSecondRouter },
  (cluster, isFairlead) => {
    it("answers each client by its own router", async () => {
      const bySecond = toBalancer.map((path) => ({
        ...path,
        name: `${path.name} by the second`,
        from: secondRouterOf,
      }));
      expect(await cluster.faultsTo(undefined, [...toBalancer, ...bySecond])).toEqual([]);
    });

    it("carries a datagram in fragments", async () => {
      const { podOnA, podOnB } = cluster.lab;
      const paths = toBalancer.map((path) => ({ ...path, from: secondRouterOf }));
      expect(await cluster.faultsTo([podOnA, podOnB], paths, { size: 5000 })).toEqual([]);
    });

    if (!isFairlead) return;
    it.each(transports)("follows a flow to a new sender, $name", async ({ family, protocol }) => {
      const { lab } = cluster;
      const router = secondRouterOf(lab);
      const web = await cluster.service({ backends: [lab.podOnB] });
      const socket = await hold(router, web.loadBalancerIP(family), web.port, { protocol });
      expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
      await router.ip(`link set eth0 address 02:00:00:03:0${family.bits % 9}:0${protocol === "TCP" ? 1 : 2}`);
      expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    });

    it("needs no mark for that", async () => {
      await cluster.lab.nodeA.nft("delete table inet routers");
      const paths = toBalancer.map((path) => ({ ...path, from: secondRouterOf }));
      expect(await cluster.faultsTo(undefined, paths, { size: 5000 })).toEqual([]);
    });
  },
);
