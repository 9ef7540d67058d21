/** On the legacy packet path, open connections last only for --drain-time. */
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, describe, expect, it } from "vitest";
import { ipv4 } from "../../lab/family.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { KubeProxy } from "../../lab/kube-proxy.ts";
import type { ServiceOptions } from "../../lab/objects/service.ts";
import {
  addNodePort,
  holdConnections,
  PROBES,
  rulesOf,
  says,
  spawnKubeProxy,
  startHandBack,
  startTakeOver,
} from "./support.ts";

const store = useApiServer();
const tagsFor = (mode: string) => ({ tags: [mode === "nftables" ? "ci" : "long"] });

for (const mode of ["nftables", "iptables"] as const) {
  describe(`a hand-back to kube-proxy's ${mode} mode`, tagsFor(mode), () => {
    const lab = useLab({ store, agents: false, ipv6: false });
    afterEach(async () => void (await lab.agent(lab.nodeA).stop()));
    const service = (options?: ServiceOptions) => addNodePort(lab, options);
    const kubeProxy = async () => spawnKubeProxy(lab, store, { mode });

    it("serves again if kube-proxy stops during the drain, and ends open connections at the set time", async () => {
      const web = await service();
      const handBack = startHandBack(lab, "--drain-time=6s").process;
      await says(handBack, /"waiting"/);
      const held = await holdConnections(lab, web);
      const proxy = await kubeProxy();
      await says(handBack, /"draining"/);
      await proxy.stop();
      await says(handBack, /"waiting"/);
      await KubeProxy.cleanup(lab.nodeA);
      expect(await lab.client.dial(web.clusterIP(ipv4), web.port)).toMatchObject({ backend: "pod-b" });

      await kubeProxy();
      await says(handBack, /"draining"/);
      expect(await held.broken()).toEqual([]);
      await says(handBack, /"clean"/);
      expect(await held.broken()).toEqual([`outside to ${lab.nodeA.address(ipv4)}`]);
    }, 90_000);

    it("drains on through a slow answer, and serves again when kube-proxy's rules vanish", async () => {
      const shared = { externalIPs: ["203.0.113.200"] };
      const web = await service(shared);
      await service({ ...shared, backends: [lab.podOnA] });
      const handBack = startHandBack(lab).process;
      await says(handBack, /"waiting"/);
      const held = await holdConnections(lab, web);
      const proxy = await kubeProxy();
      await says(handBack, /"draining"/);

      const said = handBack.stdout;
      proxy.process.child.kill("SIGSTOP");
      await sleep(6000);
      expect(handBack.stdout.slice(said.length)).not.toContain("waiting");
      proxy.process.child.kill("SIGCONT");

      await lab.nodeA.sh(
        mode === "nftables"
          ? "nft flush map ip kube-proxy service-ips; nft flush map ip kube-proxy service-nodeports"
          : "iptables -t nat -F",
      );
      await says(handBack, /"waiting".*not current/);
      await expect
        .poll(() => lab.client.dial(web.clusterIP(ipv4), web.port), { timeout: 5000 })
        .toMatchObject({ backend: "pod-b" });
      await held.close();
    }, 90_000);
  });
}

for (const mode of ["nftables", "iptables"] as const) {
  describe(`a node whose only NAT rules are of kube-proxy's ${mode} mode`, tagsFor(mode), () => {
    const lab = useLab({ store, agents: false });

    it("keeps its open connections for the set time, and then has no rule of ours", async () => {
      await lab.nodeA.nft("delete table inet cni");
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const proxy = await KubeProxy.start(lab.nodeA, store, { mode });
      await proxy.sync();
      const held = await holdConnections(lab, web);
      await proxy.stop();
      await lab.startAgent(lab.nodeA, { flags: [PROBES] });
      const takeOver = startTakeOver(lab, "--drain-time=5s");
      await says(takeOver, /"draining"|"done"/);
      expect(await rulesOf(lab)).not.toMatch(/kube-proxy|KUBE-SVC/);
      expect(await held.broken()).toEqual([]);
      await says(takeOver, /"done"/);
      expect(await rulesOf(lab)).not.toContain("fairlead");
    });
  });
}
