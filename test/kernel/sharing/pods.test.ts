/** Hairpins, NetworkPolicy, other tc programs and mesh sidecars. */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { type Family, families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { cnis } from "../../lab/network/network.ts";
import type { Pod } from "../../lab/network/node.ts";
import { type Service, TARGET_PORT } from "../../lab/objects/service.ts";
import { servicePaths } from "../../lab/table.ts";
import { addRules, ip, SILENCE, tcObject, transports } from "./support.ts";

describe.each(cnis.flatMap((cni) => ["all", "host"].map((mode) => ({ cni, mode }))))(
  "$cni, --socket-lb=$mode",
  ({ cni, mode }) => {
    const lab = useLab({ cni, agents: { flags: mode === "all" ? [] : ["--socket-lb=host"] } });
    let local: Service;
    let remote: Service;
    beforeAll(async () => {
      const make = (pod: Pod) => lab.service({ type: "LoadBalancer", externalIPs: true, backends: [pod] });
      [local, remote] = await Promise.all([make(lab.podOnA), make(lab.podOnB)]);
    });

    /** Gives what each family and protocol got: a backend's name or an error. */
    async function outcomes(client: Host, to: (family: Family) => [string, number], timeout?: number) {
      const dial = ({ family, protocol }: (typeof transports)[number]) =>
        client.dial(...to(family), { protocol, ...(timeout && { timeout }) });
      return [...new Set((await Promise.all(transports.map(dial))).map((r) => r.backend ?? r.error))];
    }
    const clusterIP = (web: Service) => (f: Family) => [web.clusterIP(f), web.port] as [string, number];

    /** Filters what a pod sends and what it gets, where NetworkPolicy does. */
    const filter = (pod: Pod, from: string, to: string) => {
      const jumps = families.map(
        (f) => `meta l4proto { tcp, udp } ${ip(f)} saddr ${pod.address(f)} jump from_pod;
                meta l4proto { tcp, udp } ${ip(f)} daddr ${pod.address(f)} jump to_pod;`,
      );
      return addRules(
        lab.nodeA,
        `inet policy${pod.slot}`,
        `chain from_pod { ${from}; }
         chain to_pod { ${to}; }
         chain forward { type filter hook forward priority 10; ${jumps.join(" ")} }`,
      );
    };

    async function bypassNetfilter() {
      const set = async (on: boolean) => {
        await lab.nodeA.ip(`link set ${lab.podOnA.veth} type bridge_slave hairpin ${on ? "on" : "off"}`);
        await lab.nodeA.sysctl({
          "bridge/bridge-nf-call-iptables": Number(on),
          "bridge/bridge-nf-call-ip6tables": Number(on),
        });
      };
      await set(false);
      onTestFinished(() => set(true));
    }

    if (cni === "bridge") {
      it("serves a backend on the client's own bridge with no br_netfilter", async () => {
        await bypassNetfilter();
        expect(await outcomes(lab.client, clusterIP(local))).toEqual(["pod-a"]);
      });
    }

    it.each(cni === "bridge" ? ["hairpin mode", "no br_netfilter"] : ["routes"])(
      "lets a backend reach itself, with %s",
      async (wiring) => {
        if (wiring === "no br_netfilter") await bypassNetfilter();
        for (const path of servicePaths.filter(({ origin }) => origin === "pod")) {
          for (const { name, family, protocol } of transports) {
            const [peer, peerPort] = path.to(lab, local, family);
            const answer = await lab.podOnA.dial(peer, peerPort, { protocol });
            expect(answer, `${path.name}, ${name}`).toMatchObject({ backend: "pod-a", peer, peerPort });
          }
        }
      },
    );

    it("shows a client's filter the backend's address, both ways", async () => {
      const only = (side: string) =>
        [lab.podOnA, lab.podOnB]
          .flatMap((pod) =>
            families.map(
              (f) => `${ip(f)} ${side}addr ${pod.address(f)} th ${side}port ${TARGET_PORT} accept;`,
            ),
          )
          .join(" ");
      await filter(lab.client, `${only("d")} drop`, `${only("s")} drop`);
      expect(await outcomes(lab.client, clusterIP(local))).toEqual(["pod-a"]);
      expect(await outcomes(lab.client, clusterIP(remote))).toEqual(["pod-b"]);
    });

    it.each([
      ["requests", `th dport ${TARGET_PORT} drop`, "accept"],
      ["replies", "accept", `th sport ${TARGET_PORT} drop`],
    ])("lets a client's filter block its %s", async (_, from, to) => {
      await filter(lab.client, from, to);
      const paths = servicePaths.filter(({ origin, name }) => origin === "pod" && !name.includes("node-b"));
      const all = [local, remote].flatMap((web) =>
        paths.map((path) => outcomes(lab.client, (f) => path.to(lab, web, f), SILENCE)),
      );
      expect(new Set((await Promise.all(all)).flat())).toEqual(new Set(["timeout"]));
    });

    it("lets a backend's filter block pods and outside clients", async () => {
      await filter(lab.podOnA, "accept", `th dport ${TARGET_PORT} drop`);
      const all = [lab.client, lab.podOnB, lab.outside].flatMap((client) =>
        lab.nodes.map((node) => outcomes(client, (f) => [node.address(f), local.nodePort], SILENCE)),
      );
      expect(new Set((await Promise.all(all)).flat())).toEqual(new Set(["timeout"]));
    });

    it.each(["ingress", "egress"])("lets another tc program on %s run", async (hook) => {
      const object = await tcObject(lab, new URL("drop-transport.bpf.c", import.meta.url));
      const nodePort = (f: Family): [string, number] => [lab.nodeA.address(f), local.nodePort];
      for (const [device, client] of [
        [lab.client.veth, lab.client],
        ["eth0", lab.outside],
      ] as const) {
        await lab.nodeA.sh(`tc qdisc replace dev ${device} clsact
          tc filter add dev ${device} ${hook} pref 10 bpf direct-action object-file ${object} section tc`);
        const blocked = await outcomes(client, nodePort, SILENCE);
        await lab.nodeA.sh(`tc filter delete dev ${device} ${hook} pref 10`);
        expect(blocked).toEqual(["timeout"]);
        expect(await outcomes(client, nodePort)).toEqual(["pod-a"]);
      }
    });

    it.each(families)("shows a sidecar's redirect the ClusterIP, $name", async (family) => {
      const sidecar = await lab.client.serve(15001, { name: "sidecar", protocol: "TCP" });
      onTestFinished(() => sidecar.close());
      await addRules(
        lab.client,
        "inet mesh",
        `chain out { type nat hook output priority -100;
           ${ip(family)} daddr ${remote.clusterIP(family)} tcp dport ${remote.port} redirect to :15001; }`,
      );
      const answer = await lab.client.dial(remote.clusterIP(family), remote.port);
      expect(answer).toMatchObject({ backend: "sidecar" });
    });

    it("gives a veth that is not hooked yet no way round its filter", async () => {
      const balanced = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
      await lab.agent(lab.nodeA).stop();
      const pod = await lab.nodeA.addPod();
      const block = `th dport ${TARGET_PORT} drop`;
      await filter(pod, block, "accept");
      const targets = [
        ...[local, remote].flatMap((web) => [
          clusterIP(web),
          (f: Family): [string, number] => [lab.nodeA.address(f), web.nodePort],
        ]),
        (f: Family): [string, number] => [balanced.loadBalancerIP(f), balanced.port],
      ];
      for (const to of targets) expect(await outcomes(pod, to, SILENCE)).toEqual(["timeout"]);
      await lab.nodeA.nft(`flush table inet policy${pod.slot}`);
      expect(await outcomes(pod, clusterIP(remote))).toEqual(["pod-b"]);
    });
  },
);
