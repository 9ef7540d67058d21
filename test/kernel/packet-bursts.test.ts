import { describe, expect, it, onTestFinished } from "vitest";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative } from "../../src/native.ts";
import { cycle } from "../lab/addresses.ts";
import { families } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { load } from "../lab/load/load.ts";
import { watchDrops } from "../lab/maps.ts";
import { cnis } from "../lab/network/network.ts";
import { places } from "../lab/table.ts";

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

    it.each(places.slice(0, 2))("fits three into the default socket buffer of $name", async ({ backend }) => {
      const { burst, received } = await sink(backend(lab));
      backend(lab).setFrozen(true);
      await burst(3).finally(() => backend(lab).setFrozen(false));
      await expect.poll(received).toBe(3);
    });

    // Not to node-b, which shares this kernel: docs/nodes.md has that limit.
    it("delivers or counts each one that two CPUs send at once", async () => {
      const { burst, received, drops } = await sink(lab.podOnA);
      const before = await overflows(lab.podOnA);
      await Promise.all([burst(100), burst(100)]);
      const { fragmenter_busy = 0, ...others } = drops();
      await expect
        .poll(async () => (await received()) + (await overflows(lab.podOnA)) - before + fragmenter_busy)
        .toBe(200);
      expect(others).toEqual({});
      expect(fragmenter_busy).toBeLessThan(20);
    });

    it("delivers one to a neighbour whose MAC address is not known yet", async () => {
      const { burst, received } = await sink(lab.podOnA);
      await lab.nodeA.ip(`neighbour flush dev ${podDevice()}`);
      await burst(1);
      await expect.poll(received).toBe(1);
    });

    it("counts one that has waited too long for its turn", async () => {
      const { burst, drops } = await sink(lab.podOnA);
      const turn = loadNative().openMap(new Pins(lab.nodeA.bpffs).path("maps", "fl_frag_turn"));
      turn.update(Buffer.alloc(4), Buffer.alloc(8, 1));
      onTestFinished(() => turn.update(Buffer.alloc(4), Buffer.alloc(8)));
      await burst(2);
      expect(drops()).toEqual({ fragmenter_busy: 2 });
    });

    it("counts one whose fragments a full queue refuses", async () => {
      const { burst, drops } = await sink(lab.podOnA);
      // The queue takes the neighbour's solicitation, and no fragment.
      await lab.nodeA.sh(
        `tc qdisc add dev ${podDevice()} root bfifo limit 500; ip neighbour flush dev ${podDevice()}`,
      );
      onTestFinished(async () => void (await lab.nodeA.sh(`tc qdisc delete dev ${podDevice()} root`)));
      await burst(1);
      await expect.poll(drops).toEqual({ queue_full: 1 });
    });
  });
});
