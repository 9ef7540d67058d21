import { beforeAll, describe, expect, it } from "vitest";
import { cycle, podRangeOf } from "../../lab/addresses.ts";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { cnis } from "../../lab/network/network.ts";
import { type Service, TARGET_PORT } from "../../lab/objects/service.ts";
import type { Socket } from "../../lab/probe/types.ts";
import { places } from "../../lab/table.ts";
import { slowdown } from "../../lab/wait.ts";
import { hold, transports } from "./support.ts";

type Transport = (typeof transports)[number];

const nextPort = cycle(2000, 7999);
/** Where the direct traffic comes among the three. The frontends are alike, so these are all orders. */
const positions = [0, 1, 2];

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  beforeAll(() =>
    lab.router.ip(
      ...lab.nodes.flatMap((node) =>
        families.map((f) => `route add ${podRangeOf(node.index)[f.name]} via ${node.address(f)}`),
      ),
    ),
  );

  describe.each(places)("the backend is $name", ({ backend }) => {
    let web: Service;
    beforeAll(async () => {
      web = await lab.service({ type: "LoadBalancer", backends: [backend(lab)] });
    });

    it("gives each answer from the address that was dialled, in every order", async () => {
      const converse = async (client: Host, { family, protocol, name }: Transport, position: number) => {
        const targets: [string, number][] = [
          [web.loadBalancerIP(family), web.port],
          [lab.nodeA.address(family), web.nodePort],
        ];
        targets.splice(position, 0, [backend(lab).address(family), TARGET_PORT]);
        const label = `${client.name}, ${name}, direct at ${position}`;
        // A SYN that lands on a direct connection is sent a second time.
        const timeout = (position < 2 ? 2500 : 950) * slowdown;
        const options = { protocol, bindPort: nextPort(), sharePort: true, timeout };
        const expected = targets.map(([peer, peerPort]) => ({ backend: backend(lab).name, peer, peerPort }));
        const sockets: Socket[] = [];
        const answers = [];
        for (const target of targets) {
          const socket = await hold(client, ...target, options).catch((error) => {
            throw new Error(`${label}: ${error.message}`);
          });
          sockets.push(socket);
          answers.push(await socket.ask());
        }
        expect.soft(answers, label).toMatchObject(expected);
        expect.soft(await Promise.all(sockets.map((socket) => socket.ask())), label).toMatchObject(expected);
      };
      // All at once, so that the retransmissions overlap.
      const results = await Promise.allSettled(
        [lab.client, lab.nodeA, lab.outside].flatMap((client) =>
          transports.flatMap((transport) => positions.map((at) => converse(client, transport, at))),
        ),
      );
      expect(results.flatMap((r) => (r.status === "rejected" ? [r.reason.message] : []))).toEqual([]);
    });
  });

  describe.each(places.slice(0, 2))("answers from $name are still to come", ({ backend }) => {
    it.each(families)("keeps three datagrams from one port apart, $name", async (family) => {
      const web = await lab.service({ type: "LoadBalancer", backends: [backend(lab)] });
      for (const client of [lab.client, lab.nodeA, lab.outside]) {
        for (const position of positions) {
          const targets: [string, number][] = [
            [web.loadBalancerIP(family), web.port],
            [lab.nodeA.address(family), web.nodePort],
          ];
          targets.splice(position, 0, [backend(lab).address(family), TARGET_PORT]);
          const options = { protocol: "UDP", bindPort: nextPort(), sharePort: true } as const;
          const sockets = await Promise.all(targets.map((target) => hold(client, ...target, options)));
          backend(lab).setFrozen(true);
          const answers = sockets.map((socket) => socket.ask());
          // The probe works in order, so the questions have left once this has.
          await sockets[0]?.send().finally(() => backend(lab).setFrozen(false));
          expect(await Promise.all(answers), `${client.name}, direct at ${position}`).toMatchObject(
            targets.map(([peer, peerPort]) => ({ peer, peerPort })),
          );
        }
      }
    });
  });
});

describe.each(cnis)("%s, with --masquerade-all", (cni) => {
  const lab = useLab({ cni, agents: { flags: ["--masquerade-all"] } });

  it.each(families)("leaves alone a direct $name connection from the same port", async (family) => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const options = { bindPort: nextPort() };
    const direct = await hold(lab.client, lab.podOnB.address(family), TARGET_PORT, options);
    const first = await direct.ask();
    const masqueraded = await hold(lab.client, web.clusterIP(family), web.port, options);
    expect(await masqueraded.ask()).toMatchObject({ backend: "pod-b" });
    expect(first).toMatchObject({ backend: "pod-b" });
    expect(await direct.ask()).toEqual(first);
    // An outside client is served as ever, which also gives XDP its part.
    const outside = await hold(lab.outside, lab.nodeA.address(family), web.nodePort, {});
    for (let i = 0; i < 3; i++) expect(await outside.ask()).toMatchObject({ backend: "pod-b" });
  });
});
