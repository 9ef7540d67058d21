/** @module-tag ci */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { onLan } from "../../lab/addresses.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { watchDrops } from "../../lab/maps.ts";
import type { Node } from "../../lab/network/node.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import { packet, TCP, UDP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";
import { followed, hold, onLink, raise, transports } from "../sharing/support.ts";
import { CLIENT_PORT, type Claim, notePacket, signedNote, type Wire } from "./forge.ts";
import { kept, newPort, withKey } from "./support.ts";

const lab = useLab({ cni: "routed", agents: withKey() });
const sender = useSender(lab);

/** The conntrack entries that give packets from this port another source. */
const notedFlows = async (node: Node, { sport }: Wire) =>
  (
    await node
      .run("conntrack", "--dump", "--src-nat", "--family", "ipv4")
      .then(async (ipv4) => ipv4 + (await node.run("conntrack", "--dump", "--src-nat", "--family", "ipv6")))
  )
    .split("\n")
    .filter((line) => line.includes(`sport=${sport} `));

// No node reads notes until a Service asks for them.
beforeAll(() => kept(lab, lab.podOnB));

describe.each(transports)("$name", ({ family, protocol }) => {
  const claim = (changes: Partial<Claim> = {}): Claim => ({
    client: family.name === "IPv4" ? "192.0.2.7" : "2001:db8:7::7",
    frontend: lab.nodeA.address(family),
    ...changes,
  });
  const wireOf = (from: Host, to: Host): Wire => ({
    src: from.address(family),
    dst: to.address(family),
    sport: newPort(),
    dport: TARGET_PORT,
    protocol: protocol === "TCP" ? TCP : UDP,
  });

  /** Sends the notes and then a SYN or a datagram. Gives the drops on node-b, and whom the backend heard from. */
  async function send(from: Host, to: Host, wire: Wire, notes: readonly Buffer[]) {
    const drops = watchDrops(lab.nodeB);
    const filter = `dst port ${TARGET_PORT} and (src port ${wire.sport} or src port ${CLIENT_PORT})`;
    const capture = await to.capture(`${filter} and less 100`);
    await sender.raw(from, wire.dst, [...notes.map((note) => notePacket(wire, note)), packet(wire)]);
    const sources = (await capture.stop()).map((line) => /IP6? (\S+)\.\d+ >/.exec(line)?.[1]);
    return {
      drops: drops(),
      heard: [...new Set(sources)],
      flows: (await notedFlows(lab.nodeB, wire)).length,
    };
  }

  describe("a note from the entry node", () => {
    const sendOne = (changes: Partial<Claim>) => {
      const wire = wireOf(lab.nodeA, lab.podOnB);
      return send(lab.nodeA, lab.podOnB, wire, [signedNote(wire, claim(changes))]);
    };

    it.each([70, -70])("is taken though the clocks are %d s apart", async (ageSeconds) => {
      expect(await sendOne({ ageSeconds })).toEqual({ drops: {}, heard: [claim().client], flows: 1 });
    });

    it("takes its packet along if it is stale", async () => {
      expect(await sendOne({ ageSeconds: 170 })).toEqual({ drops: { stale_note: 2 }, heard: [], flows: 0 });
    });

    it.each(["nodeB", "podOnB", "podOnA"] as const)(
      "cannot give a client the address of %s",
      async (host) => {
        expect(await sendOne({ client: lab[host].address(family) })).toEqual({
          drops: { declined_note: 1 },
          heard: [lab.nodeA.address(family)],
          flows: 0,
        });
      },
    );
  });

  it.each([
    { name: "a pod", from: () => lab.addPod(lab.nodeB), to: () => lab.podOnB },
    { name: "outside", from: () => lab.outside, to: () => lab.nodeB },
  ])("from $name, a forged note opens nothing", async (who) => {
    const [from, to] = [await who.from(), who.to()];
    const wire = wireOf(from, to);
    expect(await send(from, to, wire, [signedNote(wire, claim({ key: "a guess" }))])).toEqual({
      drops: { bad_note: 1 },
      heard: [wire.src],
      flows: 0,
    });
  });

  it("does not vouch for a client that the node would answer by another device", async () => {
    const web = await kept(lab, lab.podOnB);
    const client = lab.outside.address(family);
    await lab.nodeA.ip("link add other up type bridge");
    onTestFinished(() => lab.nodeA.ip("link delete other"));
    await lab.nodeA.ip(`route add ${client} dev other`);
    await lab.nodeA.sysctl({ "ipv4/conf/eth0/rp_filter": 2 });
    onTestFinished(() => lab.nodeA.sysctl({ "ipv4/conf/eth0/rp_filter": 1 }));
    // The node's routes lead replies elsewhere, so only the backend can tell.
    const heardFrom = async (service: typeof web) => {
      const wire = { ...wireOf(lab.outside, lab.outside), dst: service.loadBalancerIP(family), dport: 80 };
      const capture = await lab.podOnB.capture(`dst port ${TARGET_PORT}`);
      await sender.raw(lab.outside, wire.dst, [packet(wire)]);
      // The client resets an earlier connection when its backend answers again.
      return (await capture.stop()).find((line) => !line.includes("Flags [R"));
    };
    expect(await heardFrom(web)).toContain(` ${lab.nodeA.address(family)}.`);

    const [elsewhere, here] = [onLan(99)[family.name], onLan(1)[family.name]];
    await lab.nodeA.ip(
      `route delete ${client}`,
      `route add ${client} nexthop via ${elsewhere} dev other onlink nexthop via ${here} dev eth0`,
    );
    onTestFinished(() => lab.nodeA.ip(`route delete ${client}`));
    for (let i = 0; i < 8; i++) {
      const other = await kept(lab, lab.podOnB);
      expect(await heardFrom(other)).toContain(` ${client}.`);
    }
  });

  it("lets nobody on another uplink send as a client that it has vouched for", async () => {
    const [targetPort, sport] = [newPort(), newPort()];
    const web = await kept(lab, lab.podOnB, { ports: [{ port: 80, targetPort }] });
    const [src, dst] = [lab.outside.address(family), web.loadBalancerIP(family)];
    await (await hold(lab.outside, dst, 80, { protocol, bindPort: sport })).ask();

    const stranger = await lab.addHost(`stranger-${sport}`, onLink(7, 2));
    await lab.nodeA.ip(`link add side type veth peer name eth0 netns ${stranger.namespace}`);
    onTestFinished(() => lab.nodeA.ip("link delete side"));
    await Promise.all([raise(lab.nodeA, "side", 7, 1), raise(stranger, "eth0", 7, 2)]);
    await Promise.all([
      stranger.ip(`route add ${dst} via ${onLink(7, 1)[family.name]}`),
      followed(lab, onLink(7, 1)),
    ]);
    await stranger.dial(dst, 80);
    const capture = await lab.podOnB.capture(`dst port ${targetPort} and src port ${sport}`);
    await sender.raw(stranger, dst, [packet({ ...wireOf(stranger, stranger), src, dst, sport, dport: 80 })]);
    expect(await capture.stop()).toEqual([]);
  });

  it("keeps the SNAT of the backend's own node as a client", async () => {
    const web = await kept(lab, lab.podOnB);
    expect(await lab.nodeB.dial(lab.nodeA.address(family), web.nodePort, { protocol })).toMatchObject({
      client: lab.nodeA.address(family),
    });
  });
});
