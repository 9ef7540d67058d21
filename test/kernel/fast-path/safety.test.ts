import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished } from "vitest";
import { cli } from "../../lab/cli.ts";
import { type Family, families, ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { tablesOf } from "../../lab/maps.ts";
import { cnis, FAST_PATH } from "../../lab/network/network.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import { slowdown, until } from "../../lab/wait.ts";
import { onLink } from "../sharing/support.ts";
import { askUntilStopped, carriedBy, carriedWhileAsking, sendAcross } from "./support.ts";

const UDP = { protocol: "UDP" } as const;
let nextPort = 9000;

const WITHIN_MS = 1000;

const chain = (table: string, hook: string, rule: string) =>
  `table inet ${table} {\nchain ${hook} {\ntype filter hook ${hook} priority -10\n${rule}\n}\n}`;

describe.each(cnis)("the fast path only repeats the stack, %s", { tags: ["ci"] }, (cni) => {
  const lab = useLab({ cni, agents: { flags: FAST_PATH } });

  const indexOf = async ({ veth }: { veth: string }) =>
    Number((await lab.nodeA.run("ip", "-o", "link", "show", veth)).split(":")[0]);

  async function streamTo(pod: Host, from: Host = lab.client, silent = true) {
    const port = nextPort++;
    const server = await pod.serve(port, { ...UDP, silent });
    return { port, server, socket: await from.open(pod.address(ipv4), port, UDP) };
  }

  /** Each stops a port's traffic from the client to pod-b. */
  const changes: Record<string, (family: Family, protocol: string, port: number) => Promise<unknown>> = {
    "a deny rule": (_, __, port) => lab.nodeA.nft(chain(`deny${port}`, "forward", `th dport ${port} drop`)),
    "a route": ({ name }, _, port) =>
      lab.nodeA.run("ip", `-${name.slice(-1)}`, "rule", "add", "dport", `${port}`, "blackhole"),
    "an xfrm policy": (family, protocol, port) =>
      lab.nodeA.ip(
        `xfrm policy add dst ${lab.podOnB.address(family)} proto ${protocol} dport ${port} dir out action block`,
      ),
    async "a neighbour"(family) {
      const [{ gateway, dev }] = JSON.parse(
        await lab.nodeA.run("ip", "-j", "route", "get", lab.podOnB.address(family)),
      );
      const [{ lladdr }] = JSON.parse(
        await lab.nodeA.run("ip", "-j", "neighbour", "show", gateway, "dev", dev),
      );
      const setMac = (mac: string) => lab.nodeA.ip(`neighbour replace ${gateway} lladdr ${mac} dev ${dev}`);
      onTestFinished(async () => {
        await setMac(lladdr);
        await sleep(WITHIN_MS);
      });
      await setMac("02:00:00:00:0b:ad");
    },
  };

  it.each(Object.keys(changes).flatMap((what) => families.map((family) => ({ what, family }))))(
    "obeys $what within a second, in $family.name TCP and UDP",
    async ({ what, family }) => {
      const port = nextPort++;
      await lab.podOnB.serve(port);
      const sockets = [];
      for (const protocol of protocols) {
        const socket = await lab.client.open(lab.podOnB.address(family), port, { protocol });
        expect((await carriedWhileAsking(socket, 20, lab.nodeA))[0]).toBeGreaterThan(20);
        sockets.push(socket);
      }
      const lastServed = Promise.all(sockets.map(askUntilStopped));
      for (const protocol of what === "an xfrm policy" ? ["tcp", "udp"] : [""])
        await changes[what]?.(family, protocol, port);
      const changedAt = performance.now();
      for (const at of await lastServed) expect(at - changedAt).toBeLessThan(WITHIN_MS);
    },
  );

  it("follows an address to a new pod, with another veth and MAC address, within a second", async () => {
    const [old, next] = [await lab.addPod(lab.nodeA), await lab.addPod(lab.nodeA)];
    const { port, socket } = await streamTo(old);
    const address = old.address(ipv4);
    await next.ip(`address add ${address}/32 dev eth0 noprefixroute`);
    await next.sysctl({ "ipv4/conf/all/arp_ignore": 8 });
    const server = await next.serve(port, { ...UDP, address, silent: true });
    const sentAt = await sendAcross(socket, async () => {
      await old.remove();
      await next.sysctl({ "ipv4/conf/all/arp_ignore": 0 });
      if (cni === "routed") await lab.nodeA.ip(`route add ${address} dev ${next.veth}`);
      else await lab.client.ip(`neighbour replace ${address} lladdr ${next.mac} dev eth0`);
    });
    const arrived = new Set((await server.received()).map(({ text }) => Number(text)));
    expect(sentAt.filter((at, i) => at > WITHIN_MS && !arrived.has(i))).toEqual([]);
  });

  it("repeats a masquerade, but not for a forged tuple of its result", async () => {
    const { port, server, socket } = await streamTo(lab.outside);
    const before = carriedBy(lab.nodeA);
    await socket.send({ text: "true" });
    const [{ client = "", clientPort = 0 } = {}] = await until("the first", async () => {
      const received = await server.received();
      return received.length > 0 && received;
    });
    expect(client).toBe(lab.nodeA.address(ipv4));
    await lab.client.sysctl({ "ipv4/ip_nonlocal_bind": 1 });
    await lab.client.ip(`address add ${client}/32 dev lo`);
    const forger = await lab.client.open(lab.outside.address(ipv4), port, {
      ...UDP,
      bind: client,
      bindPort: clientPort,
    });
    for (let i = 0; i < 20; i++)
      for (const [each, text] of [
        [forger, "forged"],
        [socket, "true"],
      ] as const)
        await each.send({ text });
    await lab.client.ip(`address delete ${client}/32 dev lo`);
    expect((await server.received()).map(({ text }) => text)).toEqual(Array(21).fill("true"));
    expect(carriedBy(lab.nodeA) - before).toBeGreaterThan(10);
  });

  it.each(families)(
    "sends no reply to the last client of a port that NAT has given away, $name",
    async (family) => {
      const port = nextPort++;
      await lab.outside.serve(port);
      const rule = `udp dport ${port} masquerade to :${port}`;
      await lab.nodeA.nft(
        `table inet one${port} {\nchain out {\ntype nat hook postrouting priority 0\n${rule}\n}\n}`,
      );
      const open = (pod: Host) => pod.open(lab.outside.address(family), port, UDP);
      const [last, next] = [await open(lab.client), await open(lab.podOnA)];
      expect((await carriedWhileAsking(last, 20, lab.nodeA))[0]).toBeGreaterThan(20);
      await lab.nodeA.run("conntrack", "--flush");
      expect(await next.ask()).toMatchObject({ clientPort: port });
      // The only port is taken, so this cannot be sent, and its answer cannot go astray.
      const before = carriedBy(lab.nodeA);
      await last.send();
      expect(carriedBy(lab.nodeA)).toBe(before);
    },
  );

  it("gives a neighbour nothing for a flow's tuple and MAC address", async () => {
    const { port, server, socket } = await streamTo(lab.podOnB);
    const neighbour = await lab.addPod(lab.nodeA);
    const source = lab.client.address(ipv4);
    const guard = `chain prerouting {\ntype filter hook prerouting priority -300\niifname ${neighbour.veth} ip saddr ${source} drop\n}`;
    await lab.nodeA.nft(`table ${cni === "bridge" ? "bridge" : "inet"} spoofing {\n${guard}\n}`);
    expect(await neighbour.dial(lab.podOnB.address(ipv4), 1)).toEqual({ error: "ECONNREFUSED" });
    await neighbour.ip(`address add ${source}/32 dev lo`);
    await neighbour.nft(
      `table netdev forge {\nchain out {\ntype filter hook egress device eth0 priority 0\nudp dport ${port} ether saddr set ${lab.client.mac}\n}\n}`,
    );
    const forger = await neighbour.open(lab.podOnB.address(ipv4), port, {
      ...UDP,
      bind: source,
      bindPort: socket.local.port,
    });
    const before = carriedBy(lab.nodeA);
    for (let i = 0; i < 20; i++)
      for (const [each, text] of [
        [socket, "true"],
        [forger, "forged"],
      ] as const)
        await each.send({ text });
    expect((await server.received()).map(({ text }) => text)).toEqual(Array(20).fill("true"));
    expect(carriedBy(lab.nodeA) - before).toBeGreaterThan(10);
    await neighbour.remove();
  });

  it.runIf(cni === "routed")(
    "gives a new pod at the last one's device index none of its packets",
    async () => {
      const old = await lab.addPod(lab.nodeA);
      const [index, { socket, port }] = [await indexOf(old), await streamTo(old)];
      const next = await lab.addHost("next", onLink(9, 2));
      const before = carriedBy(lab.nodeA);
      const capture = await next.capture(`udp port ${port}`, "any");
      await sendAcross(socket, () =>
        lab.nodeA
          .ip(
            `link delete ${old.veth}`,
            `link add next index ${index} up type veth peer name eth0 netns ${next.namespace}`,
          )
          .then(() => next.ip("link set eth0 up")),
      );
      expect([carriedBy(lab.nodeA) - before > 10, await capture.stop()]).toEqual([true, []]);
    },
  );

  it("leaves a flow with a helper, and a flow of a packet a second, to the stack", async () => {
    const { socket: helped, port } = await streamTo(lab.podOnA, lab.client, false);
    const { socket: slow } = await streamTo(lab.podOnA, lab.client, false);
    await lab.nodeA.nft(`table inet helpers {
      ct helper tftp { type "tftp" protocol udp; }
      chain prerouting { type filter hook prerouting priority -10; udp dport ${port} ct helper set tftp; }
    }`);
    expect(await carriedWhileAsking(helped, 20, lab.nodeA)).toEqual([0]);
    for (let i = 0; i < 5; i++) {
      expect(await carriedWhileAsking(slow, 1, lab.nodeA)).toEqual([0]);
      await sleep(600);
    }
  });

  it("keeps a device's tc filters and its qdisc in the path", async () => {
    const [sender, receiver] = [await lab.addPod(lab.nodeA), await lab.addPod(lab.nodeA)];
    const { socket } = await streamTo(receiver, sender, false);
    const tc = (line: string) => lab.nodeA.run("tc", ...line.split(" "));
    await tc(`qdisc add dev ${receiver.veth} root tbf rate 1gbit burst 1mb latency 10ms`);
    const passAll = join(lab.folder, "pass-all");
    writeFileSync(passAll, "1,6 0 0 0");
    await tc(`qdisc replace dev ${sender.veth} clsact`);
    await tc(`filter add dev ${sender.veth} ingress protocol ip bpf bytecode-file ${passAll}`);
    const { fast_devices } = tablesOf(lab.nodeA);
    const index = await indexOf(sender);
    await until("the agent", () => fast_devices.get(index)?.from === false);
    const [carried] = await carriedWhileAsking(socket, 30, lab.nodeA);
    const [qdisc] = JSON.parse(await tc(`-s -j qdisc show dev ${receiver.veth} root`));
    expect(qdisc.packets).toBeGreaterThanOrEqual(30);
    // Only the answers.
    expect(carried).toBeGreaterThan(20);
    expect(carried).toBeLessThan(30);
  });

  it("takes no shortcut from a device that joins a shared block of filters", async () => {
    const sender = await lab.addPod(lab.nodeA);
    const index = await indexOf(sender);
    const from = () => tablesOf(lab.nodeA).fast_devices.get(index)?.from;
    await until("the new pod", from);
    // The events of its link are over by then.
    await sleep(2500);
    await lab.nodeA.run("tc", "qdisc", "add", "dev", sender.veth, "ingress_block", "7", "clsact");
    await expect.poll(from, { timeout: WITHIN_MS * slowdown }).toBe(false);
  });

  it.runIf(cni === "bridge")("learns nothing from a frame that the bridge floods", async () => {
    await lab.addPod(lab.nodeA);
    const { socket, server } = await streamTo(lab.podOnA);
    await socket.send();
    await until("the first", async () => (await server.received()).length === 1);
    const learning = (state: string) =>
      lab.nodeA.ip(`link set ${lab.podOnA.veth} type bridge_slave learning ${state}`);
    await learning("off");
    await lab.nodeA.ip(`link set ${lab.podOnA.veth} type bridge_slave fdb_flush`);
    const before = await sleep(1000).then(() => carriedBy(lab.nodeA));
    for (let i = 0; i < 20; i++) await socket.send();
    expect([(await server.received()).length, carriedBy(lab.nodeA)]).toEqual([21, before]);
    await learning("on");
  });

  it("moves a UDP flow off a removed backend with its next datagram", async () => {
    const web = await lab.service({ backends: [lab.podOnA] });
    await lab.podOnB.backendServer(TARGET_PORT);
    const socket = await lab.client.open(web.clusterIP(ipv4), 80, UDP);
    expect((await carriedWhileAsking(socket, 20, lab.nodeA))[0]).toBeGreaterThan(20);
    await web.update({ backends: [lab.podOnB] });
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  });

  it.runIf(cni === "routed")("notices someone's TCX link, of which no event tells", async () => {
    const { nodeA } = lab;
    const pod = await lab.addPod(nodeA);
    const index = await indexOf(pod);
    const mayStartThere = () => tablesOf(nodeA).fast_devices.get(index)?.from;
    await expect.poll(mayStartThere).toBe(true);
    const attach = `
      const native = (await import("node:module")).createRequire(${JSON.stringify(import.meta.url)})("../../../build/Release/fairlead.node");
      const program = native.openProgram("${nodeA.bpffs}/fairlead/programs/fl_egress");
      native.linkTcx(program, ${index}, "ingress").pin("${nodeA.bpffs}/theirs");`;
    await nodeA.run(process.execPath, "--input-type=module", "-e", attach);
    // The periodic check is 30 s away.
    await expect.poll(mayStartThere, { timeout: 5000 }).toBe(false);
  });

  it.runIf(cni === "routed")("learns nothing once the agent has been down for a while", async () => {
    const { socket } = await streamTo(lab.podOnA, lab.client, false);
    await lab.agent(lab.nodeA).stop();
    const carried = async () => (await carriedWhileAsking(socket, 10, lab.nodeA))[0];
    expect(await carried()).toBeGreaterThan(0);
    await expect.poll(carried, { timeout: 10_000, interval: 500 }).toBe(0);
    expect(await cli(lab.nodeA, "status").output()).toMatch(/Fast path .*Paused/);
  });
});
