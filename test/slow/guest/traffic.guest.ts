/** The sweeps find sockets in other network namespaces, and read the kernel's own structs. */
import { describe, it } from "vitest";
import { ANSWER_BYTES, CLOSED_PORT, expectSamples } from "../../kernel/traffic/support.ts";
import { ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";

describe("--service-metrics", () => {
  const lab = useLab({ cni: "routed", agents: false });

  it("counts open and refused connections of a pod, the node and an outside client", async () => {
    await lab.startAgent(lab.nodeA, { flags: ["--service-metrics"] });
    const ports = [80, 81].map((port) => ({ port, targetPort: port === 80 ? 8080 : CLOSED_PORT }));
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnA], ports: ports.slice(0, 1) });
    const closed = await lab.service({
      type: "LoadBalancer",
      backends: [lab.podOnA],
      ports: ports.slice(1),
      serve: false,
    });
    for (const protocol of ["TCP", "UDP"] as const) {
      for (const host of [lab.client, lab.nodeA, lab.outside]) {
        await (await host.open(web.loadBalancerIP(ipv6), 80, { protocol })).ask({ size: 100 });
        await host.dial(closed.loadBalancerIP(ipv6), 81, { protocol, size: 100 });
      }
      const [ofOpen, ofClosed] = protocol === "TCP" ? [{ handshakes: 3 }, {}] : [{}, { sent: 300 }];
      const bytes = { sent: 300, received: 3 * (100 + ANSWER_BYTES) };
      await expectSamples(lab, web, protocol, ipv6, { connections: 3, ...bytes, ...ofOpen });
      await expectSamples(lab, closed, protocol, ipv6, { connections: 3, refused: 3, ...ofClosed });
    }
  });
});
