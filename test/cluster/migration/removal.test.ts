/** @module-tag ci */
import { expect, it } from "vitest";
import { cli } from "../../lab/cli.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { startTraffic } from "../../lab/traffic.ts";
import { PROBES, spawnKubeProxy } from "./support.ts";

const store = useApiServer();
const lab = useLab({ store, agents: false });

it("loses no packet that is passing through the table when it is removed", async () => {
  const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
  await spawnKubeProxy(lab, store, { flags: ["--nodeport-addresses=0.0.0.0/0,::/0"] }).sync();
  const agent = lab.spawnAgent(lab.nodeA, { flags: [PROBES] });
  await agent.logged(/programmed/);
  await agent.stop();
  // These keep a packet amid the rules for as long as a CPU that is interrupted would.
  await lab.nodeA.nft(`table inet fairlead {\nchain slow {\n${"counter\n".repeat(500)}}\n}
    ${"add rule inet fairlead check_source jump slow\n".repeat(1000)}`);
  const stopTraffic = await startTraffic(lab, web, { lasting: false, localhost: false, pauseMs: 2 });
  await cli(lab.nodeA, "cleanup").output();
  const { requests, faults } = await stopTraffic();
  expect(faults).toEqual([]);
  expect(requests).toBeGreaterThan(20);
});
