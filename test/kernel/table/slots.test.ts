/** @module-tag ci */
/** Packets that no BPF hook sees: the node's own UDP and bound TCP, and those of a device with no hook. */

import { describe, expect, it, onTestFinished } from "vitest";
import { cycle } from "../../lab/addresses.ts";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { watchDrops } from "../../lab/maps.ts";
import { cnis } from "../../lab/network/network.ts";
import type { ServiceOptions } from "../../lab/objects/service.ts";
import { slowdown, until } from "../../lab/wait.ts";
import { answers, balancer, clusterIP, externalIP, onNode, outcome } from "../semantics/support.ts";
import { transports } from "../sharing/support.ts";
import { addBackends } from "./support.ts";

const silent = { timeout: 300 * slowdown };

describe("the node's own packets", () => {
  const lab = useLab();
  const nextPort = cycle(20_000, 29_999);

  it.each([5, 64])("reach each of %i backends", async (count) => {
    const web = await lab.service();
    const names = [...(await addBackends(lab, web, count)).keys()];
    for (const { family, protocol, name } of transports) {
      const missing = new Set(names);
      // A port always gets the same slot. The chance that 1,600 of them miss one of 64 is 1 in a billion.
      for (let batch = 0; batch < 100 && missing.size > 0; batch++) {
        const dial = () => outcome(lab.nodeA, clusterIP(web)(family), { protocol, bindPort: nextPort() });
        for (const backend of await Promise.all(Array.from({ length: 16 }, dial))) {
          expect(names).toContain(backend);
          missing.delete(backend);
        }
      }
      expect([...missing], name).toEqual([]);
    }
  });

  it("keep their affinity over a restart and as backends come, and leave one that goes", async () => {
    const web = await lab.service({ type: "NodePort", sessionAffinity: "ClientIP" });
    const backends = await addBackends(lab, web, 6);
    const round = () =>
      Promise.all(
        transports.map(async ({ family, protocol }) => {
          const targets = [clusterIP(web)(family), [family.loopback, web.nodePort] as const];
          const dials = targets.flatMap((to) =>
            [{}, { bindPort: nextPort() }].map((how) => outcome(lab.nodeA, to, { protocol, ...how })),
          );
          return [...new Set(await Promise.all(dials))].join();
        }),
      );
    const first = await round();
    for (const name of first) expect([...backends.keys()]).toContain(name);
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA);
    await addBackends(lab, web, 6);
    expect(await round()).toEqual(first);
    await lab.delete(...[...new Set(first)].flatMap((name) => backends.get(name) ?? []));
    for (const name of await round()) {
      expect(name).toMatch(/^port-\d+$/);
      expect(first).not.toContain(name);
    }
  });

  it("are counted, and show in monitor", async () => {
    const [web, empty] = await Promise.all([lab.service({ backends: [lab.podOnB] }), lab.service()]);
    const monitor = cli(lab.nodeA, "monitor", "-o", "json");
    onTestFinished(async () => void (await monitor.stop()));
    await until("the monitor", () => monitor.stderr.includes("Listening"));
    const drops = watchDrops(lab.nodeA);
    const wanted: object[] = [];
    for (const { family, protocol } of transports) {
      const bindPort = nextPort();
      const common = {
        protocol: protocol.toLowerCase(),
        client: addressPort(lab.nodeA.address(family), bindPort),
      };
      expect(await outcome(lab.nodeA, clusterIP(web)(family), { protocol, bindPort })).toBe("pod-b");
      expect(await outcome(lab.nodeA, clusterIP(empty)(family), { protocol, bindPort })).toBe("refused");
      const backend = addressPort(lab.podOnB.address(family), 8080);
      wanted.push({ ...common, type: "flow", service: `default/${web.name}`, origin: "node", backend });
      wanted.push({ ...common, type: "drop", service: `default/${empty.name}`, reason: "no_backend" });
    }
    const events = () =>
      monitor.stdout
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    await until("the events", () => events().length >= wanted.length);
    expect(events()).toEqual(expect.arrayContaining(wanted.map((event) => expect.objectContaining(event))));
    expect(events().length).toBe(wanted.length);
    expect(drops()).toEqual({ no_backend: 4 });
    expect((await cliJson(lab.nodeA, "status")).drops.no_backend).toBeGreaterThanOrEqual(4);
    expect(await cliJson(lab.nodeA, "services", web.name)).toMatchObject(Array(4).fill({ connections: 1 }));
  });
});

describe.each(cnis.flatMap((cni) => [true, false].map((podRange) => ({ cni, podRange }))))(
  "devices with no hook, $cni, pod range known: $podRange",
  ({ cni, podRange }) => {
    const flags = ["--socket-lb=host", ...(podRange ? [] : ["--cluster-cidr="])];
    const lab = useLab({ cni, agents: { flags } });

    it("admit, deny and masquerade the same clients as hooked ones", async () => {
      const only = (host: Host) => families.map((family) => `${host.address(family)}/${family.bits}`);
      const external = { type: "LoadBalancer", externalIPs: true } as const;
      const services = await Promise.all(
        [lab.podOnA, lab.podOnB].flatMap((pod) =>
          (
            [
              {},
              { externalTrafficPolicy: "Local" },
              { internalTrafficPolicy: "Local" },
              { loadBalancerSourceRanges: only(lab.client) },
              { annotations: { "fairlead/source-ranges": only(lab.outside).join() } },
              { annotations: { "fairlead/client-address": "hide" } },
            ] as ServiceOptions[]
          ).map((options) => lab.service({ ...external, backends: [pod], ...options })),
        ),
      );
      const survey = async () => {
        const seen: string[] = [];
        for (const web of services) {
          const targets = [onNode(lab.nodeA, web.nodePort), externalIP(web), balancer(web)];
          const rows = [lab.client, lab.podOnA, lab.outside].flatMap((client) =>
            [...targets, ...(client === lab.outside ? [] : [clusterIP(web)])].flatMap((to) =>
              transports.map(async ({ family, protocol }) => {
                const answer = await client.dial(...to(family), { protocol, ...silent });
                return `${client.name} to ${to(family)}/${protocol}: ${answer.backend ?? answer.error} ${answer.client}`;
              }),
            ),
          );
          seen.push(...(await Promise.all(rows)));
        }
        return seen;
      };
      const hooked = await survey();
      expect(hooked.filter((line) => line.includes("timeout")).length).toBeGreaterThan(50);

      await lab.agent(lab.nodeA).stop();
      await lab.nodeA.sh(`rm -f ${lab.nodeA.bpffs}/fairlead/links/ingress-*
        for device in $(ip -o link | cut -d ' ' -f 2 | cut -d @ -f 1 | tr -d :); do
          tc qdisc delete dev $device clsact 2>/dev/null || true
        done`);
      const [web] = services;
      const counted = async () =>
        (await lab.nodeA.run("nft", "list set inet fairlead connections")).match(/packets \d+/g)?.join();
      const before = await counted();
      await until("the hooks to go", async () => {
        if (web) await answers(lab.client, clusterIP(web));
        return (await counted()) !== before;
      });
      expect(await survey()).toEqual(hooked);
    });
  },
);
