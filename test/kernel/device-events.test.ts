import { describe, expect, it } from "vitest";
import { useLab } from "../lab/fixtures.ts";
import { hooksOf } from "../lab/hooks.ts";
import { tablesOf } from "../lab/maps.ts";
import { NO_CACHE } from "../lab/network/network.ts";
import { until } from "../lab/wait.ts";

describe("a netlink event", () => {
  const lab = useLab({ agents: false });
  const hooks = async () => (await hooksOf(lab.nodeA)).length;
  const addVeth = (index: number) =>
    lab.nodeA.ip(
      `link add v${index} index ${index} type veth peer name p${index} netns ${lab.outside.namespace}`,
    );
  const entry = (index: number) => tablesOf(lab.nodeA).devices.get(index);

  it("checks the device that it names, and no other", async () => {
    await addVeth(901);
    const agent = await lab.startAgent(lab.nodeA, { flags: ["--iptables-sync-period=1h", ...NO_CACHE] });
    const before = await hooks();
    await lab.nodeA.sh(`bpftool link detach pinned ${lab.nodeA.bpffs}/fairlead/links/ingress-901 ||
      tc filter del dev v901 ingress`);

    await addVeth(902);
    await until("the new device's entry", () => entry(902));
    await agent.idle();
    expect(await hooks()).toBe(before - 1 + 1);
    await lab.nodeA.ip("link set v901 mtu 1400");
    await until("the missing hook", async () => (await hooks()) === before + 1);
  });

  it("also updates the devices whose role depends on that one", async () => {
    await lab.nodeA.ip("link add br9 index 903 type bridge", "link set v901 master br9");
    await until("a bridge of pods", () => entry(903)?.role === "pod_bridge" && entry(901)?.bridgePort);
    await lab.nodeA.ip("address add 192.0.2.1/24 dev v901");
    await until("an uplink", () => entry(903)?.role === "uplink" && entry(901)?.role === "uplink_port");
    await lab.nodeA.ip("link delete v901");
    await until("a bridge of pods again", () => entry(903)?.role === "pod_bridge");
    expect(tablesOf(lab.nodeA).addresses.get("192.0.2.1")).toBeUndefined();
  });
});
