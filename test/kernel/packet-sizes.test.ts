/** @module-tag ci */
import { beforeAll, describe, expect, it } from "vitest";
import { type Family, families, ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { watchDrops } from "../lab/maps.ts";
import { cnis } from "../lab/network/network.ts";
import type { Service } from "../lab/objects/service.ts";
import { type Path, places, servicePaths } from "../lab/table.ts";
import { forgetMtus, keepIPv6Fragments, watchKernelTooBig } from "./packets-support/mtu.ts";
import { watchArrivals } from "./packets-support/read.ts";
import { segmentsOf, useSender, withoutDF } from "./packets-support/send.ts";

/** An answer is this much longer than its question. */
const EXTRA = 160;

const range = (first: number, last: number) => Array.from({ length: last - first + 1 }, (_, i) => first + i);

/** Both sides of each size at which a question or its answer needs one more fragment. */
function edges(family: Family): number[] {
  const headers = family === ipv4 ? 28 : 48;
  const limits = [1450, 1500].flatMap((mtu) => [mtu - headers - EXTRA, mtu - headers]);
  return [1, ...limits.flatMap((size) => [size, size + 1]), 2841, 4001, 9000, 32769, 65000 - EXTRA, 65000];
}

const paths = servicePaths.filter(({ name }) => /^(ClusterIP|NodePort)/.test(name));

/** How many ends have an MTU to learn: those on a 1500-byte link whose packets are forwarded into 1450. */
function learners({ origin, name }: Path<Service>, place: string): number {
  const client = origin === "outside" || (origin === "node" && name.includes("node-b"));
  return Number(client || (origin === "pod" && place.includes("host network")));
}

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  const send = useSender(lab);
  const services = new Map<Host, Service>();
  const serviceOf = (backend: Host) => services.get(backend) as Service;
  const hosts = () => [lab.outside, lab.router, ...lab.nodes, lab.client, lab.podOnA, lab.podOnB];

  beforeAll(async () => {
    // A pod that reaches itself draws a redirect for its own address, which `ip route flush cache` cannot remove.
    await lab.client.sysctl({ "ipv6/conf/eth0/accept_redirects": 0 });
    for (const backend of [...places.map((place) => place.backend(lab)), lab.client]) {
      services.set(backend, await lab.service({ type: "NodePort", backends: [backend] }));
    }
  });

  /** Gives the sizes that got no answer at the first try. Each must get one at the second. */
  async function lostSizes(from: Host, to: [string, number], sizes: number[]): Promise<number[]> {
    const socket = await from.open(...to, { protocol: "UDP" });
    const lost = [];
    for (const size of sizes) {
      const { error } = await socket.ask({ size });
      if (!error) continue;
      lost.push(size);
      // With a timeout it was the answer that was too big, and the backend that was told.
      expect(error).toMatch(/^(EMSGSIZE|timeout)$/);
      expect({ size, ...(await socket.ask({ size })) }, `${from.name} to ${to}`).toMatchObject({
        size,
        peer: to[0],
      });
    }
    await socket.close();
    return lost;
  }

  describe.each(families)("$name", (family) => {
    describe.each(places)("backend in $name", (place) => {
      it.each(paths)("carries UDP of each critical size: $name", async (path) => {
        await forgetMtus(lab);
        const to = path.to(lab, serviceOf(place.backend(lab)), family);
        const viaNodeB = path.name.includes("node-b");
        if (cni === "bridge" && family !== ipv4 && viaNodeB && path.origin === "pod")
          await keepIPv6Fragments(lab);
        const [drops, byKernels] = [lab.nodes.map(watchDrops), await watchKernelTooBig(lab)];
        const lost = await lostSizes(path.from(lab), to, edges(family));

        expect(lost.length).toBeLessThanOrEqual(cni === "bridge" ? learners(path, place.name) : 0);
        let counted = await byKernels();
        for (const { too_big = 0, ...others } of drops.map((since) => since())) {
          expect(others).toEqual({});
          counted += too_big;
        }
        expect(counted).toBeGreaterThanOrEqual(lost.length);
      });
    });

    it("carries UDP of each critical size from a backend to itself", async () => {
      const web = serviceOf(lab.client);
      expect(await lostSizes(lab.client, [web.clusterIP(family), web.port], edges(family))).toEqual([]);
    });

    it("cuts localhost's datagrams rightly, whatever is left for the last piece", async () => {
      const sizes = [...range(2780, 2970), ...range(1, 64).map((n) => n * 1013)];
      const to: [string, number] = [family.loopback, serviceOf(lab.podOnB).nodePort];
      expect(await lostSizes(lab.nodeA, to, sizes)).toEqual([]);
    });

    it.each(paths)("carries UDP GSO: $name", async (path) => {
      const to = path.to(lab, serviceOf(lab.podOnB), family);
      const wanted = 10 * (1000 + EXTRA);
      const question = { size: 10_000, wanted, options: [segmentsOf(1000)] };
      expect(await send.ask(path.from(lab), "UDP", to, question)).toBe(wanted);
    });
  });

  it.each([1472, 65000])("fragments %i forwarded bytes without DF, and loses nothing", async (size) => {
    await forgetMtus(lab);
    const drops = watchDrops(lab.nodeA);
    for (const backend of [lab.podOnA, lab.podOnB]) {
      const to = [lab.nodeA.address(ipv4), serviceOf(backend).nodePort] as const;
      const question = { size, wanted: size + EXTRA, options: [withoutDF] };
      expect(await send.ask(lab.outside, "UDP", to, question)).toBe(size + EXTRA);
    }
    expect(drops()).toEqual({});
  });

  it("fragments a TCP segment without DF whose checksum was left to the device", async () => {
    await forgetMtus(lab);
    const narrow = `${lab.podOnB.address(ipv4)} via ${cni === "bridge" ? "10.244.2.0 dev flannel.1 onlink" : lab.nodeB.address(ipv4)}`;
    await lab.nodeA.ip(`route add ${narrow} mtu lock 1000`);
    const arrivals = await watchArrivals(lab.podOnB);
    const to = [lab.nodeA.address(ipv4), serviceOf(lab.podOnB).nodePort] as const;
    const question = { size: 1200, wanted: 1200 + EXTRA, options: [withoutDF] };
    const echoed = await send.ask(lab.outside, "TCP", to, question);
    await lab.nodeA.ip(`route delete ${narrow}`);
    expect((await arrivals()).find(({ body }) => body.length > 1200)?.checksum).toBe("right");
    expect(echoed).toBe(1200 + EXTRA);
  });

  describe.each(["on", "off"])("offloads %s", (state) => {
    const disable = (host: Host, devices: string) =>
      host.sh(`for d in ${devices}; do ethtool -K $d tx off rx off sg off tso off gso off gro off; done`);

    // A veth never fills in a checksum that was left to it. So the last one on each path has no
    // offloads, and the kernel finishes the sum there as a NIC would.
    beforeAll(async () => {
      const every = "$(ip -o link | sed -E 's/^[0-9]+: ([^:@]+).*/\\1/' | grep -vx lo)";
      await Promise.all(
        state === "off"
          ? hosts().map((host) => disable(host, every))
          : [
              disable(lab.router, "wan"),
              ...[lab.client, lab.podOnA, lab.podOnB].map((pod) => disable(pod.node, pod.veth)),
            ],
      );
    });

    it("leaves every checksum right", async () => {
      await forgetMtus(lab);
      if (cni === "bridge") await keepIPv6Fragments(lab);
      const ends = [lab.outside, lab.client, lab.podOnA, lab.podOnB];
      const captures = await Promise.all(ends.map(watchArrivals));
      const cases = families.flatMap((family) =>
        [lab.podOnA, lab.podOnB].flatMap((backend) => paths.map((path) => ({ family, backend, path }))),
      );
      for (const { family, backend, path } of cases) {
        const to = path.to(lab, serviceOf(backend), family);
        await lostSizes(path.from(lab), to, [33, 1440, 5001]);
        // A node that has learnt a smaller MTU for its peer's NodePort would shrink the overlay to that peer.
        if (path.origin === "node") await forgetMtus(lab);
        expect(await path.from(lab).dial(...to, { size: 10_001 })).toMatchObject({ backend: backend.name });
      }
      for (const arrivals of await Promise.all(captures.map((stop) => stop()))) {
        expect(arrivals.length).toBeGreaterThan(50);
        expect(arrivals.filter(({ checksum }) => checksum !== "right")).toEqual([]);
      }
    });
  });
});
