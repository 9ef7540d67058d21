/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { DEFAULT_LIMITS } from "../../../src/datapath/maps/sizes.ts";
import { loadDatapath } from "../../../src/datapath/state/load.ts";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { loadNative } from "../../../src/native.ts";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { flowsTo, tablesOf } from "../../lab/maps.ts";
import { startTraffic } from "../../lab/traffic.ts";
import { until } from "../../lab/wait.ts";

describe("a running node", () => {
  const lab = useLab();
  const restart = async (...flags: string[]) => {
    await lab.agent(lab.nodeA).stop();
    return lab.startAgent(lab.nodeA, { flags });
  };

  it("fails no connection and keeps its flows when the flow table is resized, and they still expire", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
    const stopTraffic = await startTraffic(lab, web);
    const brief = ["--conntrack-udp-timeout=2s", "--conntrack-udp-timeout-stream=2s"];
    await restart("--max-flows=400000", ...brief);
    const agent = await restart("--max-flows=50000", ...brief);
    expect((await stopTraffic()).faults).toEqual([]);
    expect(tablesOf(lab.nodeA).flows.map.info().maxEntries).toBe(100_000);
    await agent.stop();

    const udp = () => flowsTo(lab.nodeA, web.nodePort).filter(([key]) => key.protocol === "udp");
    expect(udp().length).toBeGreaterThanOrEqual(4);
    await until("the copied flows to expire", () => udp().length === 0);
    await lab.startAgent(lab.nodeA);
  });

  it("keeps the flows that began after a resize was cut short", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    await lab.agent(lab.nodeA).stop();
    // This is as far as an agent gets that is killed before it swaps the programs.
    await loadDatapath(loadNative(), new Pins(lab.nodeA.bpffs), {
      ...DEFAULT_LIMITS,
      packetPath: "legacy",
      maxFlows: 5000,
    });
    const socket = await lab.outside.open(lab.nodeA.address(ipv4), web.nodePort);
    await lab.startAgent(lab.nodeA, { flags: ["--max-flows=5000"] });
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  });

  it("finishes a resize that was cut short before it takes another size", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const socket = await lab.outside.open(lab.nodeA.address(ipv4), web.nodePort);
    await lab.agent(lab.nodeA).stop();
    await loadDatapath(loadNative(), new Pins(lab.nodeA.bpffs), {
      ...DEFAULT_LIMITS,
      packetPath: "legacy",
      maxFlows: 6000,
    });
    const agent = await lab.startAgent(lab.nodeA);
    expect(agent.complaints[0]?.msg).toMatch(/fl_flows keeps its size of 12000.*Restart the agent once more/);
    await restart();
    expect(tablesOf(lab.nodeA).flows.map.info().maxEntries).toBe(2 * DEFAULT_LIMITS.maxFlows);
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  });
});
