import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { inExternalRange, onLan } from "../../lab/addresses.ts";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { addDefaultRoutes } from "../../lab/network/links.ts";
import { cnis } from "../../lab/network/network.ts";
import { type Service, TARGET_PORT } from "../../lab/objects/service.ts";
import { places } from "../../lab/table.ts";
import { addRules, ip, SILENCE, transports } from "./support.ts";

describe.each(cnis)("%s: localhost", (cni) => {
  const lab = useLab({ cni });
  let local: Service;
  beforeAll(async () => {
    local = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
  });

  it("works with no default route, and from a socket bound to it", async () => {
    const webs = await Promise.all(
      places.map(({ backend }) => lab.service({ type: "NodePort", backends: [backend(lab)] })),
    );
    // Proxy ARP answers for the routed pods' gateway only while the node has a route to it.
    await lab.nodeA.ip(`route add 169.254.1.1 via ${onLan(1).IPv4}`);
    await lab.nodeA.ip(...families.map((family) => `route delete ${family.unspecified}/0`));
    onTestFinished(() => lab.nodeA.ip(...addDefaultRoutes(lab.nodeA, onLan(1))));
    for (const [i, { nodePort }] of webs.entries()) {
      for (const { name, family, protocol } of transports) {
        for (const bound of [{}, { bind: family.loopback }]) {
          const answer = await lab.nodeA.dial(family.loopback, nodePort, { protocol, ...bound });
          expect(answer, name).toMatchObject({
            backend: places[i]?.backend(lab).name,
            peer: family.loopback,
          });
        }
      }
    }
  });

  it.each(transports)("is out of reach for pods and neighbours, $name", async ({ family, protocol }) => {
    const containerPort = 9000 + transports.findIndex((t) => t.family === family && t.protocol === protocol);
    const { port } = await lab.hostPort({ pod: lab.podOnA, hostIP: family.loopback, containerPort });
    const arrivals = await lab.podOnA.capture(`dst port ${containerPort} or dst port ${TARGET_PORT}`);
    const sent = await lab.nodeA.capture(
      `dst host ${family.loopback} and dst port (${port} or ${local.nodePort})`,
    );
    const decoy = inExternalRange(200)[family.name];
    await lab.nodeB.ip(`route replace ${decoy} via ${lab.nodeA.address(family)}`);
    for (const client of [lab.client, lab.nodeB]) {
      // No stack routes to another's loopback, so the address is changed on the way out.
      await addRules(
        client,
        "inet misroute",
        `chain out { type filter hook postrouting priority 300;
               ${ip(family)} daddr ${decoy} th dport { ${port}, ${local.nodePort} } ${ip(family)} daddr set ${family.loopback}; }`,
      );
      const options = { protocol, timeout: SILENCE };
      for (const to of [port, local.nodePort])
        expect(await client.dial(decoy, to, options)).toEqual({ error: "timeout" });
    }
    const packets = (await sent.stop()).join("\n");
    for (const client of [lab.client, lab.nodeB]) expect(packets).toContain(` ${client.address(family)}.`);
    expect(await arrivals.stop()).toEqual([]);
    expect(await lab.nodeA.dial(family.loopback, port, { protocol })).toMatchObject({ backend: "pod-a" });
  });
});
