import { describe, expect, it } from "vitest";
import { expectRoundTrip } from "../../cluster/migration/round-trip.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";

/** Longer than any one wait, so that a step that is stuck can say why. */
const timeout = 1_000_000;

describe("a node with kube-proxy in IPVS mode", { tags: ["long", "ipvs"], timeout }, () => {
  const store = useApiServer();
  const lab = useLab({ store, agents: false });

  it("is taken over and handed back, and keeps another program's virtual service", async () => {
    const { nodeA } = lab;
    await nodeA.run("ipvsadm", "--add-service", "--tcp-service", "192.0.2.1:6443");
    const options = { mode: "ipvs", flags: ["--ipvs-exclude-cidrs=192.0.2.0/24"] } as const;
    await expectRoundTrip(lab, store, options, async () => {
      expect((await nodeA.run("ipvsadm", "--list", "--numeric")).match(/^(TCP|UDP) +\S+/gm)).toEqual([
        "TCP  192.0.2.1:6443",
      ]);
      expect(await nodeA.run("ipset", "list", "-name")).toBe("");
    });
    // To delete it would stall the device, which the traffic above shows only by chance.
    expect(await nodeA.run("tc", "qdisc", "show", "dev", "eth0")).toContain("clsact");
  });
});
