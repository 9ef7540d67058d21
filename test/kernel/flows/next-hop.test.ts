/** @module-tag ci */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, it, onTestFinished } from "vitest";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf } from "../../lab/maps.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";

const lab = useLab({ cni: "routed" });

it.each(families)(
  "remembers an outside flow's next hops, and still follows a route, $name",
  async (family) => {
    const web = await lab.service({ externalIPs: true, backends: [lab.podOnB] });
    const socket = await lab.outside.open(web.externalIP(family), 80, { protocol: "UDP" });
    for (let i = 0; i < 3; i++) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    const entries = [...tablesOf(lab.nodeA).flows.entries()].filter(
      ([key, { translation }]) =>
        key.sport === socket.local.port || translation.to.dport === socket.local.port,
    );
    expect(entries.map(([, { translation }]) => translation.nextHopIfindex > 0)).toEqual([true, true]);

    const blackhole = `blackhole ${lab.podOnB.address(family)}`;
    await lab.nodeA.ip(`route add ${blackhole}`);
    onTestFinished(() => lab.nodeA.ip(`route delete ${blackhole}`));
    // A flow that never pauses must forget too.
    for (let i = 0; i < 20; i++) await Promise.all([socket.send({ text: "early" }), sleep(5)]);
    await socket.send({ text: "late" });
    await sleep(50);
    const received = await (await lab.podOnB.backendServer(TARGET_PORT)).received();
    expect(received.map(({ text }) => text)).not.toContain("late");
  },
);
