import { describe, expect, it } from "vitest";
import { fairlead } from "../../lab/agent.ts";
import { protocols } from "../../lab/family.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { KubeProxy } from "../../lab/kube-proxy.ts";
import type { Service } from "../../lab/objects/service.ts";

const store = useApiServer();

/** kube-proxy has the usual ones. */
const OTHER_PORTS = ["--healthz-bind-address=127.0.0.1:10356", "--metrics-bind-address=127.0.0.1:10349"];

describe.each(["nftables", "iptables"] as const)(
  "a node with kube-proxy in %s mode",
  { tags: ["ci"] },
  (mode) => {
    const lab = useLab({ store, agents: false });

    /** Opens a socket on every path. Gives a function that asks each again, and names those with no answer. */
    async function openAll(services: Record<string, Service>): Promise<() => Promise<string[]>> {
      const paths = Object.entries(services).flatMap(([backend, web]) =>
        lab.families.flatMap((family) =>
          [
            { from: "pod", host: lab.client, address: web.clusterIP(family), port: web.port },
            { from: "node", host: lab.nodeA, address: web.clusterIP(family), port: web.port },
            { from: "outside", host: lab.outside, address: lab.nodeA.address(family), port: web.nodePort },
          ].flatMap((path) => protocols.map((protocol) => ({ ...path, protocol, backend, family }))),
        ),
      );
      const sockets = await Promise.all(
        paths.map(async ({ from, host, address, port, protocol, backend, family }) => ({
          name: `${protocol} from ${from} to a ${backend} backend, ${family.name}`,
          socket: await host.open(address, port, { protocol }),
        })),
      );
      const broken = async () => {
        const answers = await Promise.all(sockets.map(({ socket }) => socket.ask()));
        return sockets.filter((_, i) => answers[i]?.error).map(({ name }) => name);
      };
      expect.soft(await broken(), "new connections").toEqual([]);
      return broken;
    }

    const rules = () => lab.nodeA.sh("nft list ruleset; iptables-save; ip6tables-save");

    it("moves to Fairlead and back with its connections", async () => {
      const { nodeA } = lab;
      const services = {
        local: await lab.service({ type: "NodePort", backends: [lab.podOnA] }),
        remote: await lab.service({ type: "NodePort", backends: [lab.podOnB] }),
      };
      const proxy = await KubeProxy.start(nodeA, store, { mode });
      const underKubeProxy = await openAll(services);

      const agent = lab.spawnAgent(nodeA, { flags: OTHER_PORTS });
      await agent.logged(/"programmed"/);
      expect.soft(await underKubeProxy(), "while both run").toEqual([]);
      const underBoth = await openAll(services);

      await proxy.stop();
      expect(await rules()).toMatch(/kube-proxy|KUBE-SVC/);
      await KubeProxy.cleanup(nodeA);
      expect.soft(await rules()).not.toMatch(/kube-proxy|KUBE-(SVC|SEP|SERVICES|NODEPORTS)/);
      expect.soft(await underKubeProxy(), "old ones without the rules").toEqual([]);
      expect.soft(await underBoth(), "newer ones without the rules").toEqual([]);
      const underFairlead = await openAll(services);

      const back = await KubeProxy.start(nodeA, store, { mode });
      await back.sync();
      expect.soft(await underFairlead(), "while both run again").toEqual([]);

      await agent.stop();
      await nodeA.run(...fairlead, "cleanup", "--bpf-root", nodeA.bpffs);
      expect.soft(await underFairlead(), "those that Fairlead opened").toEqual([]);
      expect.soft(await underKubeProxy(), "the very first").toEqual([]);
      await openAll(services);
    }, 120_000);
  },
);
