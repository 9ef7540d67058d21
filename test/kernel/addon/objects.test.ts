import { join } from "node:path";
import { describe, expect, it } from "vitest";
import type { BpfMap } from "../../../src/native.ts";

import {
  bpffs,
  codeOf,
  fixture,
  inChild,
  loaded,
  native,
  owned,
  printed,
  sandbox,
  u32,
  unsafeFixture,
  words,
} from "./setup.ts";

function readAll(map: BpfMap, limit: number): [number, number | undefined][] {
  const entries: [number, number | undefined][] = [];
  let cursor: Buffer | undefined;
  do {
    const page = map.read(limit, cursor);
    const values = words(page.values);
    expect(values).toHaveLength(page.count);
    for (const [i, key] of words(page.keys).entries()) entries.push([key, values[i]]);
    cursor = page.next;
  } while (cursor);
  return entries.sort(([a], [b]) => a - b);
}

describe("an object", () => {
  it("describes its maps' types from BTF", () => {
    const maps = owned(native.openObject(fixture)).maps();
    const int = (name: string, size: number) => ({ kind: "int", name, size });
    const opaque = (size: number) => ({ kind: "opaque", size });
    const colour = { kind: "enum", name: "colour", size: 1, values: { RED: 1, BLUE: 200 } };
    expect(maps.find((map) => map.name === "samples")).toEqual({
      name: "samples",
      type: "hash",
      keySize: 4,
      valueSize: 32,
      maxEntries: 4,
      flags: 0,
      key: int("unsigned int", 4),
      value: {
        kind: "struct",
        name: "sample",
        size: 32,
        fields: [
          { name: "colour", offset: 0, type: colour },
          { name: "flag", offset: 1, type: int("_Bool", 1) },
          { name: "label", offset: 2, type: { kind: "array", size: 6, length: 6, element: int("char", 1) } },
          { name: "port", offset: 8, type: int("unsigned short", 2) },
          { name: "low", offset: 10, type: opaque(1) },
          { name: "high", offset: 10, type: opaque(1) },
          { name: "pad", offset: 11, type: int("unsigned char", 1) },
          { name: "either", offset: 12, type: opaque(4) },
          { name: "timer", offset: 16, type: opaque(16) },
        ],
      },
    });
    expect(maps.find((map) => map.name === "queue")).not.toHaveProperty("key");
  });

  it("lists its programs", () => {
    expect(loaded().programs()).toEqual(expect.arrayContaining(["stamp", "count", "connect4"]));
  });

  it("resizes a map before loading, and gives handles that outlive it", () => {
    const object = native.openObject(fixture);
    object.resize("numbers", 7);
    object.load();
    const [map, program] = [object.map("numbers"), object.program("count")];
    object.close();
    expect(map.info()).toMatchObject({ name: "numbers", type: "hash", maxEntries: 7 });
    expect(program.testRun(Buffer.alloc(64)).result).toBe(0);
  });

  it("runs its programs against a reused map, which keeps its declared types", () => {
    const existing = loaded().map("numbers");
    existing.update(u32(0), u32(41));
    const object = owned(native.openObject(fixture));
    const declared = object.maps();
    object.reuse("numbers", existing);
    object.load();
    object.program("count").testRun(Buffer.alloc(64));
    expect(existing.lookup(u32(0))).toEqual(u32(42));
    expect(object.maps()).toEqual(declared);
  });

  it("refuses to reuse a map of another shape", () => {
    const object = owned(native.openObject(fixture));
    expect(codeOf(() => object.reuse("numbers", loaded().map("samples")))).toBe("EINVAL");
  });

  it("refuses calls out of order, and unknown names", () => {
    const object = owned(native.openObject(fixture));
    expect(codeOf(() => object.map("numbers"))).toBe("EINVAL");
    expect(codeOf(() => object.program("count"))).toBe("EINVAL");
    object.load();
    expect(codeOf(() => object.load())).toBe("EBUSY");
    expect(codeOf(() => object.resize("numbers", 1))).toBe("EBUSY");
    expect(codeOf(() => object.reuse("numbers", object.map("numbers")))).toBe("EBUSY");
    expect(codeOf(() => object.map("absent"))).toBe("ENOENT");
    expect(codeOf(() => object.program("absent"))).toBe("ENOENT");
  });

  it("carries the verifier's log in a load failure", () => {
    const object = owned(native.openObject(unsafeFixture));
    const log = expect.stringMatching(/unchecked[\s\S]*invalid access to packet/);
    expect(() => object.load()).toThrow(expect.objectContaining({ code: "EACCES", log }));
    expect(codeOf(() => object.map("numbers"))).toBe("EINVAL");
  });

  it("loads in the background, and meanwhile lets nothing read what libbpf is changing", async () => {
    const object = owned(native.openObject(fixture));
    const loading = object.loadInBackground();
    const calls = [
      object.maps,
      object.programs,
      object.load,
      object.loadInBackground,
      () => object.struct("sample"),
    ];
    expect(calls.map((call) => codeOf(() => call.call(object)))).toEqual(calls.map(() => "EBUSY"));
    await loading;
    expect(object.program("count").testRun(Buffer.alloc(64)).result).toBe(0);
  });

  it("carries the log out of the background, also when it is closed meanwhile", async () => {
    const object = native.openObject(unsafeFixture);
    const loading = object.loadInBackground();
    object.close();
    await expect(loading).rejects.toMatchObject({
      code: "EACCES",
      log: expect.stringMatching(/invalid access/),
    });
  });

  it("prints nothing when opening or loading fails", () => {
    const child = inChild(`
      for (const path of ["/absent", "/etc/passwd", ${JSON.stringify(unsafeFixture)}])
        try { native.openObject(path).load(); } catch (error) { console.log(error.code); }`);
    expect(child).toEqual(printed("ENOENT\nERR_LIBBPF\nEACCES"));
  });
});

describe("a map", () => {
  it("creates, replaces, finds and deletes an entry", () => {
    const map = loaded().map("numbers");
    expect(map.lookup(u32(1))).toBeUndefined();
    expect(codeOf(() => map.update(u32(1), u32(2), "replace"))).toBe("ENOENT");
    map.update(u32(1), u32(2), "create");
    expect(codeOf(() => map.update(u32(1), u32(3), "create"))).toBe("EEXIST");
    map.update(u32(1), u32(4), "replace");
    expect(map.lookup(u32(1))).toEqual(u32(4));
    expect([map.delete(u32(1)), map.delete(u32(1))]).toEqual([true, false]);
  });

  // A limit of 1 is less than the fuller buckets hold.
  it.each([1, 100, 2 ** 32 - 1])("is read whole in pages of about %i", (limit) => {
    const map = loaded().map("numbers");
    expect(readAll(map, limit)).toEqual([]);
    const entries = Array.from({ length: 512 }, (_, i) => [i, i * 3] as const);
    for (const [key, value] of entries) map.update(u32(key), u32(value));
    expect(readAll(map, limit)).toEqual(entries);
    expect(codeOf(() => map.update(u32(512), u32(0)))).toBe("E2BIG");
  });

  it.each([1, 100])("is read in pages of %i where there is no batch lookup", (limit) => {
    const map = loaded().map("devices");
    const loopback = 1;
    for (const key of [2, 3, 6]) map.update(u32(key), u32(loopback));
    expect(readAll(map, limit)).toEqual([2, 3, 6].map((key) => [key, loopback]));
  });

  it("holds a padded value for each CPU", () => {
    const map = loaded().map("counters");
    const cpus = Array.from({ length: native.possibleCpus() }, (_, cpu) => [u32(cpu + 1), u32(0)]);
    const value = Buffer.concat(cpus.flat());
    map.update(u32(1), value);
    expect(map.lookup(u32(1))).toEqual(value);
    expect(map.read(2).values).toEqual(Buffer.concat([Buffer.alloc(value.length), value]));
    expect(codeOf(() => map.update(u32(1), u32(1)))).toBe("ERR_OUT_OF_RANGE");
  });

  it("takes an empty key if it is a queue", () => {
    const map = loaded().map("queue");
    map.update(Buffer.alloc(0), u32(5));
    expect(map.lookup(Buffer.alloc(0))).toEqual(u32(5));
    expect(codeOf(() => map.read(1))).toBe("EINVAL");
  });
});

describe("a program", () => {
  it("runs on a packet and a context, with a signed result", () => {
    const program = loaded().program("stamp");
    const packet = Buffer.alloc(64, 1);
    const run = program.testRun(packet, Buffer.concat([u32(0), u32(0), u32(6)]));
    expect(run.result).toBe(-1);
    expect(run.data).toEqual(Buffer.concat([Buffer.of(0xee), packet.subarray(1)]));
    expect(run.context?.subarray(8, 12)).toEqual(u32(7));
    expect(program.testRun(packet)).not.toHaveProperty("context");
    expect(codeOf(() => program.testRun(Buffer.alloc(0)))).toBe("EINVAL");
  });

  it("describes itself", () => {
    expect(loaded().program("discard").info()).toEqual({
      id: expect.any(Number),
      name: "discard",
      tag: expect.stringMatching(/^[0-9a-f]{16}$/),
      verifiedInstructions: 2,
    });
  });
});

describe("a pin", () => {
  it("opens as what it is, and as nothing else", () => {
    const object = loaded();
    const program = object.program("connect4");
    const link = owned(native.linkCgroup(program, sandbox.cgroup, "connect4"));
    const kinds = [
      { handle: object.map("numbers"), open: native.openMap },
      { handle: program, open: native.openProgram },
      { handle: link, open: native.openLink },
    ];
    for (const [i, { handle, open }] of kinds.entries()) {
      const path = join(bpffs, `pin${i}`);
      expect(codeOf(() => open(path))).toBe("ENOENT");
      handle.pin(path);
      expect(codeOf(() => handle.pin(path))).toBe("EEXIST");
      expect(owned(open(path)).info()).toEqual(handle.info());
      const others = kinds.filter((other) => other.open !== open);
      expect(others.map((other) => codeOf(() => other.open(path)))).toEqual(["EINVAL", "EINVAL"]);
    }
  });
});
