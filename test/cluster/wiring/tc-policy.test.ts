/** @module-tag ci */
import { beforeAll, expect, it } from "vitest";
import { SILENCE, transports } from "../../kernel/sharing/support.ts";
import { pathsFrom, useBothProxies } from "../../lab/both-proxies.ts";
import type { Lab } from "../../lab/lab.ts";
import { cnis } from "../../lab/network/network.ts";
import { addPolicy } from "./tc-policy.ts";

const onBoth = useBothProxies();

for (const cni of cnis) {
  // The client's filter comes before the agent, and pod-a's after it.
  const prepare = (lab: Lab) => addPolicy(lab, lab.client);

  onBoth(`a stateful tc policy on the veths of ${cni} pods`, { cni, prepare }, (cluster, isFairlead) => {
    beforeAll(async () => {
      const { lab } = cluster;
      await addPolicy(lab, lab.podOnA);
    });

    it("lets through what it allows, whichever came first", async () => {
      const { podOnA, podOnB, nodeA, nodeB, client } = cluster.lab;
      const fromPodA = pathsFrom("pod").map((path) => ({ ...path, from: (lab: Lab) => lab.podOnA }));
      expect(await cluster.faultsTo()).toEqual([]);
      expect(await cluster.faultsTo([client, podOnA, podOnB, nodeA, nodeB], fromPodA)).toEqual([]);
    });

    it("carries bulk TCP and datagrams in fragments", async () => {
      const { podOnA, podOnB } = cluster.lab;
      expect(
        await cluster.faultsTo([podOnA, podOnB], pathsFrom("pod").slice(0, 1), { size: 30_000 }),
      ).toEqual([]);
    });

    it.each(transports)("keeps denying what it denies, $name", async ({ family, protocol }) => {
      const { client, podOnA, podOnB, nodeA, outside } = cluster.lab;
      const [deniedPort, deniedBackend] = [
        await cluster.service({
          backends: [podOnB],
          ports: [{ port: 81, targetPort: 80 }],
          annotations: { "fairlead/socket-lb": "all" },
        }),
        await cluster.service({ backends: [podOnA], ports: [{ port: 80, targetPort: 8081 }] }),
      ];
      const options = { protocol, timeout: SILENCE };
      const answers = await Promise.all([
        client.dial(deniedPort.clusterIP(family), 81, options),
        ...[client, nodeA, outside].map((host) =>
          host.dial(deniedBackend.loadBalancerIP(family), 80, options),
        ),
      ]);
      expect(answers).toEqual(Array(4).fill({ error: "timeout" }));
      for (const server of [podOnB.backendServer(80), podOnA.backendServer(8081)])
        expect(await (await server).received()).toEqual([]);
    });

    if (!isFairlead) return;
    it.each(transports)(
      "refuses a client of a Service with no endpoints, $name",
      async ({ family, protocol }) => {
        const empty = await cluster.service({ backends: [] });
        expect(await cluster.lab.client.dial(empty.clusterIP(family), 80, { protocol })).toEqual({
          error: "ECONNREFUSED",
        });
      },
    );
  });
}
