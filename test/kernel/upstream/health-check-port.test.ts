import { describe, expect, it } from "vitest";
import { addressPort, families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Service } from "../../lab/objects/service.ts";
import { slowdown } from "../../lab/wait.ts";
import { answers, onNode, SILENT } from "../semantics/support.ts";

/** What a node says at the healthCheckNodePort, and whom an outside client gets at its NodePort. */
type NodeState = readonly [health: number | "ECONNREFUSED", nodePort: string];

describe("a healthCheckNodePort", { tags: ["ci"] }, () => {
  const lab = useLab();
  const localService = () =>
    lab.service({ type: "LoadBalancer", externalTrafficPolicy: "Local", backends: [lab.podOnA] });

  async function expectNodes(web: Service, nodePort: number, onA: NodeState, onB: NodeState) {
    for (const [node, [health, backend]] of [
      [lab.nodeA, onA],
      [lab.nodeB, onB],
    ] as const) {
      for (const family of families) {
        const url = `http://${addressPort(node.address(family), web.healthCheckNodePort)}/healthz`;
        for (const client of [lab.client, lab.outside]) {
          // The agent opens and closes this socket a little after it has written the maps.
          await expect
            .poll(() => client.fetch(url).then(({ status, error }) => error ?? status), {
              message: `${url} from ${client.name}`,
              timeout: 5000 * slowdown,
            })
            .toBe(health);
        }
      }
      const options = backend === "dropped" ? SILENT : {};
      expect(await answers(lab.outside, onNode(node, nodePort), options), node.name).toBe(backend);
    }
  }

  it("passes only on the node that has the pod, as that moves and drains", async () => {
    const web = await localService();
    await expectNodes(web, web.nodePort, [200, "pod-a"], [503, "dropped"]);
    await web.setBackends([lab.podOnB]);
    await expectNodes(web, web.nodePort, [503, "dropped"], [200, "pod-b"]);
    // The load balancer is told to go away, and what it still sends is served.
    await web.setBackends([
      { host: lab.podOnB, conditions: { ready: false, serving: true, terminating: true } },
    ]);
    await expectNodes(web, web.nodePort, [503, "dropped"], [503, "pod-b"]);
  });

  it("closes and opens as externalTrafficPolicy changes, and closes when the type does", async () => {
    const web = await localService();
    const { nodePort } = web;
    await expectNodes(web, nodePort, [200, "pod-a"], [503, "dropped"]);
    await web.update({ externalTrafficPolicy: "Cluster" });
    await expectNodes(web, nodePort, ["ECONNREFUSED", "pod-a"], ["ECONNREFUSED", "pod-a"]);
    await web.update({ externalTrafficPolicy: "Local" });
    await expectNodes(web, nodePort, [200, "pod-a"], [503, "dropped"]);
    await web.update({ type: "ClusterIP", externalTrafficPolicy: undefined });
    await expectNodes(web, nodePort, ["ECONNREFUSED", "refused"], ["ECONNREFUSED", "refused"]);
  });
});
