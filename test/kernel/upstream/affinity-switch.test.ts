import { beforeAll, describe, expect, it } from "vitest";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { balancer, clusterIP, localhost, onNode, outcome, transports } from "../semantics/support.ts";

/** A fair pick between two backends misses one of them once in 500 billion rounds of this many. */
const DIALS = 40;

describe("ClientIP affinity", { tags: ["ci"] }, () => {
  const lab = useLab();
  let backends: Host[];
  beforeAll(async () => {
    // Two are on node-a, so that its Local set offers a choice too.
    backends = [lab.podOnA, await lab.addPod(lab.nodeA), lab.podOnB];
  });

  it.each(["Cluster", "Local"])(
    "ends when it is switched off and holds when it is back, with externalTrafficPolicy %s",
    async (externalTrafficPolicy) => {
      const web = await lab.service({ type: "LoadBalancer", externalTrafficPolicy, backends });
      const paths = [
        { name: "ClusterIP", client: lab.client, to: clusterIP(web) },
        { name: "NodePort", client: lab.client, to: onNode(lab.nodeA, web.nodePort) },
        { name: "localhost", client: lab.nodeA, to: localhost(web.nodePort) },
        { name: "load balancer IP", client: lab.outside, to: balancer(web) },
      ].flatMap((path) => transports.map((transport) => ({ ...path, ...transport })));

      let sourcePort = 20_000;
      for (const sessionAffinity of ["ClientIP", "None", "ClientIP"]) {
        await web.update({ sessionAffinity });
        for (const { name, client, to, family, protocol } of paths) {
          const seen = new Set<string>();
          for (let i = 0; i < DIALS; i++) {
            // A UDP port that the kernel drew twice would be an old flow, which keeps its backend.
            const bindPort = protocol === "UDP" ? sourcePort++ : undefined;
            seen.add(await outcome(client, to(family), { protocol, bindPort }));
          }
          const label = `${sessionAffinity}, ${name}, ${family.name} ${protocol}: ${[...seen]}`;
          expect(
            backends.map((backend) => backend.name),
            label,
          ).toEqual(expect.arrayContaining([...seen]));
          expect(seen.size === 1, label).toBe(sessionAffinity === "ClientIP");
        }
      }
    },
  );
});
