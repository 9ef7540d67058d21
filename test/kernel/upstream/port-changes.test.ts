import { describe, expect, it } from "vitest";
import { useLab } from "../../lab/fixtures.ts";
import {
  answers,
  balancer,
  clusterIP,
  onNode,
  outcome,
  SILENT,
  type Target,
  transports,
} from "../semantics/support.ts";

describe("a Service's ports", { tags: ["ci"] }, () => {
  const lab = useLab();

  async function expectAtNodePort(nodePort: number, wanted: string) {
    for (const client of [lab.client, lab.nodeA, lab.outside]) {
      for (const node of lab.nodes)
        expect(await answers(client, onNode(node, nodePort)), `${client.name} at ${node.name}`).toBe(wanted);
    }
  }

  it("move to another NodePort, and leave the old one to the next Service", async () => {
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
    const old = web.nodePort;
    await expectAtNodePort(old, "pod-b");

    await web.update({ ports: [{ port: 80, nodePort: lab.store.allocator.nodePort() }] });
    await expectAtNodePort(web.nodePort, "pod-b");
    await expectAtNodePort(old, "refused");
    expect(await answers(lab.outside, balancer(web))).toBe("pod-b");

    await lab.service({ type: "NodePort", ports: [{ port: 80, nodePort: old }], backends: [lab.podOnA] });
    await expectAtNodePort(old, "pod-a");
  });

  it("move to another number, and keep their NodePort", async () => {
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
    const oldBalancer: Target = (family) => [web.loadBalancerIP(family), 80];
    await web.update({ ports: [{ port: 81, nodePort: web.nodePort }] });

    await expectAtNodePort(web.nodePort, "pod-b");
    for (const [client, now, old] of [
      [lab.client, clusterIP(web), clusterIP(web, 80)],
      [lab.outside, balancer(web), oldBalancer],
    ] as const) {
      expect(await answers(client, now)).toBe("pod-b");
      expect(await answers(client, old, SILENT)).not.toContain("pod-b");
    }
  });

  it("gain UDP on the same number, with a NodePort of its own", async () => {
    const tcp = { port: 80, protocol: "TCP", nodePort: lab.store.allocator.nodePort() } as const;
    const udp = { port: 80, protocol: "UDP", nodePort: lab.store.allocator.nodePort() } as const;
    const web = await lab.service({ type: "NodePort", ports: [tcp], backends: [lab.podOnB] });
    await web.update({ ports: [tcp, udp] });

    expect(await answers(lab.client, clusterIP(web))).toBe("pod-b");
    for (const { family, protocol } of transports) {
      const [own, other] = protocol === "TCP" ? [tcp, udp] : [udp, tcp];
      const address = lab.nodeA.address(family);
      for (const client of [lab.client, lab.outside]) {
        expect(await outcome(client, [address, own.nodePort], { protocol })).toBe("pod-b");
        expect(await outcome(client, [address, other.nodePort], { protocol })).toBe("refused");
      }
    }
  });

  it("outlive another Service that had the same backend", async () => {
    const options = { type: "NodePort", backends: [lab.podOnA] };
    const [first, second] = [await lab.service(options), await lab.service(options)];
    await expectAtNodePort(first.nodePort, "pod-a");
    await first.delete();

    await expectAtNodePort(first.nodePort, "refused");
    await expectAtNodePort(second.nodePort, "pod-a");
    for (const client of [lab.client, lab.podOnA])
      expect(await answers(client, clusterIP(second))).toBe("pod-a");
  });
});
