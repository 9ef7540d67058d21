/** A node that has lost its agent. The lease is ended by hand here, and test/slow/migrate.test.ts waits for it. */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { cli } from "../../lab/cli.ts";
import { ipv4, protocols } from "../../lab/family.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { KubeProxy } from "../../lab/kube-proxy.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { HostPort } from "../../lab/objects/host-port.ts";
import type { Service } from "../../lab/objects/service.ts";
import { runPortmap } from "./portmap.ts";
import { holdConnections } from "./support.ts";

const store = useApiServer();

for (const mode of ["nftables", "iptables"] as const) {
  describe(`an orphan beside kube-proxy's ${mode} mode`, {
    tags: [mode === "nftables" ? "ci" : "long"],
  }, () => {
    const lab = useLab({ store, agents: false });
    let web: Service;
    let gone: Service;
    let guarded: Service;
    let ranged: Service;
    let hostPort: HostPort;
    let proxy: KubeProxy;
    let held: Awaited<ReturnType<typeof holdConnections>>;

    /** Ends the lease, and sends the packet on which tc then looks for kube-proxy. */
    async function lapse(change: { proxySince?: bigint } = {}): Promise<void> {
      const { lease } = tablesOf(lab.nodeA);
      const stored = lease.get(0);
      if (!stored) throw new Error("There is no lease.");
      lease.set(0, { ...stored, nextLook: 0n, ...change });
      await lab.outside.dial(lab.nodeA.address(ipv4), 9);
    }

    /** Who answers new connections on each path: the backends and errors, each once. */
    async function answers(service: Service): Promise<string[]> {
      const dials = lab.families.flatMap((family) =>
        protocols.flatMap((protocol) => {
          const options = { protocol, timeout: 500 };
          return [
            lab.client.dial(service.clusterIP(family), service.port, options),
            lab.nodeA.dial(service.clusterIP(family), service.port, options),
            lab.outside.dial(lab.nodeA.address(family), service.nodePort, options),
          ];
        }),
      );
      return [...new Set((await Promise.all(dials)).map(({ backend }) => backend ?? "nobody"))];
    }

    async function expectOursToHold(): Promise<void> {
      for (const protocol of protocols) {
        const dial = (port: number) =>
          lab.outside.dial(lab.nodeA.address(ipv4), port, { protocol, timeout: 300 });
        expect(await dial(guarded.nodePort)).toEqual({ error: "timeout" });
        expect(await dial(hostPort.port)).toMatchObject({ backend: "pod-a" });
        expect(await lab.client.dial(ranged.clusterIP(ipv4), 8080, { protocol })).toMatchObject({
          backend: "pod-b",
        });
      }
      expect(await held.broken()).toEqual([]);
    }

    it("goes on serving beside portmap, Docker's rules and a dead kube-proxy's", async () => {
      const nodePort = (annotations = {}) =>
        lab.service({ type: "NodePort", backends: [lab.podOnB], annotations });
      [web, gone] = [await nodePort(), await nodePort()];
      guarded = await nodePort({ "fairlead/source-ranges": "10.1.0.0/16" });
      ranged = await nodePort({ "fairlead/port-ranges": "8000-8100/TCP,8000-8100/UDP" });
      hostPort = await lab.hostPort({ pod: lab.podOnA });
      await (await KubeProxy.start(lab.nodeA, store, { mode })).stop();
      await runPortmap(lab.client, web.nodePort);
      await lab.nodeA.sh(`iptables -t nat -N DOCKER; iptables -t nat -A DOCKER -p udp --dport ${web.nodePort} -j DNAT --to 172.17.0.2
        iptables -t nat -A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER`);
      await lab.startAgent(lab.nodeA);
      await web.setBackends([lab.podOnA]);
      held = await holdConnections(lab, web);

      // An agent that hangs still listens where kube-proxy would.
      lab.agent(lab.nodeA).process.child.kill("SIGSTOP");
      await lapse({ proxySince: 1n });
      expect(await answers(web)).toEqual(["pod-a"]);
      await lab.agent(lab.nodeA).stop("SIGKILL");
      await lapse({ proxySince: 1n });
      expect(await answers(web)).toEqual(["pod-a"]);
      await expectOursToHold();
      await lab.nodeA.sh("iptables -t nat -F DOCKER; iptables -t nat -F CNI-HOSTPORT-DNAT");
    });

    it("is left the health port by an agent that cannot sync", async () => {
      const flags = [
        "--master=http://127.0.0.1:1",
        "--probe-bind-address=127.0.0.1",
        "--iptables-sync-period=2s",
      ];
      const blind = lab.spawnAgent(lab.nodeA, { flags });
      await blind.logged(/"started"/);
      await expect.poll(async () => (await blind.health()).status, { timeout: 5000 }).toBe(0);
      expect((await lab.nodeA.fetch("http://127.0.0.1:10276/fairlead/livez")).status).toBe(200);
      await blind.stop();
    });

    it("serves what a kube-proxy that has just started does not", async () => {
      await web.setBackends([lab.podOnB]);
      await gone.delete();
      proxy = await KubeProxy.start(lab.nodeA, store, { mode });
      await proxy.sync();
      await lapse();
      expect(await answers(web)).toEqual(["pod-b"]);
      expect(await answers(gone)).toEqual(["pod-b"]);
      await expectOursToHold();
    });

    it("then leaves all Services to it, and keeps what kube-proxy does not know", async () => {
      await lapse({ proxySince: 1n });
      const fresh = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
      await proxy.sync();
      expect(await answers(web)).toEqual(["pod-b"]);
      expect(await answers(fresh)).toEqual(["pod-a"]);
      expect(await answers(gone)).toEqual(["nobody"]);
      await expectOursToHold();
      expect(JSON.parse(await cli(lab.nodeA, "status", "-o", "json").output())).toMatchObject({
        yields: true,
      });
    });

    it("lets kube-proxy move an open UDP flow, and portmap serve a new pod", async () => {
      const streams = await holdConnections(lab, ranged, "UDP");
      await ranged.setBackends([lab.podOnA]);
      await proxy.sync();
      await expect.poll(() => streams.backends(), { timeout: 10_000 }).toEqual(["pod-a"]);
      await ranged.setBackends([lab.podOnB]);

      await lab.client.backendServer(8080);
      await runPortmap(lab.client, hostPort.port);
      expect(await lab.outside.dial(lab.nodeA.address(ipv4), hostPort.port)).toMatchObject({
        backend: "client",
      });
    });

    it("leaves a stopped kube-proxy its newer rules, until the agent is back", async () => {
      const streams = await holdConnections(lab, web, "UDP");
      await proxy.stop();
      await sleep(300);
      await lapse();
      expect(await answers(web)).toEqual(["pod-b"]);

      // This agent writes the table anew for its other rules, and never learns what has changed.
      const blind = lab.spawnAgent(lab.nodeA, {
        flags: ["--master=http://127.0.0.1:1", "--iptables-localhost-nodeports=false"],
      });
      await blind.logged(/"started"/);
      await sleep(500);
      expect(await answers(web)).toEqual(["pod-b"]);
      await blind.stop();

      await web.setBackends([lab.podOnA]);
      await (await lab.startAgent(lab.nodeA)).logged(/had yielded/);
      expect(await answers(web)).toEqual(["pod-a"]);
      expect(await streams.backends()).toEqual(["pod-a"]);
      await expectOursToHold();
    });
  });
}
