/** Rounds and audits on real maps, measured in map writes and steps, not in time. */

import { beforeAll, describe, expect, it } from "vitest";
import { allOwners } from "../../src/agent/planner.ts";
import { Digest, viewOf } from "../../src/datapath/maps/digest.ts";
import { rawEntries } from "../../src/datapath/maps/table.ts";
import { openTables } from "../../src/datapath/maps/tables.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative, OBJECT_PATH } from "../../src/native.ts";
import { finish } from "../../src/time-slices.ts";
import { use } from "../lab/fixtures.ts";
import { bulkAddress, bulkClusterIP, bulkService, largeService } from "../lab/objects/bulk.ts";
import type { ApiObject } from "../lab/objects/store.ts";
import { Programs } from "./programs/support.ts";

const programs = use(() => Programs.start({ owners: 100, steps: 200, milliseconds: 0 }));
let { store, maps, rounds: sync } = {} as Programs;
let tables: Programs["loaded"]["tables"];

const apply = (objects: ApiObject[]) => programs.put(objects);
const remove = (objects: ApiObject[]) => programs.remove(objects);

/** As another program opens them. */
function foreignTables() {
  const [native, pins] = [loadNative(), new Pins(programs.bpffs)];
  const open = (name: string) => native.openMap(pins.path("maps", name));
  return openTables(native.openObject(OBJECT_PATH), native.possibleCpus(), open);
}

const writes = () => Object.values(tables).reduce((sum, table) => sum + table.writes, 0);

let version = 0;

/** Replaces the only backend of one Service, runs one round, and gives the writes in it. */
function changeOne() {
  const [before, old, addr] = [writes(), bulkAddress(version), bulkAddress(++version)];
  apply(bulkService(0, 1, version));
  finish(sync.round());
  const frontend = { addr: bulkClusterIP(0), port: 80, protocol: "tcp", match: "address" } as const;
  const service = tables.frontends.get(frontend)?.service ?? 0;
  expect(tables.slots.get({ service, set: "cluster", slot: 0 })).toEqual({ addr, port: 8080 });
  expect(tables.backends.get({ service, endpoint: { addr: old, port: 8080 } })).toBeUndefined();
  return writes() - before;
}

beforeAll(() => {
  ({ store, maps, rounds: sync } = programs);
  tables = programs.loaded.tables;
  for (let i = 0; i < 1000; i++) apply(bulkService(i, 1));
  programs.settle();
});

describe("a change is in the maps after one short round", () => {
  it.each([
    { ports: 10, sourceRanges: 1000 },
    { ports: 10, externalIPs: 1000 },
    { endpoints: 5000 },
    { ports: 3000, endpoints: 1 },
  ])("while a Service with %j comes and goes", (size) => {
    for (const step of [apply, remove]) {
      step(largeService(size));
      const rounds = [];
      while (sync.queued > 0) rounds.push(changeOne());
      // At most three phases of 200 steps, and a new frontend takes two writes.
      expect(Math.max(...rounds)).toBeLessThan(1210);
      expect(rounds.reduce((sum, count) => sum + count)).toBeGreaterThan(9900);
    }
  });

  it("while every Service is planned again", () => {
    sync.markBacklog([...allOwners(store)].reverse());
    changeOne();
    expect(sync.queued).toBeGreaterThan(800);
    programs.settle();
  });
});

it("gets through its backlog while changes fill every round, and tells since when that has waited", () => {
  const owners = [...allOwners(store)];
  sync.markBacklog(owners.slice(0, 3));
  const marked = performance.now();
  const waits = [1, 2, 3].map(() => {
    sync.mark(owners.slice(100, 300));
    finish(sync.round());
    return (sync.waitingSince ?? 0) < marked;
  });
  expect(waits).toEqual([true, true, false]);
  programs.settle();
  expect(sync.waitingSince).toBeUndefined();
});

describe("an audit", () => {
  const NAMES = ["names", "ranges", "backends", "slots", "services", "ports", "frontends"] as const;
  const dump = (name: (typeof NAMES)[number]) => [...rawEntries(tables[name].map)];

  beforeAll(() => {
    apply(largeService({ ports: 2, sourceRanges: 5 }));
    programs.settle();
  });

  it.each(NAMES)("has a right digest of %s to go by, also after writes in bulk", (name) => {
    const actual = new Digest();
    for (const [key, value] of dump(name)) actual.add(1, viewOf(key), viewOf(value));
    expect(actual.sums.filter((sum, i) => sum !== tables[name].digest?.sums[i])).toHaveLength(0);
  });

  it.each(NAMES)("undoes a changed, a deleted and a foreign entry in %s, and then finds nothing", (name) => {
    const content = () =>
      dump(name)
        .map(([key, value]) => `${key.toString("hex")} ${value.toString("hex")}`)
        .sort();
    const before = content();
    const { map } = foreignTables()[name];
    const [[changed, value], [deleted]] = dump(name) as [[Buffer, Buffer], [Buffer, Buffer]];
    map.update(changed, Buffer.from(value.map((byte) => byte ^ 1)));
    // An array has all its keys, and no others.
    if (name !== "ports") {
      map.delete(deleted);
      map.update(Buffer.from(changed).fill(0x7f, name === "ranges" ? 4 : 0), value);
    }
    expect(finish(maps.audit())).toBe(name === "ports" ? 1 : 3);
    expect(content()).toEqual(before);
    expect(finish(maps.audit())).toBe(0);
  });

  it("repairs only what is wrong while changes go on between its steps", () => {
    const foreign = { service: 999_999, endpoint: { addr: "192.0.2.1", port: 1 } };
    const [[, value] = []] = tables.backends.entries();
    if (value) foreignTables().backends.set(foreign, value);
    const audit = maps.audit();
    let step = audit.next();
    for (let steps = 0; !step.done; step = audit.next()) if (steps++ % 20 === 0) changeOne();
    expect(step.value).toBe(1);
    expect(tables.backends.get(foreign)).toBeUndefined();
    expect(finish(maps.audit())).toBe(0);
  });
});
