import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { families, type Pair, protocols } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { addAddresses } from "../lab/network/links.ts";
import { cnis } from "../lab/network/network.ts";
import type { Pod } from "../lab/network/node.ts";

const ORDERS = ["012", "021", "102", "120", "201", "210"];

const store = useApiServer();

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni, store });
  const clients = () => [lab.client, lab.nodeA, lab.outside];
  const own = (addresses: Pair, device: string) =>
    lab.nodeA.ip(...addAddresses(lab.nodeA, device, addresses, "bits"));

  describe.each([
    { owner: "no node", device: undefined },
    { owner: "node-a, on its uplink", device: "eth0" },
    { owner: "node-a, on lo", device: "lo" },
  ])("an externalIP owned by $owner", ({ device }) => {
    let addresses: Pair;
    beforeAll(async () => {
      addresses = lab.store.allocator.externalIP();
      if (device) await own(addresses, device);
      const ports = [
        { port: 80 },
        { port: 81, protocol: "TCP" as const },
        { port: 82, protocol: "UDP" as const },
      ];
      await lab.service({ externalIPs: Object.values(addresses), ports, backends: [lab.podOnB] });
    });

    describe.each(families)("$name", (family) => {
      it.each(protocols)("is served from every origin and on both nodes, %s", async (protocol) => {
        const peer = addresses[family.name];
        for (const client of [...clients(), lab.nodeB]) {
          expect(await client.dial(peer, 80, { protocol }), client.name).toMatchObject({
            backend: "pod-b",
            peer,
          });
        }
      });

      it("is reached without leaving the cluster", async () => {
        const address = addresses[family.name];
        const capture = await lab.router.capture(`host ${address} and port 80`);
        for (const client of [lab.client, lab.nodeA, lab.nodeB]) {
          for (const protocol of protocols) {
            expect(await client.dial(address, 80, { protocol })).toMatchObject({ backend: "pod-b" });
          }
        }
        // An owner may pick the address as its own source, which is no request to it.
        expect((await capture.stop()).filter((line) => line.includes(`> ${address}.80:`))).toEqual([]);
      });

      it("gives up only its declared ports and protocols", async () => {
        const address = addresses[family.name];
        const undeclared = [
          { port: 81, protocol: "UDP" },
          { port: 82, protocol: "TCP" },
          { port: 83, protocol: "TCP" },
          { port: 83, protocol: "UDP" },
        ] as const;
        if (device)
          await Promise.all(
            undeclared.map(({ port, protocol }) => lab.nodeA.serve(port, { address, protocol })),
          );
        const dials = clients().flatMap((client) =>
          undeclared.map(({ port, protocol }) =>
            client.dial(address, port, { protocol, ...(device ? {} : { timeout: 200 }) }),
          ),
        );
        for (const answer of await Promise.all(dials))
          expect(answer.backend).toBe(device ? "node-a" : undefined);
      });
    });
  });

  describe("a hostPort 80 beside two local load balancer IPs on port 80", () => {
    let first: Pair;
    let second: Pair;
    let ingress: Pod;
    beforeAll(async () => {
      [first, second] = [lab.store.allocator.externalIP(), lab.store.allocator.externalIP()];
      // One as kube-vip holds it, and one as the guest agent of Google Cloud does.
      await own(first, "lo");
      await lab.nodeA.ip(
        ...families.map(({ name }) => `route add local ${second[name]} dev eth0 table local`),
      );
      ingress = await lab.addPod(lab.nodeA, "ingress");
    });

    it.each(ORDERS)("reach their own pods when made in the order %s", async (order) => {
      const balancer = (addresses: Pair, pod: Pod) =>
        lab.service({ type: "LoadBalancer", loadBalancerIPs: Object.values(addresses), backends: [pod] });
      const claims = [
        {
          addresses: lab.nodeA.addresses,
          backend: "ingress",
          make: () => lab.hostPort({ pod: ingress, hostPort: 80 }),
        },
        { addresses: first, backend: "pod-a", make: () => balancer(first, lab.podOnA) },
        { addresses: second, backend: "pod-b", make: () => balancer(second, lab.podOnB) },
      ];
      for (const index of order) {
        const made = await claims[Number(index)]?.make();
        onTestFinished(() => made?.delete());
      }

      const sockets = families.flatMap((family) => protocols.map((protocol) => ({ family, protocol })));
      for (const { addresses, backend } of claims) {
        for (const client of clients()) {
          for (const { family, protocol } of sockets) {
            const answer = await client.dial(addresses[family.name], 80, { protocol });
            expect(answer, `${client.name} to ${addresses[family.name]}, ${protocol}`).toMatchObject({
              backend,
            });
          }
        }
      }
    });
  });
});
