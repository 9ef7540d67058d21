import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeAll, describe, expect, it } from "vitest";
import { agentRole, roleBinding } from "../../lab/api/credentials.ts";
import { ipv4 } from "../../lab/family.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { KubeProxy, type KubeProxyOptions } from "../../lab/kube-proxy.ts";
import { nodeObject } from "../../lab/objects/build.ts";
import type { ServiceOptions } from "../../lab/objects/service.ts";
import { runPortmap } from "./portmap.ts";
import {
  addNodePort,
  holdConnections,
  isReady,
  rulesOf,
  says,
  spawnKubeProxy,
  startHandBack,
} from "./support.ts";

const store = useApiServer();

// With these rights kube-proxy starts and opens its ports, and never learns of a Service.
beforeAll(() =>
  store.apply(
    {
      ...agentRole,
      metadata: { name: "nodes" },
      rules: [{ apiGroups: [""], resources: ["nodes"], verbs: ["get", "list", "watch"] }],
    },
    {
      ...roleBinding("nobody"),
      roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "nodes" },
    },
  ),
);

for (const mode of ["nftables", "iptables"] as const) {
  describe(`a hand-back to kube-proxy's ${mode} mode`, {
    tags: [mode === "nftables" ? "ci" : "long"],
  }, () => {
    const lab = useLab({ store, agents: false, ipv6: false });
    const hasState = () => existsSync(`${lab.nodeA.bpffs}/fairlead`);
    afterEach(async () => void (await lab.agent(lab.nodeA).stop()));

    const service = (options?: ServiceOptions) => addNodePort(lab, options);
    const kubeProxy = async (options: KubeProxyOptions = {}) =>
      spawnKubeProxy(lab, store, { mode, ...options });

    it("is not misled by old rules, an open port or a kube-proxy that is not syncing", async () => {
      const web = await service();
      const first = await KubeProxy.start(lab.nodeA, store, { mode });
      await first.sync();
      await first.stop();
      const handBack = startHandBack(lab).process;
      await says(handBack, /kube-proxy does not run/);

      const cutOff = await kubeProxy({ flags: [`--kubeconfig=${store.credentials.kubeconfig("nobody")}`] });
      await says(handBack, /has written no rules yet/);
      await cutOff.stop("SIGKILL");
      await lab.agent(lab.nodeA).stop();

      // It syncs once, and then not for an hour.
      const flags = ["--iptables-min-sync-period=1h", "--iptables-sync-period=1h"];
      const stuck = await kubeProxy({ flags });
      await expect.poll(async () => (await stuck.health()).status, { timeout: 20_000 }).toBe(200);
      await expect
        .poll(async () => (await stuck.metricsPort()).body, { timeout: 20_000 })
        .toMatch(/last_timestamp_seconds.*e\+09/);
      // Its rate limit may have one more sync to give.
      await web.setBackends([lab.nodeB]);
      await sleep(1000);
      await web.setBackends([lab.podOnA]);
      await says(startHandBack(lab).process, new RegExp(`rules are not current for default/${web.name}`));
      expect(await lab.client.dial(web.clusterIP(ipv4), web.port)).toMatchObject({ backend: "pod-a" });
      expect(await isReady(lab)).toBe(false);
      await expect
        .poll(() => store.client.get("/api/v1/namespaces/default/events").then(JSON.stringify), {
          timeout: 15_000,
        })
        .toMatch(/HandBackWaiting.*not current/);
    }, 90_000);

    it("leaves open connections to conntrack with no time limit, and UDP flows to kube-proxy", async () => {
      const web = await service();
      const handBack = startHandBack(lab, "--drain-time=1s").process;
      await says(handBack, /"waiting"/);
      const held = await holdConnections(lab, web);
      const streams = await holdConnections(lab, web, "UDP");
      expect(await streams.backends()).toEqual(["pod-b"]);
      const proxy = await kubeProxy();
      await says(handBack, /"clean"/);
      expect(handBack.stdout).toContain('"draining"');
      expect(await rulesOf(lab)).not.toMatch(/fairlead/i);
      expect(await streams.backends()).toEqual(["pod-b"]);

      // A pod that restarts on a clean node does not put the programs back.
      await lab.agent(lab.nodeA).stop();
      const again = startHandBack(lab).process;
      await says(again, /"clean"/);
      expect(again.stdout).not.toContain("started");
      expect(hasState()).toBe(false);
      await lab.agent(lab.nodeA).stop();

      await web.setBackends([lab.podOnA]);
      await proxy.sync();
      await expect.poll(() => streams.backends(), { timeout: 10_000 }).toEqual(["pod-a"]);
      await sleep(1000);
      expect(await held.backends()).toEqual(["pod-b"]);
    }, 90_000);

    it("waits while kube-proxy would open NodePorts on more addresses", async () => {
      await service();
      const wide = await kubeProxy();
      const handBack = startHandBack(lab, "--nodeport-addresses=10.244.0.0/16").process;
      await says(handBack, /NodePorts are closed on 192\.168\.10\.11/);
      await wide.stop();
      await kubeProxy({ flags: ["--nodeport-addresses=10.244.1.0/24"] });
      await says(handBack, /"clean"/);
    }, 90_000);

    it("waits while only its own feature gate closes an externalIP", async () => {
      await service({ name: "gated", externalIPs: true });
      await kubeProxy();
      const handBack = startHandBack(lab, "--feature-gates=AllowServiceExternalIPs=false");
      await says(
        handBack.process,
        /default\/gated has an externalIP that only Fairlead's AllowServiceExternalIPs/,
      );
      await handBack.stop();
    });

    it("waits while a Service has a split", async () => {
      await service({ name: "canary", annotations: { "fairlead/split": "canary=1" } });
      await kubeProxy();
      const handBack = startHandBack(lab);
      await says(handBack.process, /"waiting".*default\/canary has fairlead\/split/);
      await handBack.stop();
    });

    it("waits for what kube-proxy would not serve or guard, unless forced", async () => {
      await service({ name: "guarded", annotations: { "fairlead/source-ranges": "10.0.0.0/8" } });
      await service({ name: "harmless", annotations: { "fairlead/socket-lb": "host" } });
      await service({ name: "refused", externalIPs: true });
      const hostPort = await lab.hostPort({ pod: lab.podOnA, protocol: "TCP" });
      await kubeProxy();
      const handBack = startHandBack(lab, "--external-ip-cidrs=none").process;
      await says(
        handBack,
        /hostPort with no portmap rule, the Service default\/guarded has fairlead\/source-ranges, the Service default\/refused has an externalIP[^,]*\. Mend/,
      );
      expect(await lab.outside.dial(lab.nodeA.address(ipv4), hostPort.port)).toMatchObject({
        backend: "pod-a",
      });

      await runPortmap(lab.podOnA, hostPort.port);
      await says(handBack, /does: the Service default\/guarded/);
      const node = nodeObject(lab.nodeA);
      await store.apply({
        ...node,
        metadata: { ...node.metadata, labels: { "fairlead/hand-back": "force" } },
      });
      await says(handBack, /"clean"/);
      expect(await lab.outside.dial(lab.nodeA.address(ipv4), hostPort.port)).toMatchObject({
        backend: "pod-a",
      });

      await store.apply(node);
      await lab.agent(lab.nodeA).stop();
      await says(startHandBack(lab).process, /"waiting".*source-ranges/);
      await lab.agent(lab.nodeA).stop();
      await says(startHandBack(lab, "--force-hand-back").process, /"clean"/);
    }, 90_000);
  });
}
