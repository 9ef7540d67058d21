import { describe, expect, it } from "vitest";
import { cycle } from "../lab/addresses.ts";
import { families } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { load } from "../lab/load/load.ts";
import { keepBusy } from "../lab/network/network.ts";
import { servicePaths } from "../lab/table.ts";

const [RST, ACK] = [0x04, 0x10];

// This leaves pods to the packet path too.
const lab = useLab({ agents: { flags: ["--socket-lb=host"] } });
const freshPort = cycle(7000, 7999);

describe.each(families)("$name", (family) => {
  it("keeps open connections when their endpoint, and then their Service, is removed", async () => {
    const web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] });
    const sockets = await Promise.all(
      servicePaths.map((path) => path.from(lab).open(...path.to(lab, web, family))),
    );
    await Promise.all(sockets.map(keepBusy));
    for (const change of [
      () => web.setBackends([lab.podOnA]),
      () => web.setBackends([]),
      () => web.delete(),
    ]) {
      await change();
      for (const socket of sockets) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    }
  });

  it.each(["client", "outside"] as const)(
    "gives a SYN from %s a live backend on a tuple that was reset",
    async (from) => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const target = [lab.nodeA.address(family), web.nodePort] as const;
      const local = { bind: lab[from].address(family), bindPort: freshPort() };
      const socket = await lab[from].open(...target, local);
      expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
      await keepBusy(socket);
      await socket.reset();
      await web.setBackends([lab.podOnA]);
      expect(await lab[from].dial(...target, local)).toMatchObject({ backend: "pod-a" });
    },
  );

  it("survives a segment and a reset that are far outside the window", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const address = lab.nodeA.address(family);
    const socket = await lab.outside.open(address, web.nodePort);
    await socket.ask();
    await keepBusy(socket);
    for (const flags of [ACK, RST])
      await load(lab.outside, "segment", address, web.nodePort, socket.local.port, flags);
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  });
});
