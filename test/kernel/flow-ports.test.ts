import { describe, expect, it } from "vitest";
import { DEFAULT_LIMITS } from "../../src/datapath/maps/sizes.ts";
import { loadDatapath } from "../../src/datapath/state/load.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative } from "../../src/native.ts";
import { families } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";

describe.each(families)("$name", (family) => {
  const lab = useLab();
  const pins = () => new Pins(lab.nodeA.bpffs);

  function noted(port: number): string {
    const { to, from } = tablesOf(lab.nodeA).flow_ports.get(port) ?? {};
    return `${to ? "to" : ""}${from ? "from" : ""}`;
  }

  const serviceOn = (targetPort: number) =>
    lab.service({ type: "NodePort", backends: [lab.podOnA], ports: [{ port: 80, targetPort }] });

  it("notes the frontend's and the backend's port of a TCP flow, and no other", async () => {
    const web = await serviceOn(8101);
    const address = lab.nodeA.address(family);
    await (await lab.client.open(lab.podOnA.address(family), 8101)).ask();
    await (await lab.outside.open(address, web.nodePort, { protocol: "UDP" })).ask();
    expect([web.nodePort, 8101].map(noted)).toEqual(["", ""]);

    const socket = await lab.outside.open(address, web.nodePort);
    expect([web.nodePort, 8101, socket.local.port].map(noted)).toEqual(["to", "from", ""]);
  });

  it("keeps a connection when the map of ports was lost while no agent ran", async () => {
    const socket = await lab.outside.open(lab.nodeA.address(family), (await serviceOn(8102)).nodePort);
    await lab.agent(lab.nodeA).stop();
    pins().remove("maps", "fl_flow_ports");
    await lab.startAgent(lab.nodeA);
    expect(await socket.ask()).toMatchObject({ backend: "pod-a" });
  });

  it("keeps one that the old programs opened after the new ones were loaded", async () => {
    const web = await serviceOn(8103);
    await lab.agent(lab.nodeA).stop();
    pins().remove("maps", "fl_flow_ports");
    await loadDatapath(loadNative(), pins(), { ...DEFAULT_LIMITS, packetPath: "legacy" });
    const socket = await lab.outside.open(lab.nodeA.address(family), web.nodePort);
    await lab.startAgent(lab.nodeA);
    expect([web.nodePort, 8103].map(noted)).toEqual(["to", "from"]);
    expect(await socket.ask()).toMatchObject({ backend: "pod-a" });
  });
});
