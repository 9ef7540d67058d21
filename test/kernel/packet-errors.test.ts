import { beforeAll, describe, expect, it } from "vitest";
import { families, ipv4, protocols } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { watchDrops } from "../lab/maps.ts";
import { cnis } from "../lab/network/network.ts";
import type { Service } from "../lab/objects/service.ts";
import { servicePaths } from "../lab/table.ts";
import {
  DESTINATION,
  fragments,
  HOP_BY_HOP,
  packet,
  ROUTING,
  type Segment,
  UDP,
} from "./packets-support/build.ts";
import { forgetMtus, keepIPv6Fragments } from "./packets-support/mtu.ts";
import { isError, watchArrivals } from "./packets-support/read.ts";
import { useSender } from "./packets-support/send.ts";

const paths = servicePaths.filter(({ name }) => /^(ClusterIP|NodePort)/.test(name));
let serial = 40_000;

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  const send = useSender(lab);
  let local: Service, remote: Service, empty: Service, beyond: Service;
  let closed: Service[];

  beforeAll(async () => {
    local = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    remote = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    beyond = await lab.service({ type: "NodePort", backends: [lab.outside] });
    empty = await lab.service({ type: "LoadBalancer", backends: [] });
    closed = [];
    for (const backend of [lab.podOnA, lab.podOnB, lab.nodeA]) {
      const ports = [{ port: 80, targetPort: 9 }];
      closed.push(await lab.service({ type: "NodePort", backends: [backend], ports, serve: false }));
      // The kernel's own limit on ICMP errors is not what is being tested.
      await backend.sysctl({ "ipv4/icmp_ratemask": 0, "ipv6/icmp/ratelimit": 0 });
    }
  });

  describe.each(families)("$name", (family) => {
    const datagram = (service: Service, fields: Partial<Segment> = {}): Segment => ({
      src: lab.outside.address(family),
      dst: lab.nodeA.address(family),
      protocol: UDP,
      sport: ++serial,
      dport: service.nodePort,
      id: serial,
      payload: Buffer.from(`datagram ${serial}`),
      ...fields,
    });

    /** Sends packets from outside. Whatever they cause has come once a later connection is answered. */
    async function exchange(packets: Buffer[], watched: Host = lab.outside) {
      const node = lab.nodeA.address(family);
      const settle = async () => {
        for (const web of [local, remote]) {
          expect((await lab.outside.dial(node, web.nodePort)).error).toBeUndefined();
        }
      };
      await settle();
      const [arrivals, drops] = [await watchArrivals(watched), watchDrops(lab.nodeA)];
      await send.raw(lab.outside, node, packets);
      await settle();
      const seen = await arrivals();
      return {
        errors: seen.filter(isError),
        datagrams: seen.filter(({ protocol }) => protocol === UDP),
        drops: drops(),
      };
    }

    it.each(paths)("passes on a backend's port unreachable: $name", async (path) => {
      for (const web of closed) {
        const answer = await path.from(lab).dial(...path.to(lab, web, family), { protocol: "UDP" });
        expect({ web: web.name, ...answer }).toEqual({ web: web.name, error: "ECONNREFUSED" });
      }
    });

    it("answers a packet that is out of TTL, and lowers the TTL of others", async () => {
      const [dying, living] = [2, 10].map((ttl) => packet(datagram(remote, { ttl }))) as [Buffer, Buffer];
      const { errors } = await exchange([dying]);
      const exceeded = errors.filter(({ body }) => body[0] === (family === ipv4 ? 11 : 3));
      expect(exceeded).toMatchObject([{ src: lab.nodeA.address(family), checksum: "right" }]);
      const addressesOn = family === ipv4 ? 12 : 8;
      expect(exceeded[0]?.body.subarray(8 + addressesOn)).toEqual(dying.subarray(addressesOn));
      // The router, node-a and node-b each take one.
      expect((await exchange([living], lab.podOnB)).datagrams).toMatchObject([{ ttl: 7 }]);
    });

    it("translates the time exceeded of a later hop, quoted packet included", async () => {
      await lab.nodeB.sysctl({ "ipv4/icmp_ratemask": 0, "ipv6/icmp/ratelimit": 0 });
      for (const sent of [datagram(local, { ttl: 2 }), datagram(remote, { ttl: 3 })].map(packet)) {
        const { errors } = await exchange([sent]);
        expect(errors).toMatchObject([{ checksum: "right" }]);
        const addressesOn = family === ipv4 ? 12 : 8;
        expect(errors[0]?.body.subarray(8 + addressesOn)).toEqual(sent.subarray(addressesOn));
      }
    });

    it("tells the sender of a packet that is too big the MTU", async () => {
      const address = lab.podOnB.address(family);
      const via = /via \S+ dev \S+/.exec(await lab.nodeA.run("ip", "route", "get", address))?.[0];
      await lab.nodeA.ip(`route add ${address} ${via} onlink mtu lock 1300`);
      const big = datagram(remote, { payload: Buffer.alloc(1300), dontFragment: true });
      const { errors } = await exchange([packet(big)]);
      await lab.nodeA.ip(`route delete ${address}`);
      await forgetMtus(lab);
      expect(errors).toMatchObject([{ checksum: "right" }]);
      expect(errors[0]?.body.readUInt16BE(0)).toBe(family === ipv4 ? 0x0304 : 0x0200);
      expect(errors[0]?.body.readUInt32BE(4)).toBe(1300);
    });

    describe("a smaller link beyond the router", () => {
      // Only the router knows, so the MSS that both ends offer is too large.
      beforeAll(async () => {
        const address = lab.outside.address(family);
        await lab.router.ip(`route add ${address} dev wan mtu lock 1280`);
        await lab.router.sysctl({ "ipv6/icmp/ratelimit": 0 });
        return async () => {
          await lab.router.ip(`route delete ${address}`);
          await forgetMtus(lab);
        };
      });

      it("is found by backends that answer outside", async () => {
        for (const web of [local, remote]) {
          await forgetMtus(lab);
          const answer = await lab.outside.dial(lab.nodeA.address(family), web.nodePort, { size: 50_000 });
          expect(answer).toMatchObject({ peerPort: web.nodePort });
        }
      });

      // The kernel files what the node learns under the address that it dialled. That helps neither with one of
      // the node's own, nor in IPv6, where it cuts a datagram for the route after DNAT. See docs/nodes.md.
      const learns = ({ origin, name }: (typeof paths)[number]) =>
        origin === "pod" || (origin === "node" && family === ipv4 && !name.includes("node-a"));

      it.each(paths.filter(learns))("is found by $name", async (path) => {
        await forgetMtus(lab);
        const socket = await path.from(lab).open(...path.to(lab, beyond, family), { protocol: "UDP" });
        if (cni === "bridge" && family !== ipv4 && path.origin === "pod") await keepIPv6Fragments(lab);
        // The answer to this fits the overlay.
        const size = family === ipv4 ? 1260 : 1240;
        expect(await socket.ask({ size })).toEqual({ error: "EMSGSIZE" });
        expect(await socket.ask({ size })).toMatchObject({ backend: "outside" });
        await socket.close();
      });
    });

    it.each(protocols)("refuses outside clients at once with no endpoints: %s", async (protocol) => {
      const drops = watchDrops(lab.nodeA);
      const refused = { error: "ECONNREFUSED" };
      const node = lab.nodeA.address(family);
      expect(await lab.outside.dial(node, empty.nodePort, { protocol })).toEqual(refused);
      expect(await lab.outside.dial(empty.loadBalancerIP(family), 80, { protocol, size: 5000 })).toEqual(
        refused,
      );
      expect(drops()).toEqual({ no_backend: 2 });
    });

    it("counts every refusal of a burst, whichever the kernel answers", async () => {
      const { errors, drops } = await exchange(Array.from({ length: 400 }, () => packet(datagram(empty))));
      expect(errors).not.toEqual([]);
      expect(errors.filter(({ checksum }) => checksum !== "right")).toEqual([]);
      expect(drops).toEqual({
        no_backend: 400,
      });
    });

    describe.each(["local", "remote"])("to a %s backend", (where) => {
      const target = () => (where === "local" ? local : remote);
      const backend = () => (where === "local" ? lab.podOnA : lab.podOnB);
      const payload = Buffer.alloc(3000, "fragments");

      it("carries IP options and extension headers, in fragments too", async () => {
        const extras = [HOP_BY_HOP, DESTINATION, ROUTING];
        // In IPv4 these are too big for the overlay, and are cut again.
        const pieces = fragments(datagram(target(), { extras, payload }), family === ipv4 ? 1448 : 1200);
        const { datagrams, drops } = await exchange(
          [packet(datagram(target(), { extras })), ...pieces],
          backend(),
        );
        expect(datagrams).toMatchObject([{ checksum: "right" }, { checksum: "right" }]);
        expect(datagrams[1]?.body.subarray(8)).toEqual(payload);
        expect(drops).toEqual({});
      });

      it("takes later fragments in any order", async () => {
        const [first, ...later] = fragments(datagram(target(), { payload }), 800) as [Buffer, ...Buffer[]];
        const { datagrams, drops } = await exchange([first, ...later.reverse()], backend());
        expect(datagrams).toMatchObject([{ checksum: "right" }]);
        expect(drops).toEqual({});
      });

      it("takes fragments that come before their first", async () => {
        const early = fragments(datagram(target(), { payload }), 800).reverse();
        const { datagrams, drops } = await exchange(early, backend());
        expect(datagrams).toMatchObject([{ checksum: "right" }]);
        expect(drops).toEqual({});
      });

      // IPv6 forbids it.
      if (family === ipv4) {
        it("leaves UDP without a checksum without one", async () => {
          const bare = [{}, { payload: Buffer.alloc(1472, 1) }].map((fields) =>
            packet(datagram(target(), { noChecksum: true, ...fields })),
          );
          const { datagrams } = await exchange(bare, backend());
          expect(datagrams).toMatchObject([{ checksum: "none" }, { checksum: "none" }]);
        });
      }
    });
  });
});
