/** Runs in the guest that guest.test.ts boots. One lab serves all of these, since emulation makes each costly. */
import { readFileSync } from "node:fs";
import { cpus, release } from "node:os";
import { describe, expect, it } from "vitest";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { loadNative } from "../../../src/native.ts";
import { hiddenClients, withKey } from "../../kernel/keep/support.ts";
import { expectToSurviveKills } from "../../kernel/kills.ts";
import { fairlead } from "../../lab/agent.ts";
import { families, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { hooksOf } from "../../lab/hooks.ts";
import type { Host } from "../../lab/host.ts";
import { hostPortPaths, type Path, places, remoteHostPortPaths, servicePaths } from "../../lab/table.ts";
import { PROBE_PATH, SPARE_BYTES } from "./stack.ts";

const VERIFIER_LIMIT = 1_000_000;
const SOCKETS = [{ protocol: "TCP" }, { protocol: "UDP" }, { protocol: "UDP", connected: false }] as const;

const KERNEL = process.env.LAB_KERNEL;
const hasTcx = KERNEL !== "6.1";

describe("the paths", () => {
  const lab = useLab();
  const loadBalancer = (...backends: Host[]) =>
    lab.service({ type: "LoadBalancer", externalIPs: true, backends });

  async function serves<Target>(paths: readonly Path<Target>[], target: Target, backend: Host) {
    for (const path of paths) {
      for (const family of families) {
        const [peer, peerPort] = path.to(lab, target, family);
        for (const socket of SOCKETS) {
          expect
            .soft(
              await path.from(lab).dial(peer, peerPort, socket),
              `${path.name}, ${JSON.stringify(socket)}`,
            )
            .toMatchObject({ backend: backend.name, peer, peerPort });
        }
      }
    }
  }

  it("is the kernel, with pure cgroup v2", () => {
    expect(release().split(".").slice(0, 2).join(".")).toBe(KERNEL);
    expect(cpus()).toHaveLength(4);
    expect(readFileSync("/proc/self/cgroup", "utf8")).toMatch(/^0::.*\n$/);
  });

  it("verifies every program in under half of the limit", () => {
    const pins = new Pins(lab.nodeA.bpffs);
    const counts = pins.list("programs").map((name) => {
      const program = loadNative().openProgram(pins.path("programs", name));
      const { verifiedInstructions } = program.info();
      program.close();
      return { name, verifiedInstructions };
    });
    console.log(
      counts.map((count) => `${count.name}: ${count.verifiedInstructions} instructions`).join("\n"),
    );
    const source = readFileSync(new URL("../../../bpf/fairlead.bpf.c", import.meta.url), "utf8");
    // Only an upgrade loads fl_second.
    expect(counts).toHaveLength((source.match(/^SEC\(/gm)?.length ?? 0) - 1);
    for (const { name, verifiedInstructions } of counts) {
      expect(verifiedInstructions, name).toBeGreaterThan(0);
      expect(verifiedInstructions, name).toBeLessThan(VERIFIER_LIMIT / 2);
    }
  });

  it(`has ${SPARE_BYTES} bytes of stack to spare in every program`, () => {
    const object = loadNative().openObject(PROBE_PATH);
    expect(() => object.load()).not.toThrow();
    object.close();
  });

  it.runIf(!hasTcx)("hooks the devices by clsact filters", async () => {
    const hooks = (await hooksOf(lab.nodeA)).map(({ hook }) => hook);
    const devices = ["eth0", "flannel.1", lab.podOnA.veth, lab.client.veth];
    expect(hooks.filter((hook) => hook.includes("gress")).sort()).toEqual(
      devices.map((device) => `${device} clsact/ingress`).sort(),
    );
  });

  it.each(places)("serves every path to $name", async ({ backend }) => {
    await serves(servicePaths, await loadBalancer(backend(lab)), backend(lab));
  });

  it("serves every path to a hostPort", async () => {
    await serves(hostPortPaths, await lab.hostPort({ pod: lab.podOnA }), lab.podOnA);
    await serves(remoteHostPortPaths, await lab.hostPort({ pod: lab.podOnB }), lab.podOnB);
  });

  it("carries 65,000 bytes in a datagram to a NodePort on localhost", async () => {
    for (const backend of [lab.podOnA, lab.podOnB]) {
      const { nodePort } = await loadBalancer(backend);
      for (const { loopback } of families) {
        const socket = await lab.nodeA.open(loopback, nodePort, { protocol: "UDP" });
        // The fragments would overflow the queue of a neighbour that is not known yet.
        await socket.ask();
        expect.soft(await socket.ask({ size: 65_000 }), loopback).toMatchObject({ backend: backend.name });
        await socket.close();
      }
    }
  });

  it("refuses clients of a Service with no endpoints", async () => {
    const empty = await loadBalancer();
    for (const path of servicePaths.filter(({ name }) =>
      /^(ClusterIP|NodePort (from|of node-a))/.test(name),
    )) {
      for (const family of families) {
        for (const protocol of protocols) {
          const answer = await path.from(lab).dial(...path.to(lab, empty, family), { protocol });
          expect.soft(answer, `${path.name}, ${family.name} ${protocol}`).toEqual({ error: "ECONNREFUSED" });
        }
      }
    }
  });

  // Each kill costs one emulated start of the agent.
  it("fails no connection and moves no flow, in 4 SIGKILLs", { tags: ["long"] }, async () => {
    await expectToSurviveKills(lab, { kills: 4, backends: 1000, pauseMs: 3000 });
  });

  it("keeps a client with an unprivileged agent, once --init-only has run", async () => {
    const [{ nodeA, nodeB, podOnB }, { flags }] = [lab, withKey()];
    const wrapper = ["setpriv", "--bounding-set=-all,+bpf,+net_admin,+perfmon"];
    await Promise.all(
      [nodeA, nodeB].map(async (node) => {
        await lab.agent(node).stop();
        await lab.spawnAgent(node, { flags: ["--init-only"] }).process.ended;
        await lab.startAgent(node, { flags, wrapper });
      }),
    );
    expect(await hiddenClients(lab, [podOnB])).toEqual([]);
  });

  it("lets go of a pod's veth that was deleted, and has logged no complaint", async () => {
    const qdiscs = () => new Pins(lab.nodeA.bpffs).list("qdiscs").length;
    const before = qdiscs();
    await lab.client.remove();
    await lab.sync();
    expect(qdiscs()).toBe(hasTcx ? 0 : before - 1);
    expect(lab.nodes.flatMap((node) => lab.agent(node).complaints)).toEqual([]);
  });

  it.runIf(!hasTcx)(
    "leaves no filter or qdisc of ours after cleanup, but the qdisc that another filter needs",
    async () => {
      const { nodeA } = lab;
      await lab.agent(nodeA).stop();
      await nodeA.sh("tc filter add dev eth0 ingress pref 7 matchall classid 1:1");
      await nodeA.run(...fairlead, "cleanup", "--bpf-root", nodeA.bpffs);

      expect(await hooksOf(nodeA)).toEqual([]);
      const qdiscs: { kind: string; dev: string }[] = JSON.parse(
        await nodeA.run("tc", "-j", "qdisc", "show"),
      );
      expect(qdiscs.filter(({ kind }) => kind === "clsact").map(({ dev }) => dev)).toEqual(["eth0"]);
      expect(await nodeA.sh("tc filter show dev eth0 ingress")).toContain("matchall");
    },
  );
});
