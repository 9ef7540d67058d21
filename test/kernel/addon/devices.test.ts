import { spawnSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { mkdirSync, rmdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished } from "vitest";
import { until } from "../../lab/wait.ts";

import {
  at,
  codeOf,
  inChild,
  loaded,
  missingDevice,
  native,
  owned,
  printed,
  sandbox,
  sh,
  u32,
} from "./setup.ts";

/** Makes the veth "addon0" and gives its index. The files share a namespace, so only this one makes devices. */
function veth(): number {
  sh("ip link add addon0 type veth peer name addon1");
  onTestFinished(() => void spawnSync("ip", ["link", "delete", "addon0"]));
  return JSON.parse(sh("ip -json link show addon0"))[0].ifindex;
}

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
    const [{ address: mac }] = JSON.parse(sh("ip -json link show addon0"));
    const plain = { hardware: 1, mac, mtu: 1500, external: false, qdisc: "noqueue", peerElsewhere: false };
    expect(links).toContainEqual({ index, name: "addon0", kind: "veth", master, up: true, ...plain });
    expect(links.find((link) => link.name === "lo")).toMatchObject({ index: 1, kind: "", hardware: 772 });
  });

  it("tells whether a device has its offloads", () => {
    veth();
    const before = native.hasOffloads("addon0");
    sh("ethtool --features addon0 tx off");
    expect([before, native.hasOffloads("addon0"), native.hasOffloads("absent")]).toEqual([
      true,
      false,
      false,
    ]);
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

  it("reads one device and its addresses, and nothing of one that is gone", () => {
    const index = veth();
    sh(`ip address add 192.0.2.1/32 dev addon0; ip address add 2001:db8::1/64 dev addon0 nodad
        ip address add 192.0.2.2/32 dev addon1; ip address add 2001:db8::2/64 dev addon1 nodad`);
    expect(native.links(index)).toEqual(native.links().filter((link) => link.index === index));
    expect(native.addresses(index).map(({ address }) => address)).toEqual(["192.0.2.1", "2001:db8::1"]);
    expect([native.links(missingDevice), native.addresses(missingDevice)]).toEqual([[], []]);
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
    "ip link delete addon0",
  ])("names the device after `%s`", async (change) => {
    const index = veth();
    sh("ip link set addon0 addrgenmode none up; ip link set addon1 addrgenmode none up");
    const calls: [boolean, number[]][] = [];
    owned(native.watchLinks((...call) => calls.push(call)));
    sh(change);
    await until("a callback", () => calls.some(([, indexes]) => indexes.includes(index)));
    expect(calls.filter(([overrun, indexes]) => overrun || indexes.includes(1))).toEqual([]);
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
