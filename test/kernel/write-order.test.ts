import { EventEmitter } from "node:events";
import fc from "fast-check";
import { beforeAll, expect, it, vi } from "vitest";
import type { SyncEvents } from "../../src/agent/events.ts";
import type { OwnerId } from "../../src/agent/planner.ts";
import { type RoundLimits, Rounds } from "../../src/agent/services/rounds.ts";
import type { FrontendEntry } from "../../src/datapath/maps/layout.ts";
import { ServiceMaps } from "../../src/datapath/maps/service-maps.ts";
import { openTables, type Tables } from "../../src/datapath/maps/tables.ts";
import { ruleset } from "../../src/datapath/nftables/ruleset.ts";
import { ServiceSets } from "../../src/datapath/nftables/service-sets.ts";
import { NftTable } from "../../src/datapath/nftables/table.ts";
import { loadDatapath } from "../../src/datapath/state/load.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { type BpfMap, loadNative, OBJECT_PATH } from "../../src/native.ts";
import type { Nftables } from "../../src/native-nftables.ts";
import { Claims } from "../../src/plan/claims.ts";
import {
  backendId,
  type Frontend,
  type FrontendKey,
  frontendId,
  type Plan,
  portId,
} from "../../src/plan/plan.ts";
import { planService } from "../../src/plan/service.ts";
import { finish } from "../../src/time-slices.ts";
import { useLab } from "../lab/fixtures.ts";
import { tableBackends, tableRoutes } from "./table/routes.ts";

const NAMES = ["a", "b", "c"];
const RANGES = ["192.0.2.0/24", "198.51.100.0/24"];
const RANGE_PORTS = [4, 5, 7, 8, 9, 12, 13, 16];
const ORIGINS = ["inside", "outside"] as const;

const endpoint = fc.record({ host: fc.integer({ min: 1, max: 7 }), ready: fc.boolean(), here: fc.boolean() });
const service = fc.record({
  endpoints: fc.uniqueArray(endpoint, { selector: ({ host }) => host, maxLength: 7 }),
  portName: fc.constantFrom("", "web"),
  protocol: fc.constantFrom("TCP" as const, "UDP" as const),
  nodePort: fc.constantFrom(0, 30001, 30002),
  externalIPs: fc.subarray(["203.0.113.1", "203.0.113.2"]),
  sourceRanges: fc.subarray(RANGES),
  portRanges: fc.subarray(["5-8", "7-12", "16"]),
  internalLocal: fc.boolean(),
  externalLocal: fc.boolean(),
});
type Spec = typeof service extends fc.Arbitrary<infer T> ? T : never;

function planOf(name: string, { endpoints, portName, protocol, nodePort, portRanges, ...spec }: Spec) {
  const n = NAMES.indexOf(name) + 1;
  const record = {
    ...spec,
    ...{ namespace: "default", name, uid: name, created: n, affinitySeconds: 0, healthCheckNodePort: 0 },
    annotations: { "fairlead/port-ranges": portRanges.join() },
    families: ["IPv4" as const],
    clusterIPs: [`10.96.0.${n}`],
    loadBalancerIPs: [`203.0.113.${n}`],
    ports: [{ name: portName, protocol, port: 80, nodePort }],
  };
  const slice = {
    service: name,
    family: "IPv4" as const,
    triggered: 0,
    ports: [{ name: portName, protocol, port: 8080 + n }],
    endpoints: endpoints.map(({ host, ready, here }) => ({
      address: `10.244.0.${host}`,
      ...{ ready, serving: true, terminating: !ready, zoneHints: [], nodeHints: [] },
      nodeName: here ? "here" : "there",
    })),
  };
  return planService(record, [slice], {
    nodeName: "here",
    zone: "",
    nodeAddresses: [],
    externalIpCidrs: undefined,
    allowExternalIps: true,
    isNodeAddress: () => false,
  });
}

/** For each frontend and origin, the backends that may answer, and for each frontend the ranges that may ask. */
type Routes = Map<string, string[]>;

/** Each port of a range is won by itself, as a declared one is. */
const portByPort = (frontend: Frontend): Frontend[] =>
  frontend.spans
    ? RANGE_PORTS.filter((port) =>
        frontend.spans?.some(({ first, last }) => first <= port && port <= last),
      ).map((port) => ({ ...frontend, port }))
    : [frontend];

function rangeFrontends(tables: Tables): [FrontendKey, FrontendEntry][] {
  const addresses = new Set(Array.from(tables.port_ranges.entries(), ([{ addr }]) => addr));
  const { first = 0, last = 0 } = tables.port_spans.get(0)?.tcp ?? {};
  return [...addresses].flatMap((addr) =>
    RANGE_PORTS.filter((port) => first <= port && port <= last).flatMap(
      (port): [FrontendKey, FrontendEntry][] => {
        const block = tables.port_ranges.get({
          prefixLength: 152,
          addr,
          protocol: "tcp",
          portBytes: [0, port],
        });
        return block ? [[{ addr, port, protocol: "tcp", match: "port_range" }, block.frontend]] : [];
      },
    ),
  );
}

function wantedRoutes(plans: Iterable<Plan>): Routes {
  const claims = new Claims();
  const routes: Routes = new Map();
  const all = [...plans].flatMap(({ owner, ports }) =>
    ports.flatMap((plan) =>
      plan.frontends.flatMap(portByPort).map((frontend) => ({
        id: frontendId(frontend),
        owner,
        frontend,
        plan,
        port: portId(plan.name),
      })),
    ),
  );
  for (const claim of all) claims.add(claim);
  for (const claim of all.filter((each) => claims.on(frontendId(each.frontend))[0] === each)) {
    const { frontend, plan } = claim;
    for (const origin of ORIGINS) {
      const members = [...plan.backends].filter(([, b]) =>
        frontend[origin] === "local" ? b.inLocalSet : b.inClusterSet,
      );
      routes.set(`${frontendId(frontend)} ${origin}`, members.map(([id]) => id).sort());
    }
    routes.set(`${frontendId(frontend)} admits`, frontend.hasSourceRanges ? [...plan.ranges] : RANGES);
  }
  return routes;
}

/** Follows the maps as the programs do. A hole in the way is an answer that no plan has. */
function actualRoutes(tables: Tables): Routes {
  const translated = readTable().backends;
  const routes: Routes = new Map();
  const visible = ({ port, protocol, match }: FrontendKey) =>
    match === "port_range" || tables.ports.get(port)?.[`${protocol}Frontend`];
  for (const [key, frontend] of [...tables.frontends.entries(), ...rangeFrontends(tables)]) {
    const { service } = frontend;
    const entry = visible(key) ? tables.services.get(service) : undefined;
    for (const origin of ORIGINS) {
      const set = frontend[origin];
      const slots = Array.from({ length: entry?.[`${set}Count`] ?? 1 }, (_, slot) => {
        const endpoint = entry && tables.slots.get({ service, set, slot });
        const name = translated.get(endpoint && tables.backends.get({ service, endpoint })?.id);
        return endpoint && name === backendId(endpoint) ? name : "nothing";
      });
      routes.set(`${frontendId(key)} ${origin}`, slots.sort());
    }
    const admitted = (cidr: string) =>
      tables.ranges.get({ prefixLength: 160, service, addr: cidr.replace("0/24", "9") });
    routes.set(
      `${frontendId(key)} admits`,
      RANGES.filter((cidr) => !frontend.hasSourceRanges || admitted(cidr)),
    );
  }
  return routes;
}

function expectOneOf(now: Routes, states: Routes[]) {
  for (const route of new Set([now, ...states].flatMap((routes) => [...routes.keys()]))) {
    const is = now.get(route);
    const may = states.map((routes) => routes.get(route));
    if (may.some((one) => one?.join() === is?.join())) continue;
    if (is === undefined) expect(may, `${route} has gone`).toContain(undefined);
    else if (is.length === 0) expect(may, `${route} leads to nothing`).toContainEqual([]);
    else expect(may.flat(), route).toEqual(expect.arrayContaining(is));
  }
}

const lab = useLab({ agents: false });
const native = loadNative();
/** The table goes into the test's own network namespace, where no packet meets it. */
const nftables = native.openNftables();
const OPTIONS = {
  nodeName: "here",
  podDetection: { by: "device" },
  localhostNodePorts: true,
  localhostHostPorts: true,
  masqueradeAll: false,
  masqueradeBit: 14,
  masqueradePorts: undefined,
  clientAddress: "auto",
  timeouts: { udp: 30, udpStream: 120 },
} as const;
let lastRead: { generation: number; backends: Map<unknown, string>; routes: Routes } | undefined;
function readTable() {
  const generation = nftables.generation();
  if (lastRead?.generation !== generation)
    lastRead = {
      generation,
      backends: tableBackends(nftables),
      routes: tableRoutes(nftables, RANGE_PORTS, RANGES),
    };
  return lastRead;
}
const bothPaths = () => [actualRoutes(real), readTable().routes];
let real: Tables;
let faulty: Tables;
/** Runs before each write, and may throw. */
let beforeWrite = () => {};
let afterWrite = () => {};

function watched<T>(target: T, method: keyof T) {
  const call = (target[method] as (...args: unknown[]) => unknown).bind(target);
  if (!["update", "updateAll", "delete", "commit"].includes(String(method))) return call;
  return (...args: unknown[]) => {
    beforeWrite();
    call(...args);
    afterWrite();
  };
}

/** A table that could not be written is not tried again at once. */
function retry(sync: Rounds) {
  vi.advanceTimersByTime(1000);
  sync.retry();
  finish(sync.round());
}

beforeAll(async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  const pins = new Pins(lab.nodeA.bpffs);
  const limits = {
    maxFrontends: 256,
    maxBackends: 256,
    maxFlows: 16,
    maxAffinities: 16,
    maxMaglevTables: 10,
  };
  real = (await loadDatapath(native, pins, limits)).tables;
  faulty = openTables(native.openObject(OBJECT_PATH), native.possibleCpus(), (name) => {
    return new Proxy(native.openMap(pins.path("maps", name)), { get: watched<BpfMap> });
  });
});

const specs = new Map<string, Spec>();
const changes = fc.array(fc.tuple(fc.constantFrom(...NAMES), fc.option(service, { freq: 6 })), {
  minLength: 1,
  maxLength: 3,
});

function start(limits?: RoundLimits) {
  function plan(owner: OwnerId) {
    const name = owner.replace("Service default/", "");
    const spec = specs.get(name);
    return spec && planOf(name, spec);
  }
  const openNftables = () => new Proxy(native.openNftables(), { get: watched<Nftables> });
  const table = new NftTable({ ...native, openNftables }, new Pins(lab.nodeA.bpffs), ruleset(OPTIONS));
  const maps = new ServiceMaps(faulty, new ServiceSets(table, faulty, OPTIONS), () => {});
  const sync = new Rounds(maps, plan, new EventEmitter() as SyncEvents, limits);
  finish(sync.adopt());
  finish(table.start());
  sync.mark([...specs.keys()].map((name): OwnerId => `Service default/${name}`));
  sync.prune("Service");
  return { maps, sync };
}

function change(sync: Rounds, [name, spec]: [string, Spec | null]) {
  if (spec) specs.set(name, spec);
  else specs.delete(name);
  sync.mark([`Service default/${name}`]);
}

/** A Service's port ranges share its source ranges, so a port that comes or goes may meet both the old and the new. */
function withSourceRangesOf(other: Map<string, Spec>, state: Map<string, Spec>): Routes {
  const routesOf = (sourceRanges: (name: string, spec: Spec) => string[]) =>
    wantedRoutes(
      [...state].map(([name, spec]) => planOf(name, { ...spec, sourceRanges: sourceRanges(name, spec) })),
    );
  const mixed = [...routesOf((name, spec) => (other.get(name) ?? spec).sourceRanges)];
  const own = routesOf((_, spec) => spec.sourceRanges);
  return new Map([...own, ...mixed.filter(([route]) => route.endsWith("port_range admits"))]);
}

function expectExactlyThePlans() {
  const plans = [...specs].map((entry) => planOf(...entry));
  for (const routes of bothPaths()) expect(routes).toEqual(wantedRoutes(plans));
  const ports = plans.flatMap((plan) => plan.ports);
  const backends = ports.flatMap((port) => [...port.backends.values()]);
  const sizes = [real.names, real.services, real.backends, real.slots, real.ranges].map(
    (t) => [...t.entries()].length,
  );
  expect(tableBackends(nftables).size).toBe(backends.length);
  expect(sizes).toEqual([
    ports.length,
    ports.length,
    backends.length,
    backends.reduce((sum, b) => sum + Number(b.inClusterSet) + Number(b.inLocalSet), 0),
    ports.flatMap((port) => port.ranges).length,
  ]);
}

it("leads every frontend to its old or new backends after each write, as writes fail and the agent dies", {
  timeout: 180_000,
  tags: ["ci"],
}, () => {
  let { sync } = start();
  let writes = 0;
  const update = fc.record({
    changes,
    failing: fc.uniqueArray(fc.nat(40), { maxLength: 4 }),
    fatal: fc.option(fc.nat(30), { freq: 2 }),
  });

  for (const { changes, failing, fatal } of fc.sample(update, { seed: 5, numRuns: 200 })) {
    const old = new Map(specs);
    for (const each of changes) change(sync, each);
    // A Service and its slices are separate objects, so the new endpoints may as well have come first.
    const between = [...old].map(([name, spec]) => {
      const { endpoints } = specs.get(name) ?? spec;
      return [name, { ...spec, endpoints }] as const;
    });
    const states = [old, between, specs].map((state) =>
      wantedRoutes([...state].map(([name, spec]) => planOf(name, spec))),
    );
    states.push(withSourceRangesOf(old, specs), withSourceRangesOf(specs, old));
    const seen: Routes[] = [];
    let attempt = 0;
    let dead = false;
    beforeWrite = () => {
      dead ||= attempt === fatal;
      if (failing.includes(attempt++) || dead) throw new Error("injected");
    };
    afterWrite = () => seen.push(...bothPaths());

    for (let rounds = 0; sync.queued + sync.failures > 0; rounds++) {
      expect(rounds).toBeLessThan(10);
      retry(sync);
      if (!dead) continue;
      beforeWrite = () => {};
      [sync, dead] = [start().sync, false];
    }
    for (const routes of seen) expectOneOf(routes, states);
    writes += seen.length / 2;

    expectExactlyThePlans();
  }
  expect(writes).toBeGreaterThan(2500);
});

it("leaves no hole and loses no change when updates, changes and audits are interleaved", () => {
  let failing = false;
  beforeWrite = () => {
    if (failing) throw new Error("injected");
  };
  afterWrite = () =>
    expect(bothPaths().flatMap((routes) => [...routes.values()].flat())).not.toContain("nothing");
  const { maps, sync } = start({ owners: 2, steps: 3, milliseconds: 0 });
  let [round, audit] = [sync.round(), maps.audit()];
  let audits = 0;
  const advanceRounds = (steps: number, failAt: number) => {
    for (let step = 0; step < steps; step++) {
      failing = step === failAt;
      if (round.next().done) round = sync.round();
    }
    failing = false;
  };
  const advanceAudits = (steps: number) => {
    for (let step = 0; step < steps; step++) {
      const { done, value: repaired } = audit.next();
      if (!done) continue;
      expect(repaired).toBe(0);
      [audit, audits] = [maps.audit(), audits + 1];
    }
  };
  const moment = fc.record({ changes, steps: fc.nat(60), auditSteps: fc.nat(40), failAt: fc.nat(100) });

  for (const burst of fc.sample(fc.array(moment, { minLength: 4, maxLength: 4 }), { seed: 6, numRuns: 40 })) {
    for (const { changes, steps, auditSteps, failAt } of burst) {
      for (const each of changes) change(sync, each);
      advanceRounds(steps, failAt);
      advanceAudits(auditSteps);
    }
    finish(round);
    for (let rounds = 0; sync.queued + sync.failures > 0; rounds++) {
      expect(rounds).toBeLessThan(100);
      retry(sync);
    }
    expectExactlyThePlans();
  }
  expect(audits).toBeGreaterThan(20);
});
