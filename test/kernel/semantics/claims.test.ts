import { describe, expect, it, onTestFinished } from "vitest";
import { cTool } from "../../lab/c-tool.ts";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Pod } from "../../lab/network/node.ts";
import { podObject } from "../../lab/objects/build.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import type { ApiObject } from "../../lab/objects/store.ts";
import { slowdown, until } from "../../lab/wait.ts";
import {
  answers,
  clusterIP,
  externalIP,
  localhost,
  onNode,
  outcome,
  type Target,
  transports,
} from "./support.ts";

const lab = useLab();

function bornIn(year: number, object: ApiObject, metadata = {}): ApiObject {
  return {
    ...object,
    metadata: { ...object.metadata, creationTimestamp: `${year}-01-01T00:00:00Z`, ...metadata },
  };
}

describe("two claims on one frontend", () => {
  const everywhere = async (target: Target) => [
    ...new Set(
      await Promise.all([lab.client, lab.nodeA, lab.nodeB].map((client) => answers(client, target))),
    ),
  ];

  it("go to the older Service on every node and after a restart, and then to the other", async () => {
    // The winner comes second, and is last by name.
    const young = await lab.service({ name: "a-young", externalIPs: true, backends: [lab.podOnA] });
    await lab.apply(...young.objects().map((object) => bornIn(2024, object)));
    const old = await lab.service({
      name: "z-old",
      externalIPs: families.map((f) => young.externalIP(f)),
      backends: [lab.podOnB],
    });
    await lab.apply(...old.objects().map((object) => bornIn(2020, object)));
    expect(await everywhere(externalIP(young))).toEqual(["pod-b"]);
    expect(await everywhere(clusterIP(young))).toEqual(["pod-a"]);

    await lab.agent(lab.nodeA).stop("SIGKILL");
    await lab.startAgent(lab.nodeA);
    await lab.sync();
    expect(await everywhere(externalIP(young))).toEqual(["pod-b"]);
    expect(await answers(lab.outside, externalIP(young))).toBe("pod-b");

    await old.delete();
    expect(await everywhere(externalIP(young))).toEqual(["pod-a"]);
  });

  it("go to a ClusterIP, however old the externalIP is", async () => {
    const web = await lab.service({ backends: [lab.podOnA] });
    await lab.apply(...web.objects().map((object) => bornIn(2024, object)));
    await lab.service({
      name: "a-thief",
      externalIPs: families.map((f) => web.clusterIP(f)),
      backends: [lab.podOnB],
    });
    expect(await everywhere(clusterIP(web))).toEqual(["pod-a"]);
  });
});

describe("a hostPort", () => {
  it("is on every address of the node, and keeps the client's address", async () => {
    const { port } = await lab.hostPort({ pod: lab.podOnA });
    for (const client of [lab.client, lab.podOnA, lab.nodeA, lab.outside])
      expect(await answers(client, onNode(lab.nodeA, port))).toBe("pod-a");
    expect(await answers(lab.nodeA, localhost(port))).toBe("pod-a");
    expect(await answers(lab.client, localhost(port))).toBe("refused");
    expect(await answers(lab.outside, onNode(lab.nodeB, port))).toBe("refused");
    for (const { family, protocol } of transports) {
      const answer = await lab.outside.dial(lab.nodeA.address(family), port, { protocol });
      expect(answer.client).toBe(lab.outside.address(family));
    }
  });

  it("is narrowed by a hostIP, a loopback one included", async () => {
    const { port: hostPort } = await lab.hostPort({ pod: lab.podOnA, hostIP: "127.0.0.1" });
    await lab.hostPort({ pod: lab.podOnA, hostIP: "::1", hostPort });
    expect(await answers(lab.outside, onNode(lab.nodeA, hostPort))).toBe("refused");
    await Promise.all(
      families.map((f) => lab.hostPort({ pod: lab.client, hostIP: lab.nodeA.address(f), hostPort })),
    );
    expect(await answers(lab.nodeA, localhost(hostPort))).toBe("pod-a");
    expect(await answers(lab.nodeA, () => ["127.0.0.2", hostPort])).toBe("refused");
    for (const client of [lab.nodeA, lab.outside])
      expect(await answers(client, onNode(lab.nodeA, hostPort))).toBe(lab.client.name);
  });

  it("follows the live pod when the old one's events come late", async () => {
    const hostPort = 9090;
    const ports = ["TCP", "UDP"].map((protocol) => ({ protocol, hostPort, containerPort: TARGET_PORT }));
    const object = (name: string, pod: Pod) => podObject(name, "node-a", Object.values(pod.addresses), ports);
    await Promise.all([lab.podOnA, lab.client].map((pod) => pod.backendServer(TARGET_PORT)));
    const old = bornIn(2020, object("old", lab.podOnA));
    const next = bornIn(2024, object("replacement", lab.client));
    const steps: [() => Promise<void>, string][] = [
      [() => lab.apply(old, { ...next, status: { phase: "Pending" } }), "pod-a"],
      [() => lab.apply(next), lab.client.name],
      [() => lab.apply(bornIn(2020, old, { deletionTimestamp: "2025-01-01T00:00:00Z" })), lab.client.name],
      [() => lab.delete(old), lab.client.name],
      [() => lab.apply({ ...next, status: { ...(next.status as object), phase: "Failed" } }), "refused"],
    ];
    for (const [step, name] of steps) {
      await step();
      for (const client of [lab.nodeA, lab.outside])
        expect(await answers(client, onNode(lab.nodeA, hostPort))).toBe(name);
    }
  });
});

describe("a host process", () => {
  /** The agent looks for listeners twice a second. */
  const SOON = { timeout: 1000 * slowdown };

  async function listen(target: Target) {
    const servers = await Promise.all(
      families.map((f) => lab.nodeA.serve(target(f)[1], { address: target(f)[0], name: "listener" })),
    );
    return () => Promise.all(servers.map((server) => server.close()));
  }

  it("keeps port 53 of a loopback address when bound to lo, as resolvers are", async () => {
    await lab.hostPort({ pod: lab.podOnA, hostPort: 53 });
    const program = await cTool(new URL("bound-listener.c", import.meta.url));
    for (const address of ["127.0.0.53", "127.0.0.1", "::1"]) {
      const at: Target = () => [address, 53];
      expect(await answers(lab.nodeA, at), address).toBe("pod-a");
      const resolver = lab.nodeA.spawn([program, address, "53"]);
      onTestFinished(async () => void (await resolver.stop()));
      await until(
        "the resolver",
        () => resolver.assertRunning("The resolver") ?? resolver.stdout.includes("ready"),
      );
      await expect.poll(() => answers(lab.nodeA, at), { message: address, ...SOON }).toBe("resolver");
    }
    for (const client of [lab.nodeA, lab.outside])
      expect(await answers(client, onNode(lab.nodeA, 53))).toBe("pod-a");
  });

  it("does not keep a loopback port by listening on the wildcard", async () => {
    const { nodePort } = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const close = await listen((f) => [f.unspecified, nodePort]);
    expect(await answers(lab.nodeA, localhost(nodePort))).toBe("pod-b");
    await close();
  });

  it("takes localhost and a ClusterIP as it comes and goes, also under open UDP sockets", async () => {
    const dns = await lab.service({ type: "NodePort", ports: [{ port: 5353 }], backends: [lab.podOnB] });
    // NodeLocal DNSCache puts the ClusterIP on a device of its own.
    await lab.nodeA.ip(
      "link add nodelocaldns up type bridge",
      ...families.map(
        (f) => `address add ${dns.clusterIP(f)}/${f.bits} dev nodelocaldns${f.bits === 128 ? " nodad" : ""}`,
      ),
    );
    await lab.sync();
    const rows = [
      { client: lab.client, target: clusterIP(dns) },
      { client: lab.nodeA, target: clusterIP(dns) },
      { client: lab.nodeA, target: localhost(dns.nodePort) },
    ];
    const sockets = await Promise.all(
      rows.flatMap(({ client, target }) =>
        families.map((f) => client.open(...target(f), { protocol: "UDP" })),
      ),
    );
    const allGet = async (name: string) => {
      for (const { client, target } of rows)
        await expect.poll(() => answers(client, target), { message: client.name, ...SOON }).toBe(name);
      const asked = await Promise.all(sockets.map((socket) => socket.ask()));
      expect(asked.map((result) => result.backend ?? result.error)).toEqual(sockets.map(() => name));
    };
    for (let round = 0; round < 2; round++) {
      await allGet("pod-b");
      const closers = await Promise.all([listen(clusterIP(dns)), listen(localhost(dns.nodePort))]);
      await allGet("listener");
      for (const family of families) expect(await outcome(lab.nodeB, clusterIP(dns)(family))).toBe("pod-b");
      await Promise.all(closers.map((close) => close()));
    }
  });
});
