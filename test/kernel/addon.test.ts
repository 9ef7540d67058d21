import { execFileSync, spawnSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { mkdirSync, readdirSync, readFileSync, rmdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { type BpfMap, type BpfObject, loadNative } from "../../src/native.ts";
import { Sandbox } from "../lab/sandbox.ts";
import { slowdown, until } from "../lab/wait.ts";

const native = loadNative();
const fromHere = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const sh = (script: string) => execFileSync("sh", ["-ec", script], { encoding: "utf8" });
const u32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
const words = (bytes: Buffer) => [...new Uint32Array(Uint8Array.from(bytes).buffer)];
const at = { priority: 1, handle: 1 };
const missingDevice = 999_999;

let sandbox: Sandbox;
let bpffs: string;
let fixture: string;
let unsafeFixture: string;

beforeAll(async () => {
  sandbox = new Sandbox();
  bpffs = await sandbox.mountBpffs("bpf");
  fixture = compile("safe.o");
  unsafeFixture = compile("unsafe.o", "-DUNSAFE");
});

afterAll(() => sandbox?.close());

function compile(name: string, ...flags: string[]): string {
  const output = join(sandbox.folder, name);
  const headers = ["-idirafter", `/usr/include/${sh("cc -print-multiarch").trim()}`];
  const files = ["-c", fromHere("fixtures/addon.bpf.c"), "-o", output];
  execFileSync("clang", ["-target", "bpf", "-O2", "-g", ...headers, ...flags, ...files]);
  return output;
}

function owned<T extends { close(): void }>(handle: T): T {
  onTestFinished(() => handle.close());
  return handle;
}

function loaded(): BpfObject {
  const object = owned(native.openObject(fixture));
  object.load();
  return object;
}

function codeOf(action: () => unknown): string | undefined {
  try {
    action();
    return "no error";
  } catch (error) {
    return (error as NodeJS.ErrnoException).code;
  }
}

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

/** Makes the veth "addon0" and gives its index. */
function veth(): number {
  sh("ip link add addon0 type veth peer name addon1");
  onTestFinished(() => void spawnSync("ip", ["link", "delete", "addon0"]));
  return JSON.parse(sh("ip -json link show addon0"))[0].ifindex;
}

/** Runs a script in a new process and network namespace, with `native`, `fs`, `sh` and `fixture` in scope. */
function inChild(script: string) {
  const addon = JSON.stringify(fromHere("../../build/Release/fairlead.node"));
  const source = `
    const addon = ${addon}, native = require(addon), fixture = ${JSON.stringify(fixture)};
    const fs = require("node:fs");
    const sh = (script) => require("node:child_process").execSync(script, { encoding: "utf8" });
    ${script}`;
  const { status, stdout, stderr } = spawnSync(
    "unshare",
    ["--net", process.execPath, "--expose-gc", "-e", source],
    { encoding: "utf8", timeout: 20_000 * slowdown },
  );
  return { status, stdout: stdout.trim(), stderr };
}

const printed = (stdout: string) => ({ status: 0, stdout, stderr: "" });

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
    const index = veth();
    for (const key of [2, 3, 6]) map.update(u32(key), u32(index));
    expect(readAll(map, limit)).toEqual([2, 3, 6].map((key) => [key, index]));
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

describe("a link", () => {
  it.each(["connect4", "connect6", "getpeername4", "getpeername6"] as const)(
    "attaches to a cgroup's %s hook, changes program and detaches",
    (hook) => {
      const cgroup = join(sandbox.cgroup, hook);
      mkdirSync(cgroup);
      onTestFinished(() => rmdirSync(cgroup));
      const [first, second] = [loaded().program(hook), loaded().program(hook)];
      const link = owned(native.linkCgroup(first, cgroup, hook));
      expect(link.info()).toMatchObject({ programId: first.info().id, target: statSync(cgroup).ino });
      link.update(second);
      expect(link.info().programId).toBe(second.info().id);
      link.detach();
      expect(link.info().target).toBe(0);
    },
  );

  it("refuses a program of another hook, and a folder that is no cgroup", () => {
    const program = loaded().program("connect4");
    expect(codeOf(() => native.linkCgroup(program, sandbox.cgroup, "connect6"))).toBe("EINVAL");
    expect(codeOf(() => native.linkCgroup(program, sandbox.folder, "connect4"))).toBe("EBADF");
  });

  it.for(["ingress", "egress"] as const)("goes first on a device's %s", async (hook, { skip }) => {
    const object = loaded();
    const index = veth();
    const code = codeOf(() => owned(native.linkTcx(object.program("discard"), index, hook)));
    skip(code === "EINVAL" && sh("uname -r").localeCompare("6.6", "en", { numeric: true }) < 0, "no TCX");
    expect(code).toBe("no error");

    const link = owned(native.linkTcx(object.program("count"), index, hook));
    expect(link.info().target).toBe(index);
    const numbers = object.map("numbers");
    numbers.update(u32(0), u32(0));
    // The ARP request for a neighbour crosses the pair in the direction of the hook.
    const sender = hook === "egress" ? "addon0" : "addon1";
    sh(`ip link set addon0 up; ip link set addon1 up; ip address add 192.0.2.1/30 dev ${sender}`);
    owned(createSocket("udp4")).send("", 9, "192.0.2.2");
    await until("the later program to run", () => !numbers.lookup(u32(0))?.equals(u32(0)));

    sh("ip link delete addon0");
    expect(link.info().target).toBe(0);
  });
});

describe("tc", () => {
  it("tells the ingress qdisc's kind", () => {
    const index = veth();
    expect(native.ingressQdisc(index)).toBeUndefined();
    sh("tc qdisc add dev addon0 ingress");
    expect(native.ingressQdisc(index)).toBe("ingress");
    expect(codeOf(() => native.addClsact(index))).toBe("EEXIST");
    sh("tc qdisc delete dev addon0 ingress");
    expect(native.ingressQdisc(index)).toBeUndefined();
    native.addClsact(index);
    expect(native.ingressQdisc(index)).toBe("clsact");
  });

  it.each([
    ["ingress", "egress"],
    ["egress", "ingress"],
  ] as const)("adds, replaces and deletes a filter on %s, beside a foreign one", (hook, otherHook) => {
    const object = loaded();
    const index = veth();
    native.addClsact(index);
    sh(`tc filter add dev addon0 ${hook} priority 9 protocol ip u32 match u32 0 0`);
    const foreign = native.filters(index, hook);
    expect(foreign).toContainEqual({ priority: 9, handle: expect.any(Number), kind: "u32" });

    for (const name of ["count", "discard"]) {
      const program = object.program(name);
      native.setFilter(program, index, hook, at);
      const ours = { ...at, kind: "bpf", name, programId: program.info().id };
      expect(native.filters(index, hook)).toEqual([ours, ...foreign]);
    }
    expect(sh(`tc filter show dev addon0 ${hook}`)).toMatch(/protocol all .* direct-action/);
    expect(native.filters(index, otherHook)).toEqual([]);

    native.deleteFilter(index, hook, at);
    expect(native.filters(index, hook)).toEqual(foreign);
    expect(codeOf(() => native.deleteFilter(index, hook, at))).toBe("ENOENT");
  });

  it("reports a missing device, and the kernel's reason for a refusal", () => {
    const program = loaded().program("count");
    expect(codeOf(() => native.ingressQdisc(missingDevice))).toBe("ENODEV");
    expect(codeOf(() => native.addClsact(missingDevice))).toBe("ENODEV");
    expect(codeOf(() => native.setFilter(program, missingDevice, "egress", at))).toBe("ENODEV");
    expect(native.filters(missingDevice, "egress")).toEqual([]);
    expect(() => native.setFilter(program, veth(), "egress", at)).toThrow(/\(Parent Qdisc doesn't exist/);
  });
});

describe("devices", () => {
  it("lists links", () => {
    const index = veth();
    onTestFinished(() => void sh("ip link delete addonbr"));
    sh("ip link add addonbr type bridge; ip link set addon0 master addonbr up");
    const links = native.links();
    const bridge = links.find((link) => link.name === "addonbr");
    expect(bridge).toMatchObject({ kind: "bridge", master: 0, up: false });
    const master = bridge?.index;
    expect(links).toContainEqual({ index, name: "addon0", kind: "veth", hardware: 1, master, up: true });
    expect(links.find((link) => link.name === "lo")).toMatchObject({ index: 1, kind: "", hardware: 772 });
  });

  it("lists addresses, and our end of a point-to-point one", () => {
    const index = veth();
    sh(`ip address add 192.0.2.1 peer 192.0.2.2/32 dev addon0 scope link
        ip address add 2001:db8::1/64 dev addon0 nodad noprefixroute`);
    expect(native.addresses().filter((address) => address.index === index)).toEqual([
      { index, address: "192.0.2.1", prefixLength: 32, scope: 253, flags: 0x80 },
      { index, address: "2001:db8::1", prefixLength: 64, scope: 0, flags: 0x282 },
    ]);
  });

  it("misses no address while others come and go", () => {
    const child = inChild(`
      const batch = (verb, net, count) => Array.from({ length: count },
        (_, i) => "address " + verb + " 10." + net + "." + (i >> 8) + "." + (i & 255) + "/32 dev lo\\n").join("");
      const file = fixture + ".churn";
      fs.writeFileSync(file, batch("add", 1, 300) + batch("add", 2, 1000));
      sh("ip -batch " + file);
      fs.writeFileSync(file, batch("delete", 1, 300));
      require("node:child_process").spawn("ip", ["-batch", file]);
      const counts = new Set();
      for (let all = [], round = 0; all.length !== 1000 && round < 2000; round++) {
        all = native.addresses();
        counts.add(all.filter(({ address }) => address.startsWith("10.2.")).length);
      }
      console.log([...counts].join());`);
    expect(child).toEqual(printed("1000"));
  });
});

describe("a watch", () => {
  it.each([
    "ip link set addon0 mtu 1400",
    "ip address add 192.0.2.1/32 dev addon0",
    "ip address add 2001:db8::1/64 dev addon0 nodad",
  ])("calls back after `%s`", async (change) => {
    veth();
    sh("ip link set addon0 addrgenmode none up; ip link set addon1 addrgenmode none up");
    const calls: boolean[] = [];
    owned(native.watchLinks((overrun) => calls.push(overrun)));
    sh(change);
    await until("a callback", () => calls.length > 0);
    expect(calls[0]).toBe(false);
  });

  it("makes no call after close, even for an earlier change", async () => {
    let calls = 0;
    const watch = native.watchLinks(() => calls++);
    veth();
    watch.close();
    await sleep(50);
    expect(calls).toBe(0);
  });

  it("reports an overrun", () => {
    // Stopped, the process cannot drain its socket.
    const child = inChild(`
      const watch = native.watchLinks((overrun) => overrun && (console.log("overrun"), watch.close()));
      sh("kill -STOP $PPID; for i in $(seq 3000); do echo link set lo mtu $((2000 + i)) up; done" +
         " | ip -batch -; kill -CONT $PPID");`);
    expect(child).toEqual(printed("overrun"));
  });

  it("works with IPv6 disabled, and with no variable that names it", () => {
    const child = inChild(`
      fs.writeFileSync("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1");
      native.watchLinks(() => { console.log(native.addresses().map((a) => a.address).join()); process.exit(); });
      setImmediate(() => { gc(); setImmediate(() => sh("ip link set lo up")); });`);
    expect(child).toEqual(printed("127.0.0.1"));
  });

  it("does not swallow the callback's exception", () => {
    const child = inChild(`native.watchLinks(() => { throw new Error("boom"); }); sh("ip link set lo up");`);
    expect(child).toMatchObject({ status: 1, stderr: expect.stringContaining("Error: boom") });
  });

  it("ends with the worker thread that opened it", () => {
    const child = inChild(`
      const worker = new (require("node:worker_threads").Worker)(
        'const threads = require("node:worker_threads");' +
        'require(threads.workerData).watchLinks(() => {}); threads.parentPort.postMessage(0);',
        { eval: true, workerData: addon });
      worker.on("message", () => { sh("ip link set lo up"); worker.terminate().then(() => console.log("ended")); });`);
    expect(child).toEqual(printed("ended"));
  });
});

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
