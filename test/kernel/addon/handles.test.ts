import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";

import {
  at,
  bpffs,
  codeOf,
  fixture,
  inChild,
  loaded,
  missingDevice,
  native,
  owned,
  printed,
  sandbox,
  u32,
} from "./setup.ts";

describe("the system", () => {
  it("gives each network namespace its own cookie", () => {
    expect(native.netnsCookie()).toBe(native.netnsCookie());
    const other = inChild("console.log(String(native.netnsCookie()))").stdout;
    expect([0n, native.netnsCookie()]).not.toContain(BigInt(other));
  });

  it("lets one holder at a time lock a folder", () => {
    const lock = native.lock(bpffs);
    expect(codeOf(() => native.lock(bpffs))).toBe("EAGAIN");
    lock.close();
    native.lock(bpffs).close();
    expect(codeOf(() => native.lock(join(bpffs, "absent")))).toBe("ENOENT");
  });

  it("closes forgotten handles, but never a lock", () => {
    const child = inChild(`
      const open = () => fs.readdirSync("/proc/self/fd").length;
      native.lock(fixture);
      const before = open();
      (() => { const object = native.openObject(fixture); object.load(); object.map("numbers"); })();
      const held = open() > before;
      gc();
      setTimeout(() => {
        try { native.lock(fixture); } catch (error) { console.log(held, open() - before, error.code); }
      }, 50);`);
    expect(child).toEqual(printed("true 0 EAGAIN"));
  });

  it("opens every descriptor close-on-exec", () => {
    const inheritable = () =>
      readdirSync("/proc/self/fdinfo").filter((fd) => {
        const path = `/proc/self/fdinfo/${fd}`;
        if (!statSync(path, { throwIfNoEntry: false })) return false;
        const flags = /^flags:\s+(\d+)/m.exec(readFileSync(path, "utf8"))?.[1] ?? "0";
        return (Number.parseInt(flags, 8) & 0o2000000) === 0;
      });
    const before = inheritable();
    const object = owned(native.openObject(fixture));
    object.reuse("numbers", owned(loaded().map("numbers")));
    object.load();
    owned(native.linkCgroup(owned(object.program("connect6")), sandbox.cgroup, "connect6"));
    owned(native.lock(bpffs));
    owned(native.watchLinks(() => {}));
    expect(inheritable()).toEqual(before);
  });
});

describe("misuse", () => {
  type Loose = Record<string, (...values: unknown[]) => unknown>;
  const methodsOf = (handle: object) =>
    Object.entries(Object.getPrototypeOf(handle) as Loose).filter(([name]) => name !== "close");

  function handles() {
    const object = loaded();
    const program = owned(object.program("getpeername4"));
    return {
      object,
      program,
      map: owned(object.map("numbers")),
      link: owned(native.linkCgroup(program, sandbox.cgroup, "getpeername4")),
      lock: owned(native.lock(bpffs)),
      watch: owned(native.watchLinks(() => {})),
    };
  }

  const wrong = (value: unknown) => value as never;
  type Row = [string, (handle: ReturnType<typeof handles>) => unknown];

  it.each<Row>([
    ["a string as a key", ({ map }) => map.lookup(wrong("abcd"))],
    ["no value", ({ map }) => map.update(u32(0), wrong(undefined))],
    ["a string as a limit", ({ map }) => map.read(wrong("1"))],
    ["null as a context", ({ program }) => program.testRun(Buffer.alloc(64), wrong(null))],
    ["a number as a path", () => native.openObject(wrong(1))],
    ["a map as a program", ({ link, map }) => link.update(wrong(map))],
    ["a program as a map", ({ object, program }) => object.reuse("numbers", wrong(program))],
    ["an heir of a program", ({ program }) => native.linkTcx(Object.create(program), 1, "egress")],
    ["no place", () => native.deleteFilter(missingDevice, "egress", wrong(null))],
    ["a program as a ring buffer", ({ program }) => native.openRing(wrong(program), bpffs)],
    ["a string as a descriptor", () => native.hasHungUp(wrong("1"))],
    ["no callback", () => native.watchLinks(wrong({}))],
  ])("refuses %s as the wrong type", (_, misuse) => {
    expect(codeOf(() => misuse(handles()))).toBe("ERR_INVALID_ARG_TYPE");
  });

  it.each<Row>([
    ["a short key", ({ map }) => map.lookup(Buffer.alloc(3))],
    ["a long key", ({ map }) => map.delete(Buffer.alloc(5))],
    ["an empty value", ({ map }) => map.update(u32(0), Buffer.alloc(0))],
    ["a short cursor", ({ map }) => map.read(1, Buffer.alloc(1))],
    ["an unknown condition", ({ map }) => map.update(u32(0), u32(0), wrong("always"))],
    ["an unknown hook", () => native.filters(1, wrong("sideways"))],
    ["a NUL in a path", ({ map }) => map.pin(`${bpffs}/a\0b`)],
    ["a NUL in a name", ({ object }) => object.map("numbers\0")],
    ["priority 0", () => native.deleteFilter(missingDevice, "egress", { ...at, priority: 0 })],
    ["priority 65536", () => native.deleteFilter(missingDevice, "egress", { ...at, priority: 65536 })],
    ["handle 0", () => native.deleteFilter(missingDevice, "egress", { ...at, handle: 0 })],
  ])("refuses %s as out of range", (_, misuse) => {
    expect(codeOf(() => misuse(handles()))).toBe("ERR_OUT_OF_RANGE");
  });

  it.each([0, -1, 1.5, 2 ** 32, Number.NaN, Number.POSITIVE_INFINITY])("refuses the number %d", (number) => {
    const { map, object } = handles();
    expect(codeOf(() => map.read(number))).toBe("ERR_OUT_OF_RANGE");
    expect(codeOf(() => object.resize("numbers", number))).toBe("ERR_OUT_OF_RANGE");
    expect(codeOf(() => native.ingressQdisc(number))).toBe("ERR_OUT_OF_RANGE");
  });

  it("refuses to read a hash map as a ring buffer", () => {
    expect(codeOf(() => native.openRing(owned(loaded().map("numbers")), bpffs))).toBe("EINVAL");
  });

  it("refuses every method after close, and closes twice", () => {
    for (const handle of Object.values(handles())) {
      handle.close();
      expect(codeOf(() => handle.close())).toBe("no error");
      for (const [name, method] of methodsOf(handle)) {
        expect([name, codeOf(() => method.call(handle, "text"))]).toEqual([name, "ERR_CLOSED"]);
      }
    }
  });

  it("refuses a program that a getter closes during the call", () => {
    const { program } = handles();
    const closing = {
      handle: 1,
      get priority() {
        program.close();
        return 1;
      },
    };
    expect(codeOf(() => native.setFilter(program, missingDevice, "egress", closing))).toBe("ERR_CLOSED");
  });

  it("refuses a foreign `this`", () => {
    const all = Object.values(handles());
    for (const handle of all) {
      const strangers = [undefined, 1, {}, Object.create(handle), ...all.filter((other) => other !== handle)];
      const codes = methodsOf(handle).flatMap(([, method]) =>
        strangers.map((stranger) => codeOf(() => method.call(stranger, "text"))),
      );
      codes.push(codeOf(() => handle.close.call({})));
      expect(new Set(codes)).toEqual(new Set(["ERR_INVALID_ARG_TYPE"]));
    }
  });

  it("refuses to construct a handle", () => {
    for (const handle of Object.values(handles())) {
      expect(codeOf(() => Reflect.construct(handle.constructor, []))).toBe("ERR_ILLEGAL_CONSTRUCTOR");
    }
  });
});
