/** Which uplink a reply leaves by. node-a's routes lead out of eth0, and eth1 is a second link to the same router. */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { loadNative } from "../../../src/native.ts";
import { type Family, families, ipv4, type Pair } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { hooksOf } from "../../lab/hooks.ts";
import type { Host } from "../../lab/host.ts";
import { addAddresses, settle } from "../../lab/network/links.ts";
import { cnis, withFastPath } from "../../lab/network/network.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { DialOptions } from "../../lab/probe/types.ts";
import { places } from "../../lab/table.ts";
import { addRules, followed, hold, ip, onLink, raise, SILENCE, transports } from "./support.ts";

const ci = { tags: ["ci"] };
const SECOND = onLink(1, 11);

/** Adds a route or a rule in each family, until the test ends. */
async function addForTest(host: Host, kind: "route" | "rule", words: (family: Family) => string) {
  const run = (verb: string) =>
    host.sh(families.map((f) => `ip -${f.name.at(-1)} ${kind} ${verb} ${words(f)}`).join(" && "));
  await run("add");
  onTestFinished(async () => void (await run("delete")));
}

describe.each(cnis)("two uplinks, %s", (cni) => {
  const lab = useLab({ cni, rpFilter: 2 });
  const services = new Map<Host, Service>();
  beforeAll(async () => {
    const add = async (host: Host) =>
      services.set(host, await lab.service({ type: "NodePort", backends: [host] }));
    await Promise.all(places.map(({ backend }) => add(backend(lab))));
    await lab.router.sysctl({ "ipv4/conf/all/rp_filter": 2 });
    await addUplink(1);
  });

  async function addUplink(link: number) {
    await lab.nodeA.ip(`link add eth${link} type veth peer name lan${link} netns ${lab.router.namespace}`);
    await raise(lab.router, `lan${link}`, link, 1);
    await raise(lab.nodeA, `eth${link}`, link, 11);
    await lab.router.ip(...settle(`lan${link}`));
    await followed(lab, onLink(link, 11));
  }

  const nodePortOf = (backend: Host) => services.get(backend)?.nodePort ?? 0;

  /** Dials NodePorts from outside, in each family and protocol. */
  async function expectServed(node: Pair, backends = [...services.keys()], options: DialOptions = {}) {
    for (const backend of backends) {
      for (const { name, family, protocol } of transports) {
        const [peer, peerPort] = [node[family.name], nodePortOf(backend)];
        expect
          .soft(
            await lab.outside.dial(peer, peerPort, { protocol, ...options }),
            `${name} to ${backend.name}`,
          )
          .toMatchObject({ backend: backend.name, peer, peerPort });
      }
    }
  }

  /** As a cloud does, the router takes an address of the node from only one device. */
  const takeOnlyFrom = (device: string, source: Pair) =>
    addRules(
      lab.router,
      `inet only_${device}`,
      `chain in { type filter hook forward priority 0; ${families
        .map((f) => `iifname != ${device} ${ip(f)} saddr ${source[f.name]} drop;`)
        .join(" ")} }`,
    );

  it("replies by the uplink that the request came in by, which has no route back", async () => {
    await takeOnlyFrom("lan1", SECOND);
    await takeOnlyFrom("lan", lab.nodeA.addresses);
    await expectServed(SECOND);
    await expectServed(lab.nodeA.addresses);
  });

  it("does so with fragments and refusals", ci, async () => {
    await takeOnlyFrom("lan1", SECOND);
    // The first large datagram teaches the client the pods' MTU.
    await lab.outside.dial(SECOND.IPv6, nodePortOf(lab.podOnA), { protocol: "UDP", size: 5000 });
    await expectServed(SECOND, undefined, { size: 5000 });
    const empty = await lab.service({ type: "NodePort", backends: [] });
    for (const { name, family, protocol } of transports)
      expect(await lab.outside.dial(SECOND[family.name], empty.nodePort, { protocol }), name).toEqual({
        error: "ECONNREFUSED",
      });
  });

  it("prefers the next hop of a route out of that uplink to the request's sender", ci, async () => {
    const { router, nodeA } = lab;
    await router.ip("link add gateway link lan1 type macvlan");
    onTestFinished(() => router.ip("link delete gateway"));
    await router.sysctl({ "ipv4/conf/lan1/arp_ignore": 1, "ipv4/conf/gateway/arp_ignore": 1 });
    await raise(router, "gateway", 1, 2);
    await addForTest(nodeA, "route", (f) => `default via ${onLink(1, 2)[f.name]} table 3`);
    await addForTest(nodeA, "rule", (f) => `from ${SECOND[f.name]} lookup 3`);
    await takeOnlyFrom("gateway", SECOND);
    await expectServed(SECOND);
  });

  it("gives way to a rule that sends a pod's traffic out of the other", async () => {
    const { nodeA, podOnA, outside } = lab;
    await addForTest(nodeA, "route", (f) => `default via ${onLink(1, 1)[f.name]} table 2`);
    await addForTest(nodeA, "rule", (f) => `from ${podOnA.address(f)} to ${outside.address(f)} lookup 2`);
    await takeOnlyFrom("lan1", nodeA.addresses);
    await expectServed(nodeA.addresses, [podOnA]);
    await expectServed(SECOND, [podOnA]);
  });

  it("gives way to a mark that picks the route, and to no other mark", ci, async () => {
    const { nodeA, podOnA, podOnB, outside } = lab;
    const marks = families.map((f) => `ct direction reply ct original ${ip(f)} saddr ${outside.address(f)}`);
    await addRules(
      nodeA,
      "inet marks",
      `chain in { type filter hook prerouting priority mangle; ${marks.map((m) => `${m} meta mark set 2;`).join(" ")} }`,
    );
    await takeOnlyFrom("lan1", {
      IPv4: `{ ${SECOND.IPv4}, ${nodeA.addresses.IPv4} }`,
      IPv6: `{ ${SECOND.IPv6}, ${nodeA.addresses.IPv6} }`,
    });
    await expectServed(SECOND, [podOnA, podOnB]);
    await addForTest(nodeA, "route", (f) => `default via ${onLink(1, 1)[f.name]} table 2`);
    await addForTest(nodeA, "rule", () => "fwmark 2 lookup 2");
    await expectServed(nodeA.addresses, [podOnA, podOnB]);
  });

  async function expectSilence() {
    const dials = [lab.podOnA, lab.podOnB].flatMap((backend) =>
      transports.map(({ family, protocol }) =>
        lab.outside.dial(SECOND[family.name], nodePortOf(backend), { protocol, timeout: 3 * SILENCE }),
      ),
    );
    expect((await Promise.all(dials)).filter(({ error }) => !error)).toEqual([]);
  }

  it("sends no reply that the firewall drops", ci, async () => {
    await expectServed(SECOND, [lab.podOnB]);
    await addRules(
      lab.nodeA,
      "inet firewall",
      "chain out { type filter hook postrouting priority 200; ct status dnat ct direction reply drop; }",
    );
    await expectSilence();
  });

  it("sends no reply in clear that an IPsec policy covers", ci, async () => {
    await expectServed(SECOND, [lab.podOnB]);
    onTestFinished(() => lab.nodeA.ip("xfrm policy flush"));
    await lab.nodeA.ip(
      ...families.map((f) => `xfrm policy add dst ${lab.outside.address(f)} dir out tmpl proto esp`),
    );
    await expectSilence();
  });

  it("lets no packet on the other uplink draw off the replies that routing delivers", ci, async () => {
    const { nodeA, router, outside, podOnA } = lab;
    const sockets = await Promise.all(
      transports.map(({ family, protocol }) =>
        hold(outside, nodeA.address(family), nodePortOf(podOnA), { protocol }),
      ),
    );
    for (const socket of sockets) expect(await socket.ask()).toMatchObject({ backend: "pod-a" });
    await takeOnlyFrom("lan", nodeA.addresses);
    await addForTest(router, "route", (f) => `${nodeA.address(f)} via ${SECOND[f.name]}`);
    for (const socket of sockets) expect(await socket.ask()).toMatchObject({ backend: "pod-a" });
  });

  it("leaves a request with no route back to a strict rp_filter", ci, async () => {
    const setFilter = (mode: number) =>
      lab.nodeA.sysctl({ "ipv4/conf/all/rp_filter": mode, "ipv4/conf/eth1/rp_filter": mode });
    await setFilter(1);
    onTestFinished(() => setFilter(2));
    const dial = (address: string, options = {}) =>
      lab.outside.dial(address, nodePortOf(lab.podOnB), options);
    expect(await dial(SECOND.IPv4, { timeout: SILENCE })).toHaveProperty("error");
    expect(await dial(lab.nodeA.address(ipv4))).toMatchObject({ backend: "pod-b" });
  });

  it("hooks egress only while there are two NICs, of which one may be a bridge", ci, async () => {
    const { nodeA, router } = lab;
    // The cache has a program of its own for where nothing else needs the hook.
    const learns =
      withFastPath &&
      loadNative().openProgram(new Pins(nodeA.bpffs).path("programs", "fl_cache_learn")).info().id;
    const egressHooks = async () =>
      (await hooksOf(nodeA)).filter(({ hook, program }) => hook.includes("egress") && program !== learns);
    expect(await egressHooks()).toHaveLength(2);
    await nodeA.ip("link delete eth1");
    await followed(lab, SECOND, false);
    expect(await egressHooks()).toEqual([]);

    await nodeA.ip(
      "link add vip link eth0 up type macvlan",
      ...addAddresses(nodeA, "vip", onLink(7, 1), "bits"),
    );
    await followed(lab, onLink(7, 1));
    expect(await egressHooks()).toEqual([]);

    // A veth with no address would be taken for a pod's.
    await router.ip("link add lan1 type veth peer name wire", "link set wire up");
    await router.ip(`link add link wire name port netns ${nodeA.namespace} type macvlan mode passthru`);
    await nodeA.ip("link add br1 type bridge mcast_snooping 0", "link set port master br1 up");
    await Promise.all([raise(router, "lan1", 1, 1), raise(nodeA, "br1", 1, 11)]);
    await followed(lab, SECOND);
    await takeOnlyFrom("lan1", SECOND);
    await expectServed(SECOND);
    expect(lab.agent(nodeA).complaints).toEqual([]);
  });
});
