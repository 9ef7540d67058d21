import { describe, expect, it } from "vitest";
import { cycle } from "../lab/addresses.ts";
import { families } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { load } from "../lab/load/load.ts";
import { flowsTo } from "../lab/maps.ts";
import { withFastPath, withXdp } from "../lab/network/network.ts";
import { servicePaths } from "../lab/table.ts";
import { until } from "../lab/wait.ts";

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
    for (const change of [
      () => web.setBackends([lab.podOnA]),
      () => web.setBackends([]),
      () => web.delete(),
    ]) {
      await change();
      for (const socket of sockets) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    }
  });

  describe.each(["client", "outside"] as const)(
    "a new SYN from %s gets a live backend at the first try",
    (from) => {
      it.each(["reset", "forgotten"])("on a tuple that was %s", async (how) => {
        const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
        const target = [lab.nodeA.address(family), web.nodePort] as const;
        const local = { bind: lab[from].address(family), bindPort: freshPort() };
        const socket = await lab[from].open(...target, local);
        expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
        if (how === "forgotten") {
          await lab[from].nft(`table inet mute { chain out { type filter hook output priority 0;
          tcp sport ${local.bindPort} tcp flags rst drop; }; }`);
        }
        await socket.reset();
        await web.setBackends([lab.podOnA]);
        expect(await lab[from].dial(...target, local)).toMatchObject({ backend: "pod-a" });
      });

      it("on a tuple whose SYN went to a dead backend", async () => {
        const dead = { host: lab.podOnB, addresses: [] as string[] };
        dead.addresses = [lab.podOnB.address(family).replace(/\d+$/, "99")];
        const web = await lab.service({ type: "NodePort", families: [family], backends: [dead] });
        const target = [lab.nodeA.address(family), web.nodePort] as const;
        const local = { bind: lab[from].address(family), bindPort: freshPort() };
        expect(await lab[from].dial(...target, { ...local, timeout: 50 })).toEqual({ error: "timeout" });
        await web.setBackends([lab.podOnA]);
        expect(await lab[from].dial(...target, local)).toMatchObject({ backend: "pod-a" });
      });
    },
  );

  it("translates segments that are far outside the window, and survives a reset there", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const address = lab.nodeA.address(family);
    const socket = await lab.outside.open(address, web.nodePort);
    await socket.ask();
    const phase = () => flowsTo(lab.nodeA, web.nodePort)[0]?.[1].phase;

    const capture = await lab.nodeB.capture(
      `dst host ${lab.podOnB.address(family)}`,
      withXdp ? "eth0" : "flannel.1",
    );
    await load(lab.outside, "segment", address, web.nodePort, socket.local.port, ACK);
    await load(lab.outside, "segment", address, web.nodePort, socket.local.port, RST);
    await until("the reset", () => phase() === "reset");
    const lines = await capture.stop("-S");
    // The fast path brings a reset in by its device twice.
    expect((withFastPath ? [...new Set(lines)] : lines).slice(-2)).toEqual([
      expect.stringMatching(/\.8080: Flags \[\.\], ack 0,/),
      expect.stringMatching(/\.8080: Flags \[R\], seq 1,/),
    ]);
    expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    expect(phase()).toBe("open");
  });
});
