/** Upgrades node-a from the real build of the release, under traffic of every kind. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { loadNative } from "../../../src/native.ts";
import { fairlead } from "../../lab/agent.ts";
import { cTool } from "../../lab/c-tool.ts";
import { cli } from "../../lab/cli.ts";
import { ipv4, type Protocol, protocols } from "../../lab/family.ts";
import { hooksOf } from "../../lab/hooks.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { load } from "../../lab/load/load.ts";
import { flowsTo, watchDrops } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { Result, Socket } from "../../lab/probe/types.ts";
import { hostPortPaths, places, servicePaths } from "../../lab/table.ts";
import { slowdown } from "../../lab/wait.ts";

/** Where the new agent is killed, in turn, and the phase of the handover that it must leave behind. */
const KILLS = [
  { at: "pin 10", leaves: undefined },
  { at: "swap 1", leaves: "attaching" },
  // After the four socket hooks, lo and the uplink.
  { at: "swap 8", leaves: "attaching", mixed: true },
  { at: "swap 11", leaves: "attaching", mixed: true },
  { at: "run 200", leaves: "importing", mixed: false },
];

interface Route {
  readonly name: string;
  readonly from: Host;
  readonly to: readonly [string, number];
  readonly protocol: Protocol;
  /** With session affinity, a new connection must get the same backend too. */
  readonly sticky?: boolean;
}

/** Every origin, exit and kind of flow. */
async function routesOf(lab: Lab, few: boolean): Promise<Route[]> {
  const service = (backends: Host[], options = {}) =>
    lab.service({ type: "LoadBalancer", externalIPs: true, backends, ...options });
  const paths = servicePaths.filter(({ name }) =>
    few ? /^(ClusterIP|NodePort of node-a from outside)/.test(name) : !name.includes("node-b"),
  );
  const services = [
    ...places.slice(few ? 1 : 0, few ? 2 : undefined).map(({ backend }) => [backend(lab)]),
    [lab.client],
    [lab.podOnA, lab.podOnB, lab.nodeB],
  ];
  const webs: { web: Service; sticky: boolean }[] = [];
  for (const backends of services) webs.push({ web: await service(backends), sticky: false });
  webs.push({
    web: await service([lab.podOnA, lab.podOnB, lab.nodeB], { sessionAffinity: "ClientIP" }),
    sticky: true,
  });
  const hostPort = await lab.hostPort({ pod: lab.podOnA });
  await lab.outside.backendServer(8080);

  const targets = lab.families.flatMap((family) => [
    ...webs.flatMap(({ web, sticky }) =>
      paths.map((path) => ({
        name: `${web.name}, ${path.name}`,
        from: path.from(lab),
        to: path.to(lab, web, family),
        sticky,
      })),
    ),
    ...hostPortPaths.map((path) => ({
      name: path.name,
      from: path.from(lab),
      to: path.to(lab, hostPort, family),
    })),
    {
      name: "direct, to a backend's port",
      from: lab.client,
      to: [lab.podOnB.address(family), 8080] as const,
    },
    { name: "direct, masqueraded", from: lab.client, to: [lab.outside.address(family), 8080] as const },
  ]);
  // Such TCP has no flow, and the release can break it by a masqueraded flow from the same port.
  const protocolsOf = ({ name }: { name: string }) =>
    protocols.filter((protocol) => protocol === "UDP" || name !== "direct, to a backend's port");
  return targets.flatMap((target) =>
    protocolsOf(target).map((protocol) => ({
      ...target,
      protocol,
      name: `${target.name}, ${target.to[0]} ${protocol}`,
    })),
  );
}

/** Sockets that stay open. Each must always get the answer that it got first: the same backend, which sees the same source. */
class Conversations {
  readonly faults: string[] = [];
  readonly #open: { route: Route; socket: Socket; first: Result }[] = [];

  get count(): number {
    return this.#open.length;
  }

  /** A SYN may be sent twice, as the release needs when it meets a direct connection. A lost datagram is a fault. */
  async begin(route: Route): Promise<void> {
    try {
      const socket = await route.from.open(...route.to, {
        protocol: route.protocol,
        timeout: 1950 * slowdown,
      });
      const first = await socket.ask();
      const earlier = this.#open.find((each) => each.route === route)?.first.backend ?? first.backend;
      if (first.error) this.faults.push(`${route.name}: a new flow gave ${first.error}`);
      else if (route.sticky && first.backend !== earlier)
        this.faults.push(`${route.name}: lost its affinity`);
      else this.#open.push({ route, socket, first });
    } catch (error) {
      this.faults.push(`${route.name}: ${error}`);
    }
  }

  async check(index: number): Promise<void> {
    const { route, socket, first } = this.#open[index] ?? {};
    const [was, is] = [first, await socket?.ask()].map((result) => JSON.stringify(result));
    if (was !== is) this.faults.push(`${route?.name}: ${was} became ${is}`);
  }
}

async function startAndKill(lab: Lab, at: string): Promise<void> {
  const shim = await cTool(new URL("kill-at.c", import.meta.url), "-shared", "-fPIC", "-lbpf", "-lmnl");
  const agent = lab.spawnAgent(lab.nodeA, { build: fairlead, env: { LD_PRELOAD: shim, KILL_AT: at } });
  const survived = agent.logged(/"programmed"/).catch(() => agent.process.ended);
  expect(await Promise.race([agent.process.ended, survived]), at).toMatchObject({ signal: "SIGKILL" });
  await agent.stop();
}

/** Until the maps are replaced, the state is the release's, which can take the node back. */
async function expectStatus({ nodeA }: Lab, replaced: boolean): Promise<void> {
  expect(new Pins(nodeA.bpffs).version()).toBe(replaced ? 2 : 1);
  const { stdout, stderr } = await cli(nodeA, "status").ended;
  expect(stdout + stderr).toMatch(replaced ? /not yet moved from the old/ : /layout 1, of an older Fairlead/);
}

/** No flow must expire while the test runs. */
export const LONG_TIMEOUTS = ["--conntrack-udp-timeout=1h", "--conntrack-udp-timeout-stream=1h"];

export interface UpgradeOptions {
  readonly killed: boolean;
  /** For an emulated machine: fewer routes, and less traffic. */
  readonly few?: boolean;
}

/** The lab's agents must be the release's. */
export async function expectToUpgrade(lab: Lab, { killed, few = false }: UpgradeOptions) {
  const { nodeA } = lab;
  const pins = new Pins(nodeA.bpffs);
  expect(pins.version()).toBe(1);
  const routes = await routesOf(lab, few);
  // Flows that no packet will import.
  const silent = await lab.service({
    type: "NodePort",
    backends: [lab.podOnB],
    ports: [{ port: 80, targetPort: 9 }],
    serve: false,
  });
  await lab.podOnB.nft(
    "table inet deaf { chain in { type filter hook input priority 0; th dport 9 drop; }; }",
  );
  const idleFlows = few ? 300 : 10_000;

  const [busy, idle] = [new Conversations(), new Conversations()];
  for (const route of routes) await Promise.all([busy.begin(route), idle.begin(route)]);
  await load(lab.router, "flood-udp", nodeA.address(ipv4), silent.nodePort, idleFlows);
  await lab.agent(nodeA).stop();

  let running = true;
  let turns = 0;
  const traffic = (async () => {
    for (; running && turns < 5000 && busy.faults.length < 20; turns++) {
      await Promise.all([
        busy.check((turns * 7) % busy.count),
        busy.begin(routes[(turns * 13) % routes.length] as Route),
      ]);
      await sleep(few ? 50 * slowdown : 5);
    }
  })();
  traffic.catch(() => {});

  const phase = () => {
    if (!pins.has("maps", "fl_handover")) return undefined;
    const map = loadNative().openMap(pins.path("maps", "fl_handover"));
    const value = map.lookup(Buffer.alloc(4))?.[0] ?? 0;
    map.close();
    return ["none", "attaching", "importing"][value];
  };
  const released = new Set((await hooksOf(nodeA)).map(({ program }) => program));
  for (const { at, leaves, mixed } of killed
    ? KILLS.filter((kill) => !few || kill.mixed !== undefined)
    : []) {
    await startAndKill(lab, at);
    expect(phase(), at).toBe(leaves);
    await expectStatus(lab, leaves !== undefined);
    const devices = (await hooksOf(nodeA)).filter(({ hook }) => hook.includes("gress"));
    expect(new Set(devices.map(({ program }) => released.has(program))).size, at).toBe(mixed ? 2 : 1);
    // The node stays as it is, and every route gets a new flow.
    for (const route of routes) await busy.begin(route);
  }
  const agent = await lab.startAgent(nodeA, { build: fairlead });
  const drops = watchDrops(nodeA);
  running = false;
  await traffic;
  expect(flowsTo(nodeA, silent.nodePort)).toHaveLength(idleFlows);
  for (const each of [busy, idle]) for (let i = 0; i < each.count; i++) await each.check(i);
  for (const route of routes) await idle.begin(route);

  expect([...busy.faults, ...idle.faults]).toEqual([]);
  expect(turns).toBeGreaterThan(3);
  expect(drops()).toEqual({});
  expect(agent.complaints).toEqual([]);
  expect([pins.version(), phase(), pins.retired()]).toEqual([2, "none", []]);
}
