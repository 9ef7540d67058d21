import { mkdirSync, writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { ipv4 } from "../../lab/family.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { KubeProxy } from "../../lab/kube-proxy.ts";
import { runPortmap } from "./portmap.ts";
import { expectRoundTrip, withLegacyIptables } from "./round-trip.ts";
import { holdConnections, PROBES, rulesOf, says, startTakeOver } from "./support.ts";

const store = useApiServer();
const ci = { tags: ["ci"] };

for (const name of ["nftables", "iptables", "legacy iptables"]) {
  describe(`a node with kube-proxy on ${name}`, name === "nftables" ? ci : { tags: ["long"] }, () => {
    const lab = useLab({ store, agents: false });

    it("is taken over and handed back, and no connection fails", async () => {
      const wrapper = name === "legacy iptables" ? await withLegacyIptables(lab) : [];
      await expectRoundTrip(lab, store, { mode: name === "nftables" ? name : "iptables", wrapper });
    }, 120_000);
  });
}

describe("a take-over", ci, () => {
  const lab = useLab({ store, agents: false });

  it("waits for every Service to fit the maps, and keeps the chains that others depend on", async () => {
    const { nodeA } = lab;
    await Promise.all([1, 2, 3, 4].map(() => lab.service({ backends: [lab.podOnB] })));
    const proxy = await KubeProxy.start(nodeA, store, { mode: "iptables" });
    const hostPort = await lab.hostPort({ pod: lab.podOnA, protocol: "TCP" });
    await runPortmap(lab.podOnA, hostPort.port, { externalSetMarkChain: "KUBE-MARK-MASQ" });
    await nodeA.sh(
      "iptables -P FORWARD DROP; iptables -A FORWARD -j ACCEPT -m comment --comment '-j KUBE-SERVICES'",
    );
    const early = await lab.outside.open(nodeA.address(ipv4), hostPort.port);
    await proxy.stop();

    const small = lab.spawnAgent(nodeA, { flags: [PROBES, "--max-frontends=10"] });
    await small.logged(/MapFull/);
    await small.healthy();
    const takeOver = startTakeOver(lab);
    await says(takeOver, /Waiting for the agent/);
    expect(await rulesOf(lab)).toContain("KUBE-SVC");
    await small.stop();

    await lab.startAgent(nodeA, { flags: [PROBES] });
    await says(takeOver, /"done".*still needs/);
    const chains = (await nodeA.run("iptables-save")).match(/(?<=^:)(KUBE|CNI-HOSTPORT)\S+/gm);
    expect(chains?.sort()).toEqual([
      "CNI-HOSTPORT-DNAT",
      "KUBE-FIREWALL",
      "KUBE-FORWARD",
      "KUBE-MARK-MASQ",
      "KUBE-POSTROUTING",
    ]);
    expect(await nodeA.run("iptables", "-S", "FORWARD")).toContain("-j ACCEPT");
    expect(await early.ask()).toMatchObject({ backend: "pod-a" });
    expect(await lab.outside.dial(nodeA.address(ipv4), hostPort.port)).toMatchObject({ backend: "pod-a" });

    // The next pod's portmap needs the chain, though no rule uses it yet.
    mkdirSync(`${lab.folder}/net.d`);
    writeFileSync(`${lab.folder}/net.d/10.conflist`, '{"externalSetMarkChain":"KUBE-MARK-MASQ"}');
    await lab.agent(nodeA).stop();
    const again = await KubeProxy.start(nodeA, store, { mode: "iptables" });
    await says(takeOver, /Waiting for kube-proxy/);
    await nodeA.run("ip6tables", "-A", "FORWARD", "-p", "gre", "-j", "REJECT");
    await again.stop();
    await lab.startAgent(nodeA, { flags: [PROBES] });
    await says(takeOver, /"done"/);
    expect((await nodeA.run("ip6tables-save")).match(/(?<=^:)KUBE-(FORWARD|MARK-MASQ)/gm)?.sort()).toEqual([
      "KUBE-FORWARD",
      "KUBE-MARK-MASQ",
    ]);
    expect(await rulesOf(lab)).not.toContain("KUBE-SVC");
  });
});

for (const mode of ["nftables", "iptables"] as const) {
  describe(`a node whose only NAT rules are of kube-proxy's ${mode} mode`, ci, () => {
    const lab = useLab({ store, agents: false });

    it("keeps its open connections, with no drain", async () => {
      await lab.nodeA.nft("delete table inet cni");
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const proxy = await KubeProxy.start(lab.nodeA, store, { mode });
      await proxy.sync();
      const held = await holdConnections(lab, web);
      await proxy.stop();
      await lab.startAgent(lab.nodeA, { flags: [PROBES] });
      await says(startTakeOver(lab), /"done"/);
      expect(await rulesOf(lab)).not.toMatch(/kube-proxy|KUBE-SVC|fairlead-take-over/);
      expect(await held.broken()).toEqual([]);
    });
  });
}
