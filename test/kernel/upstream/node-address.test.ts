import { describe, expect, it } from "vitest";
import { useLab } from "../../lab/fixtures.ts";
import { transports } from "../semantics/support.ts";

// The lab's bridge network masquerades whatever a node sends to another node's pod, as flannel does.
describe("externalTrafficPolicy Local on a routed network", { tags: ["ci"] }, () => {
  const lab = useLab({ cni: "routed" });

  it.each(["nodeA", "nodeB"] as const)(
    "shows a pod on node-b the address of node-a, which dials the NodePort of %s",
    async (node) => {
      const web = await lab.service({
        type: "NodePort",
        externalTrafficPolicy: "Local",
        backends: [lab.podOnB],
      });
      for (const { family, protocol } of transports) {
        const client = lab.nodeA.address(family);
        for (const bind of [undefined, client]) {
          const answer = await lab.nodeA.dial(lab[node].address(family), web.nodePort, { protocol, bind });
          expect(answer, `${protocol}, bound to ${bind}`).toMatchObject({ backend: "pod-b", client });
        }
      }
    },
  );
});
