import { Pins } from "../../../src/datapath/state/pins.ts";
import { loadNative } from "../../../src/native.ts";
import type { Lab } from "../../lab/lab.ts";
import { tablesOf } from "../../lab/maps.ts";

/** Stops node-a's agent, and gives its tc programs for BPF_PROG_TEST_RUN. */
export async function programsAtClientVeth(lab: Lab) {
  await lab.agent(lab.nodeA).stop();
  // A test run's packet is at device 1, so that plays the client's veth.
  const { devices } = tablesOf(lab.nodeA);
  const veth = [...devices.entries()].find(([, device]) => device.role === "pod");
  if (!veth) throw new Error("node-a has no pod device.");
  devices.set(1, veth[1]);
  const open = (name: string) => loadNative().openProgram(new Pins(lab.nodeA.bpffs).path("programs", name));
  return { ingress: open("fl_ingress"), egress: open("fl_egress") };
}
