/** What a program sees of the proxy, and what the proxy leaves alone. */
import { beforeAll, describe, expect, it } from "vitest";
import { families, ipv4, protocols } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { cnis } from "../lab/network/network.ts";
import type { HostPort } from "../lab/objects/host-port.ts";
import { type Service, TARGET_PORT } from "../lab/objects/service.ts";
import { hostPortPaths, type Path, servicePaths } from "../lab/table.ts";

const resolvedHere = <Target>(paths: readonly Path<Target>[]) =>
  paths.filter(({ name, origin }) => origin !== "outside" && !name.includes("node-b"));

const store = useApiServer();

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni, store });
  let web: Service;
  let hostPort: HostPort;
  beforeAll(async () => {
    [web, hostPort] = await Promise.all([
      lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] }),
      lab.hostPort({ pod: lab.podOnA }),
    ]);
  });

  const cases = [
    ...resolvedHere(servicePaths).map((path) => ({
      ...path,
      dialled: (family = ipv4) => path.to(lab, web, family),
      backend: () => lab.podOnB,
    })),
    ...resolvedHere(hostPortPaths).map((path) => ({
      ...path,
      dialled: (family = ipv4) => path.to(lab, hostPort, family),
      backend: () => lab.podOnA,
    })),
  ];

  describe.each(cases)("$name", ({ from, dialled, backend }) => {
    it.each(families)(
      "resolves TCP in connect(), so that no packet names the frontend, $name",
      async (family) => {
        const [address, port] = dialled(family);
        const capture = await from(lab).capture(`tcp port ${port} or tcp port ${TARGET_PORT}`);
        const socket = await from(lab).open(address, port);
        await socket.ask();
        await socket.reset();
        const packets = (await capture.stop()).filter((line) => line.includes(`.${socket.local.port}`));
        expect(packets).not.toEqual([]);
        for (const packet of packets) expect(packet).toContain(`${backend().address(family)}.${TARGET_PORT}`);
      },
    );

    it.each(protocols)("serves an IPv6 socket that dials an IPv4-mapped address, %s", async (protocol) => {
      const [address, peerPort] = dialled(ipv4);
      const peer = `::ffff:${address}`;
      const answer = await from(lab).dial(peer, peerPort, { protocol });
      expect(answer).toMatchObject({ backend: backend().name, peer, peerPort });
    });
  });

  describe.each(families)("$name", (family) => {
    describe.each(protocols)("%s", (protocol) => {
      it("never captures a pod's own localhost", async () => {
        for (const port of [web.nodePort, hostPort.port]) {
          const dial = () => lab.client.dial(family.loopback, port, { protocol });
          expect(await dial()).toEqual({ error: "ECONNREFUSED" });
          const own = await lab.client.serve(port);
          const answer = await dial();
          await own.close();
          expect(answer).toMatchObject({ backend: "client" });
        }
      });

      it("shows the backend a pod's own address", async () => {
        const answer = await lab.client.dial(web.clusterIP(family), web.port, { protocol });
        expect(answer).toMatchObject({ client: lab.client.address(family) });
      });

      it("shows a backend on this node an outside client's own address", async () => {
        const answer = await lab.outside.dial(lab.nodeA.address(family), hostPort.port, { protocol });
        expect(answer).toMatchObject({ client: lab.outside.address(family) });
      });
    });

    it("carries a megabyte each way through every frontend, with offloads on", async () => {
      for (const path of servicePaths) {
        const answer = await path
          .from(lab)
          .dial(...path.to(lab, web, family), { size: 1 << 20, timeout: 5000 });
        expect(answer, path.name).toMatchObject({ backend: "pod-b" });
      }
    });
  });

  it("leaves route_localnet at 0 and rp_filter at 1", async () => {
    for (const node of lab.nodes) {
      expect(await node.sh("cat /proc/sys/net/ipv4/conf/*/route_localnet | sort -u")).toBe("0\n");
      expect(await node.sh("cat /proc/sys/net/ipv4/conf/all/rp_filter")).toBe("1\n");
    }
  });
});
