/** Failover with topology hints and with a split. */
import { describe, expect, it } from "vitest";
import { ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { countEjected, dialUntilEjected, serviceOn } from "../failover/support.ts";
import { percentsOf, soon, tally } from "./support.ts";

const lab = useLab();
const inZone = (host: Host, zone: string) => ({ host, hints: { forZones: [{ name: `zone-${zone}` }] } });

describe("with failover", { tags: ["ci"] }, () => {
  it.each([
    { family: ipv4, protocol: "TCP" },
    { family: ipv6, protocol: "UDP" },
  ] as const)(
    "leaves a zone whose only backend has failed, until that returns: $protocol",
    async ({ family, protocol }) => {
      const backends = [inZone(lab.podOnA, "a"), inZone(lab.podOnB, "b")];
      const { web, port, dial } = await serviceOn(lab, backends, { family, protocol });
      await lab.podOnB.serve(port);
      await dialUntilEjected(lab, web, () => dial(lab.client));
      const answers = async () =>
        (await Promise.all([lab.client, lab.nodeA, lab.outside].map(dial))).map(({ backend }) => backend);
      expect(await answers()).toEqual(Array(3).fill("pod-b"));
      await lab.agent(lab.nodeA).stop();
      await (await lab.startAgent(lab.nodeA)).idle();
      expect(await answers()).toEqual(Array(3).fill("pod-b"));
      await lab.podOnA.serve(port);
      await soon(answers, 15).toEqual(Array(3).fill("pod-a"));
      expect(percentsOf(lab, web, [lab.podOnA, lab.podOnB], family)).toEqual([100, 0]);
    },
  );

  it("never leaves the node under policy Local", async () => {
    const backends = [inZone(lab.podOnA, "a"), inZone(lab.podOnB, "b")];
    const { web, port, dial } = await serviceOn(lab, backends, { externalTrafficPolicy: "Local" });
    await lab.podOnB.serve(port);
    await dialUntilEjected(lab, web, () => dial(lab.client));
    expect([(await dial(lab.client)).backend, (await dial(lab.outside)).error]).toEqual([
      "pod-b",
      "ECONNREFUSED",
    ]);
  });

  it("gives the canary all when the only pod of the other target fails", async () => {
    const [old, next] = [
      await serviceOn(lab, [lab.podOnB]),
      await serviceOn(lab, [lab.podOnA], { serve: true }),
    ];
    const { web, dial } = await serviceOn(lab, [], {
      annotations: { "fairlead/split": `${old.web.name}=99,${next.web.name}=1` },
    });
    await dialUntilEjected(lab, web, () => dial(lab.client));
    expect([await tally(lab.client, web.clusterIP(ipv4), 100), countEjected(lab.nodeA, web)]).toEqual([
      { "pod-a": 100 },
      1,
    ]);
    await lab.podOnB.serve(old.port);
    await soon(() => percentsOf(lab, web, [lab.podOnB, lab.podOnA]), 15).toEqual([99, 1]);
  });
});
