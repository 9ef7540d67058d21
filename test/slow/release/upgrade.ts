/** Upgrades node-a from the real build of a release, under traffic of every kind. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { type AgentOptions, fairlead } from "../../lab/agent.ts";
import { cli } from "../../lab/cli.ts";
import { ipv4, type Protocol, protocols } from "../../lab/family.ts";
import { hooksOf } from "../../lab/hooks.ts";
import type { Host } from "../../lab/host.ts";
import { startAndKill } from "../../lab/kill-at.ts";
import type { Lab } from "../../lab/lab.ts";
import { load } from "../../lab/load/load.ts";
import { watchDrops } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { AskOptions, Result, Socket } from "../../lab/probe/types.ts";
import { hostPortPaths, places, servicePaths } from "../../lab/table.ts";
import { slowdown } from "../../lab/wait.ts";

/** Where the new agent is killed, in turn, and whether it has changed some device's hooks by then. */
const KILLS = [
  { at: "pin 10", replaced: false },
  // Among the four socket hooks, before the table is written.
  { at: "swap 3", few: false },
  { at: "frontend 20" },
  { at: "create 200" },
  // After two devices have lost their egress hooks.
  { at: "detach 3", mixed: true },
];

const MAIN_PATHS = /ClusterIP|NodePort of node-a from outside/;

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
  // node-b stays on the release, so its NodePort is the way into a half-upgraded cluster.
  const paths = servicePaths.filter(({ name }) =>
    few ? MAIN_PATHS.test(name) : !/node-b from (a pod|the node)/.test(name),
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

/** A few at a time, which is quicker and overruns no socket's queue. */
async function forAll<T>(items: readonly T[], visit: (item: T) => Promise<unknown>): Promise<void> {
  for (let i = 0; i < items.length; i += 12) await Promise.all(items.slice(i, i + 12).map(visit));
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

  checkAll(): Promise<void> {
    return forAll([...this.#open.keys()], (index) => this.check(index));
  }

  async check(index: number, options: AskOptions = {}): Promise<void> {
    const { route, socket, first } = this.#open[index] ?? {};
    const [was, is] = [first, await socket?.ask(options)].map((result) => JSON.stringify(result));
    if (was !== is) this.faults.push(`${route?.name}: ${was} became ${is}`);
  }
}

/** This build's agent, on the conntrack path. */
export function successor(flags: readonly string[] = []): AgentOptions {
  return { build: fairlead, flags: [...LONG_TIMEOUTS, ...flags] };
}

/** Until the maps are replaced, the state is the release's, which can take the node back. */
async function expectStatus({ nodeA }: Lab, layout: number | undefined): Promise<void> {
  expect(new Pins(nodeA.bpffs).version()).toBe(layout);
  const { stdout, stderr } = await cli(nodeA, "status").ended;
  if (layout === 1) expect(stderr).toMatch(/layout 1, of an older Fairlead/);
  if (layout === 3) expect(stdout).toMatch(/not yet moved from the old/);
}

/** What only the release needs: routing rules, macvlans, and all hooks but those of connect() and one at each ingress. */
export async function leftovers({ nodeA }: Lab): Promise<string[]> {
  const hooks = (await hooksOf(nodeA)).map(({ hook }) => hook);
  const lines = await nodeA.sh("ip rule; ip -6 rule; ip -o link show type macvlan");
  return [
    ...hooks.filter((hook) => !/connect|getpeername|ingress/.test(hook)),
    ...hooks.filter((hook, i) => hooks.indexOf(hook) !== i),
    ...new Pins(nodeA.bpffs).list("links").filter((name) => /xdp|second/.test(name)),
    ...lines.split("\n").filter((line) => line && !/lookup (local|main|default)$/.test(line)),
  ];
}

/** No flow must expire while the test runs. */
export const LONG_TIMEOUTS = ["--conntrack-udp-timeout=1h", "--conntrack-udp-timeout-stream=1h"];

export interface UpgradeOptions {
  readonly killed: boolean;
  /** For the new agent. */
  readonly flags?: readonly string[];
  /** For an emulated machine: fewer routes, and less traffic. */
  readonly few?: boolean;
}

/** The lab's agents must be the release's. */
export async function expectToUpgrade(lab: Lab, { killed, flags, few = false }: UpgradeOptions) {
  const { nodeA } = lab;
  const pins = new Pins(nodeA.bpffs);
  const layout = pins.version();
  expect(layout).toBeLessThan(3);
  const routes = await routesOf(lab, few);
  // Enough flows for the move to take a while.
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
  // In turn, since flows that begin at once may race for their affinity.
  for (const route of routes) await busy.begin(route);
  await forAll(routes, (route) => idle.begin(route));
  const streams = new Conversations();
  for (const route of routes.filter(
    ({ name, protocol, sticky }) => protocol === "TCP" && sticky && MAIN_PATHS.test(name),
  ))
    await streams.begin(route);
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

  // These are never at rest, so that their segments meet each step of their own move.
  const streaming = Array.from({ length: few ? 0 : streams.count }, async (_, i) => {
    for (let sent = 0; running && sent < 100_000 && streams.faults.length === 0; sent++)
      await streams.check(i, { size: 30_000, timeout: 30_000 });
  });
  for (const stream of streaming) stream.catch(() => {});

  const deviceHooks = async () =>
    (await hooksOf(nodeA))
      .filter(({ hook }) => hook.includes("gress"))
      .map(({ hook, program }) => `${hook} ${program}`);
  const released = await deviceHooks();
  for (const { at, replaced = true, mixed = false } of killed
    ? KILLS.filter((kill) => !few || kill.few !== false)
    : []) {
    await startAndKill(lab, at, successor(flags));
    await expectStatus(lab, replaced ? 3 : layout);
    const left = (await deviceHooks()).filter((hook) => released.includes(hook));
    expect([left.length > 0, left.length < released.length], at).toEqual([true, mixed]);
    // The node stays as it is, and every route gets a new flow.
    await forAll(routes, (route) => busy.begin(route));
  }
  const agent = await lab.startAgent(nodeA, successor(flags));
  const drops = watchDrops(nodeA);
  running = false;
  await Promise.all([traffic, ...streaming]);
  const kept = await nodeA.sh(`conntrack -L -p udp --dport ${silent.nodePort} --dst-nat 2>/dev/null | wc -l`);
  expect(Number(kept)).toBe(idleFlows);
  for (const each of [busy, idle, streams]) await each.checkAll();
  await forAll(routes, (route) => idle.begin(route));

  expect([...busy.faults, ...idle.faults, ...streams.faults]).toEqual([]);
  expect(turns).toBeGreaterThan(3);
  expect(drops()).toEqual({});
  expect(agent.complaints).toEqual([]);
  expect([pins.version(), pins.retired(), await leftovers(lab)]).toEqual([3, [], []]);
}
