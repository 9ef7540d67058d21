/** @module-tag ci */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, it } from "vitest";
import { useLab } from "../lab/fixtures.ts";
import { watchDrops } from "../lab/maps.ts";
import type { Node } from "../lab/network/node.ts";
import type { Result } from "../lab/probe/types.ts";
import { KEEP, kept, untilMovesOn, withKey } from "./keep/support.ts";
import { hold, transports } from "./sharing/support.ts";

const lab = useLab({ agents: withKey("--failover", "--reply-path=sender") });
const patient = { timeout: 3000 };

it("all features together lose nothing while endpoints change and agents are killed", async () => {
  const [steady, changing] = [[lab.podOnA, lab.podOnB], await lab.addPod(lab.nodeB)];
  const services = [];
  for (const algorithm of ["maglev", "round-robin", "least-connections", "random"]) {
    const annotations = { ...KEEP, "fairlead/algorithm": algorithm };
    const affinity = algorithm === "random" ? ({ sessionAffinity: "ClientIP" } as const) : {};
    services.push(await kept(lab, lab.podOnB, { annotations, backends: steady, ...affinity }));
  }
  await untilMovesOn(lab);
  const routes = services.flatMap((web) =>
    transports.flatMap(({ name, family, protocol }) =>
      [lab.outside, lab.client].map((from) => ({
        name: `${web.name} from ${from.name}, ${name}`,
        address: web.loadBalancerIP(family),
        client: from.address(family),
        from,
        protocol,
      })),
    ),
  );
  const open = [];
  for (const route of routes) {
    const socket = await hold(route.from, route.address, 80, { protocol: route.protocol });
    open.push({ ...route, socket, first: await socket.ask() });
  }

  const faults: string[] = [];
  const drops = lab.nodes.map(watchDrops);
  let [running, turns] = [true, 0];
  const traffic = open.map(async ({ name, from, address, protocol, client, socket, first }) => {
    const check = (what: string, result: Result, right: boolean) =>
      right || faults.push(`${name}, ${what}: ${JSON.stringify(result)}`);
    for (let turn = 0; running && turn < 1000; turn++, turns++) {
      const [again, fresh] = [
        await socket.ask(patient),
        await from.dial(address, 80, { protocol, ...patient }),
      ];
      check("open", again, JSON.stringify(again) === JSON.stringify(first));
      check("new", fresh, fresh.client === client);
      await sleep(150);
    }
  });
  try {
    for (let round = 0; round < 4; round++) {
      // It leaves as a pod does: first it is only terminating.
      const conditions = { ready: round % 2 === 0, serving: true, terminating: round % 2 === 1 };
      for (const web of services) await web.setBackends([...steady, { host: changing, conditions }]);
      const node = lab.nodes[round % 2] as Node;
      await lab.agent(node).stop("SIGKILL");
      await lab.startAgent(node);
    }
    for (const web of services) await web.setBackends(steady);
  } finally {
    running = false;
    await Promise.all(traffic);
  }
  expect(faults).toEqual([]);
  expect(turns).toBeGreaterThan(10 * open.length);
  expect(drops.map((since) => since())).toEqual([{}, {}]);
  expect(lab.nodes.flatMap((node) => lab.agent(node).complaints)).toEqual([]);
});
