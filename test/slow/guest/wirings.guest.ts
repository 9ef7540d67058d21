/** The devices that need kernel modules, with the rules of Calico and flannel. */
import { describe, expect, it } from "vitest";
import { addPolicy } from "../../cluster/wiring/tc-policy.ts";
import { transports } from "../../kernel/sharing/support.ts";
import { Cluster, pathsFrom, pathsNamed, type SetUp, useBothProxies } from "../../lab/both-proxies.ts";
import { findingsOf } from "../../lab/doctor.ts";
import { families } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { hostPortPaths } from "../../lab/table.ts";
import { slowdown } from "../../lab/wait.ts";

function servesEverything(cluster: Cluster, isFairlead = true): void {
  it("serves every path", async () => expect(await cluster.faultsTo()).toEqual([]));

  it("carries bulk TCP and datagrams in fragments", async () => {
    const paths = pathsFrom("pod", "node", "localhost", "outside").filter(({ name }) =>
      /^ClusterIP|localhost|^load balancer IP from outside/.test(name),
    );
    const { podOnB } = cluster.lab;
    const web = await cluster.service({ backends: [podOnB] });
    // An IPv6 sender loses datagrams until it has learnt the path's MTU.
    for (let i = 0; i < 2; i++) await cluster.faults(web, podOnB, paths, { size: 4000, timeout: 3000 });
    expect(await cluster.faults(web, podOnB, paths, { size: 4000 })).toEqual([]);
  });

  if (!isFairlead) return;
  it("serves hostPorts, moves a UDP flow off a backend that has gone, and refuses once none is left", async () => {
    const { lab } = cluster;
    const [hostPort, web] = [
      await lab.hostPort({ pod: lab.podOnA }),
      await cluster.service({ backends: [lab.podOnB] }),
    ];
    for (const { family, protocol } of transports) {
      for (const path of hostPortPaths)
        expect(await path.from(lab).dial(...path.to(lab, hostPort, family), { protocol })).toMatchObject({
          backend: "pod-a",
        });
    }
    const sockets = await Promise.all(
      families.flatMap((family) =>
        pathsNamed(/^(ClusterIP|NodePort of node-a)/).map((path) =>
          path.from(lab).open(...path.to(lab, web, family), { protocol: "UDP" }),
        ),
      ),
    );
    for (const backends of [[lab.podOnB], [lab.podOnA], []]) {
      await web.setBackends(backends);
      for (const socket of sockets) {
        const { backend, error } = await socket.ask();
        expect(backend ?? error).toBe(backends[0]?.name ?? "ECONNREFUSED");
      }
    }
  });
}

useBothProxies("long")(
  "Calico's IPIP",
  { cni: "routed", overlay: "ipip", rules: "calico" },
  servesEverything,
);

const SET_UPS: Record<string, SetUp> = {
  "flannel's WireGuard": { overlay: "wireguard", rules: "flannel" },
  "flannel's VXLAN over a VLAN": { uplink: "vlan", rules: "flannel" },
  "Calico's IPIP over a bond": { cni: "routed", overlay: "ipip", uplink: "bond", rules: "calico" },
};

for (const [name, setUp] of Object.entries(SET_UPS))
  describe(name, { tags: ["long"] }, () => servesEverything(use(() => Cluster.start(setUp))));

describe("a stateful tc policy", { tags: ["long"] }, () => {
  const cluster = use(() => Cluster.start({ cni: "routed", prepare: (lab) => addPolicy(lab, lab.client) }));

  it("lets through what it allows, whichever came first", async () => {
    const { lab } = cluster;
    await addPolicy(lab, lab.podOnA);
    for (const check of ["devices", "program-order"])
      await expect.poll(() => findingsOf(lab.nodeA, check), { timeout: 5000 * slowdown }).toEqual([]);
    const fromPodA = pathsFrom("pod").map((path) => ({ ...path, from: () => lab.podOnA }));
    expect(await cluster.faultsTo([lab.podOnA, lab.podOnB], [...pathsFrom("pod"), ...fromPodA])).toEqual([]);
  });
});
