import { beforeAll, describe, expect, it } from "vitest";
import { families } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { cnis, REPEATS } from "../lab/network/network.ts";
import type { HostPort } from "../lab/objects/host-port.ts";
import type { Service } from "../lab/objects/service.ts";
import type { DialOptions } from "../lab/probe/types.ts";
import { hostPortPaths, type Path, places, remoteHostPortPaths, servicePaths } from "../lab/table.ts";

const sockets: { name: string; options: DialOptions }[] = [
  { name: "TCP", options: { protocol: "TCP" } },
  { name: "connected UDP", options: { protocol: "UDP" } },
  { name: "unconnected UDP", options: { protocol: "UDP", connected: false } },
];

const store = useApiServer();

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni, store });

  /** One test for each path, family and kind of socket. The peer must be what was dialled. */
  function serves<Target>(paths: readonly Path<Target>[], target: () => Target, backend: () => Host): void {
    for (const path of paths) {
      for (const family of families) {
        it.each(sockets)(`serves ${path.name}, ${family.name}, $name`, async ({ options }) => {
          const [peer, peerPort] = path.to(lab, target(), family);
          const socket = await path.from(lab).open(peer, peerPort, options);
          for (let i = 0; i <= REPEATS; i++)
            expect(await socket.ask()).toMatchObject({ backend: backend().name, peer, peerPort });
          await socket.close();
        });
      }
    }
  }

  describe.each(places.map((place) => [place.name, place.backend] as const))(
    "backend in %s",
    (_, backend) => {
      let web: Service;
      beforeAll(async () => {
        web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [backend(lab)] });
      });
      serves(
        servicePaths,
        () => web,
        () => backend(lab),
      );
    },
  );

  describe("hostPorts", () => {
    let local: HostPort;
    let remote: HostPort;
    beforeAll(async () => {
      [local, remote] = await Promise.all([
        lab.hostPort({ pod: lab.podOnA }),
        lab.hostPort({ pod: lab.podOnB }),
      ]);
    });
    serves(
      hostPortPaths,
      () => local,
      () => lab.podOnA,
    );
    serves(
      remoteHostPortPaths,
      () => remote,
      () => lab.podOnB,
    );
  });

  describe("no endpoints", () => {
    let empty: Service;
    beforeAll(async () => {
      empty = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [] });
    });

    // node-b answers for its own NodePort, and to it these clients are outside.
    const local = servicePaths.filter(({ name, origin }) => origin !== "outside" && !name.includes("node-b"));
    for (const path of local) {
      for (const family of families) {
        it.each(["TCP", "UDP"] as const)(
          `refuses ${path.name} at once, ${family.name}, %s`,
          async (protocol) => {
            const answer = await path.from(lab).dial(...path.to(lab, empty, family), { protocol });
            expect(answer).toEqual({ error: "ECONNREFUSED" });
          },
        );
      }
    }
  });
});
