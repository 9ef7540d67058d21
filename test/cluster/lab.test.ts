/** The lab with no agent. If these fail, a failure elsewhere says nothing about Fairlead. */
import { afterEach, beforeAll, describe, expect, it, vi } from "vitest";
import { families, ipv4, protocols } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { Lab } from "../lab/lab.ts";
import { cnis } from "../lab/network/network.ts";

describe("the lab", () => {
  afterEach(() => void vi.unstubAllEnvs());

  it("refuses to run without its wrapper", async () => {
    vi.stubEnv("LAB_CGROUP", "");
    await expect(Lab.start()).rejects.toThrow("scripts/in-lab.sh");
  });

  it("refuses a folder with no cgroup.type, which is how the root cgroup looks", async () => {
    vi.stubEnv("LAB_CGROUP", "/run/lab");
    await expect(Lab.start()).rejects.toThrow("root cgroup");
  });
});

describe.each(cnis)("the %s network", (cni) => {
  const lab = useLab({ cni, agents: false });
  const inside = () => [lab.podOnA, lab.podOnB, lab.nodeA, lab.nodeB];
  beforeAll(() => Promise.all([...inside(), lab.outside].map((host) => host.serve(7000))).then(() => {}));

  describe.each(families)("$name", (family) => {
    describe.each(protocols)("%s", (protocol) => {
      it("joins pods and nodes, and lets them out, at the first try", async () => {
        for (const from of [lab.client, ...inside()]) {
          for (const to of [...inside(), lab.outside]) {
            const answer = await from.dial(to.address(family), 7000, { protocol });
            expect(answer, `${from.name} to ${to.name}`).toMatchObject({
              backend: to.name,
              peer: to.address(family),
            });
          }
        }
      });

      it("masquerades pods only on their way out", async () => {
        const seenBy = async (address: string) => (await lab.client.dial(address, 7000, { protocol })).client;
        expect(await seenBy(lab.podOnB.address(family))).toBe(lab.client.address(family));
        expect(await seenBy(lab.outside.address(family))).toBe(lab.nodeA.address(family));
      });

      it("lets the outside reach nodes, but not pods", async () => {
        const dial = (address: string) => lab.outside.dial(address, 7000, { protocol, timeout: 200 });
        expect(await dial(lab.podOnA.address(family))).toHaveProperty("error");
        expect(await lab.outside.dial(lab.nodeB.address(family), 7000, { protocol })).toMatchObject({
          backend: "node-b",
        });
      });

      it("carries 60,000 bytes, and reports a closed port", async () => {
        const address = lab.podOnB.address(family);
        expect(await lab.client.dial(address, 7000, { protocol, size: 60_000 })).toMatchObject({
          backend: "pod-b",
        });
        expect(await lab.client.dial(address, 7001, { protocol })).toEqual({ error: "ECONNREFUSED" });
      });

      it("keeps a socket open, and captures its packets", async () => {
        const capture = await lab.podOnB.capture("port 7000", "eth0");
        const socket = await lab.client.open(lab.podOnB.address(family), 7000, { protocol });
        await socket.send();
        expect(await socket.ask()).toMatchObject({ clientPort: socket.local.port });
        expect(await socket.ask({ halfClose: true })).toMatchObject({ clientPort: socket.local.port });
        await socket.close();
        expect((await capture.stop()).length).toBeGreaterThanOrEqual(6);
      });
    });
  });

  it("adds and removes a pod, whose silent server records what it gets", async () => {
    const pod = await lab.addPod(lab.nodeB);
    const server = await pod.serve(7000, { silent: true });
    const socket = await lab.client.open(pod.address(ipv4), 7000);
    expect(await socket.ask({ text: "hello", timeout: 50 })).toEqual({ error: "timeout" });
    await expect.poll(() => server.received()).toMatchObject([{ protocol: "TCP", text: "hello" }]);
    await socket.reset();
    await pod.remove();
    expect(await lab.nodeB.run("ip", "link")).not.toContain(pod.veth);
  });

  it("leaves offloads on", async () => {
    const features = await lab.nodeA.run("ethtool", "-k", "eth0");
    expect(features).toContain("tx-checksumming: on");
    expect(features).toContain("tcp-segmentation-offload: on");
  });
});
