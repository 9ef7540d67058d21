import { describe, expect, it } from "vitest";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf, watchDrops } from "../../lab/maps.ts";
import { cnis } from "../../lab/network/network.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import { addRules, hold, ip, SILENCE, transports } from "../sharing/support.ts";
import { forgetFlows, hiddenClients, kept, newPort, withKey } from "./support.ts";

describe.each(cnis)("a kept client, %s", (cni) => {
  const lab = useLab({ cni, agents: withKey() });

  it("is seen by each backend, through each external frontend", async () => {
    const drops = lab.nodes.map(watchDrops);
    expect(await hiddenClients(lab)).toEqual([]);
    expect(drops.map((since) => since())).toEqual([{}, {}]);
  });

  it("is not asked for by other Services, nor kept for the node or a ClusterIP", async () => {
    const [plain, web] = [await kept(lab, lab.podOnB, { annotations: {} }), await kept(lab, lab.podOnB)];
    const answers = [
      await lab.outside.dial(lab.nodeA.addresses.IPv4, plain.nodePort),
      await lab.nodeA.dial(web.loadBalancerIP(ipv4), web.port, { protocol: "UDP" }),
    ];
    const { addresses } = tablesOf(lab.nodeA);
    expect(answers.map(({ client = "" }) => addresses.get(client) !== undefined)).toEqual([true, true]);
  });

  describe.each(transports)("$name", ({ family, protocol }) => {
    const client = () => lab.outside.address(family);

    it("has one note, and then not a byte more than its client sends", async () => {
      const web = await kept(lab, lab.podOnB);
      const device = cni === "bridge" ? "flannel.1" : "eth0";
      const capture = await lab.nodeB.capture(
        `dst port ${TARGET_PORT} and dst ${lab.podOnB.address(family)}`,
        device,
      );
      const socket = await hold(lab.outside, web.loadBalancerIP(family), web.port, { protocol });
      for (let i = 0; i < 5; i++) expect(await socket.ask({ size: 100 })).toMatchObject({ client: client() });
      const lines = await capture.stop();
      const isNote = (line: string) => /Flags \[none\]|truncated-udplength 4/.test(line);
      expect(lines.map(isNote).lastIndexOf(true)).toBe(0);
      const lengths = lines.slice(1).map((line) => Number(/length (\d+)/.exec(line)?.[1]));
      expect(lengths.filter(Boolean)).toEqual(Array(5).fill(100));
    });

    it("gets another port through a second frontend, and each answer comes from the one dialled", async () => {
      const web = await kept(lab, lab.podOnB);
      const options = { protocol, bindPort: newPort(), sharePort: true };
      const dialled = [
        [web.loadBalancerIP(family), web.port],
        [lab.nodeA.address(family), web.nodePort],
        [lab.nodeB.address(family), web.nodePort],
      ] as const;
      const sockets = [];
      const ports: unknown[] = [];
      for (const [address, port] of dialled) {
        sockets.push(await hold(lab.outside, address, port, options));
        ports.push((await sockets.at(-1)?.ask())?.clientPort);
      }
      expect([ports[0], new Set(ports).size]).toEqual([options.bindPort, 3]);
      for (const [i, [peer]] of dialled.entries())
        expect(await sockets[i]?.ask()).toMatchObject({ client: client(), clientPort: ports[i], peer });
    });

    it("is what a policy on the backend's node judges, however often it tries", async () => {
      const web = await kept(lab, lab.podOnB);
      const dial = (options = {}) =>
        lab.outside.dial(web.loadBalancerIP(family), web.port, { protocol, ...options });
      const policy = (match: string) =>
        `chain forward { type filter hook forward priority -10; th dport ${TARGET_PORT} ${ip(family)} saddr ${match} drop; }`;
      await addRules(lab.nodeB, "inet only-client", policy(`!= ${client()}`));
      expect(await dial()).toMatchObject({ client: client() });

      await lab.nodeB.nft(`flush table inet only-client; table inet only-client {\n${policy(client())}\n}`);
      const options = { bindPort: newPort(), timeout: SILENCE };
      // The flow there is gone before the second try, so only a second note keeps that from the pod.
      for (let i = 0; i < 2; i++) {
        expect(await dial(options)).toEqual({ error: "timeout" });
        await forgetFlows(lab.nodeB);
      }
    });
  });

  it.each(families)("shows in flows on both nodes, and in explain, $name", async (family) => {
    const web = await kept(lab, lab.podOnB);
    const socket = await hold(lab.outside, lab.nodeA.address(family), web.nodePort, {});
    await socket.ask();
    const client = addressPort(socket.local.address, socket.local.port);
    const frontend = addressPort(lab.nodeA.address(family), web.nodePort);
    // An earlier test may have had the client's port.
    const flowOn = async (node: typeof lab.nodeA) =>
      (await cliJson(node, "flows", "--client", client)).find(
        (flow: { frontend: string }) => flow.frontend === frontend,
      );
    const [entry, restored] = [await flowOn(lab.nodeA), await flowOn(lab.nodeB)];
    const backend = addressPort(lab.podOnB.address(family), TARGET_PORT);
    const both = {
      service: `default/${web.name}`,
      client,
      frontend,
      source: client,
      backend,
      state: "established",
    };
    expect([entry, restored]).toMatchObject([
      { ...both, via: expect.stringMatching(/:\d+$/) },
      { ...both, via: entry.via },
    ]);
    expect(await cli(lab.nodeA, "explain", frontend).output()).toContain(
      "sees the client's address, if its node",
    );
  });
});
