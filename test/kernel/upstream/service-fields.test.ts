import { describe, expect, it } from "vitest";
import { ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { answers, balancer, clusterIP, onNode, outcome, SILENT } from "../semantics/support.ts";

describe("unusual values in a Service", { tags: ["ci"] }, () => {
  const lab = useLab();

  it.each(protocols)(
    "reads leading zeros in a ClusterIP as decimal, and not as octal, %s",
    async (protocol) => {
      const web = await lab.service({ families: [ipv4], clusterIP: "10.96.0.021", backends: [lab.podOnB] });
      expect(await outcome(lab.client, ["10.96.0.21", web.port], { protocol })).toBe("pod-b");
      expect(await outcome(lab.client, ["10.96.0.17", web.port], { protocol, ...SILENT })).not.toBe("pod-b");
      await web.delete();
    },
  );

  it("serves an externalIP that is written in capitals and with every zero", async () => {
    const externalIPs = ["2001:0DB8:0113:0000:0000:0000:0000:ABCD"];
    const web = await lab.service({ externalIPs, backends: [lab.podOnB] });
    for (const client of [lab.client, lab.outside])
      expect(await answers(client, () => ["2001:db8:113::abcd", web.port])).toBe("pod-b");
  });

  it("serves a pod that fails its probe, also as it terminates, under publishNotReadyAddresses", async () => {
    const web = await lab.service({ type: "NodePort", publishNotReadyAddresses: true });
    const frontends = [clusterIP(web), ...lab.nodes.map((node) => onNode(node, web.nodePort))];
    // The controller shows this field by calling every endpoint ready, whatever its other conditions.
    for (const [ready, terminating, wanted] of [
      [true, false, "pod-b"],
      [true, true, "pod-b"],
      [false, true, "refused"],
    ] as const) {
      await web.update({
        publishNotReadyAddresses: ready,
        backends: [{ host: lab.podOnB, conditions: { ready, serving: false, terminating } }],
      });
      for (const frontend of frontends) expect(await answers(lab.client, frontend)).toBe(wanted);
    }
  });

  it("matches source ranges of one bit", async () => {
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
    // The pods' addresses are in 10.0.0.0/8 and fd00::/8, and the outside host's in the other halves.
    const [podHalves, outsideHalves] = [
      ["0.0.0.0/1", "8000::/1"],
      ["128.0.0.0/1", "::/1"],
    ];
    for (const [loadBalancerSourceRanges, admitted] of [
      [podHalves, [lab.client]],
      [outsideHalves, [lab.outside]],
      [
        [...podHalves, ...outsideHalves],
        [lab.client, lab.outside],
      ],
    ] as [string[], Host[]][]) {
      await web.update({ loadBalancerSourceRanges });
      for (const client of [lab.client, lab.outside]) {
        const served = admitted.includes(client);
        expect(await answers(client, balancer(web), served ? {} : SILENT)).toBe(served ? "pod-b" : "dropped");
      }
    }
  });
});
