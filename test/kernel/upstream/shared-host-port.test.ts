import { describe, expect, it } from "vitest";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { cnis } from "../../lab/network/network.ts";
import { outcome } from "../semantics/support.ts";

describe.each(cnis)("%s: one hostPort in three pods", { tags: ["ci"] }, (cni) => {
  const lab = useLab({ cni });

  it.each(families)("is told apart by hostIP and protocol, $name", async (family) => {
    const [address, { loopback }] = [lab.nodeA.address(family), family];
    const third = await lab.addPod(lab.nodeA);
    const { port: hostPort } = await lab.hostPort({ pod: lab.podOnA, hostIP: loopback, protocol: "TCP" });
    await lab.hostPort({ pod: lab.client, hostPort, hostIP: address, protocol: "TCP" });
    await lab.hostPort({ pod: third, hostPort, hostIP: address, protocol: "UDP" });

    for (const client of [lab.nodeA, lab.outside]) {
      expect(await outcome(client, [address, hostPort], { protocol: "TCP" })).toBe(lab.client.name);
      expect(await outcome(client, [address, hostPort], { protocol: "UDP" })).toBe(third.name);
    }
    // With portmap, a client of ::1 must send from the node's address, so some clients always do.
    for (const bind of [undefined, address]) {
      expect(await outcome(lab.nodeA, [loopback, hostPort], { protocol: "TCP", bind })).toBe("pod-a");
    }
    expect(await outcome(lab.nodeA, [loopback, hostPort], { protocol: "UDP" })).toBe("refused");
  });
});
