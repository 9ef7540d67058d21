/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { cycle } from "../lab/addresses.ts";
import { families } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { load } from "../lab/load/load.ts";
import { watchDrops } from "../lab/maps.ts";
import { cnis } from "../lab/network/network.ts";

const nextPort = cycle(7000, 7999);

/** Datagrams that arrived whole, and that the application was too slow for. */
async function overflows(host: Host): Promise<number> {
  const counts =
    (await host.run("nstat", "-asz", "UdpRcvbufErrors", "Udp6RcvbufErrors")).match(/(?<=Errors +)\d+/g) ?? [];
  return counts.reduce((sum, count) => sum + Number(count), 0);
}

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  const podDevice = () => (cni === "bridge" ? "cni0" : lab.podOnA.veth);

  describe.each(families)("$name", (family) => {
    async function sink(backend: Host) {
      const targetPort = nextPort();
      const server = await backend.serve(targetPort, { silent: true });
      const { nodePort } = await lab.service({
        type: "NodePort",
        backends: [backend],
        ports: [{ port: 80, targetPort }],
        serve: false,
      });
      const burst = (count: number, size = 65_000) =>
        load(lab.nodeA, "burst", family.loopback, nodePort, count, size);
      const received = async () => (await server.received()).filter(({ size }) => size === 65_000).length;
      // Makes every neighbour on the way known.
      await burst(1, 1);
      await expect.poll(() => server.received()).toHaveLength(1);
      return { burst, received, drops: watchDrops(lab.nodeA) };
    }

    it("delivers each one that two CPUs send at once", async () => {
      const { burst, received, drops } = await sink(lab.podOnA);
      const before = await overflows(lab.podOnA);
      await Promise.all([burst(100), burst(100)]);
      await expect.poll(async () => (await received()) + (await overflows(lab.podOnA)) - before).toBe(200);
      expect(drops()).toEqual({});
    });

    it("delivers one to a neighbour whose MAC address is not known yet", async () => {
      const { burst, received } = await sink(lab.podOnA);
      await lab.nodeA.ip(`neighbour flush dev ${podDevice()}`);
      await burst(1);
      await expect.poll(received).toBe(1);
    });
  });
});
