/** What the commands and metrics read from conntrack. */
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, it } from "vitest";
import { fairlead } from "../../lab/agent.ts";
import { cli, cliJson } from "../../lab/cli.ts";
import { ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { load } from "../../lab/load/load.ts";
import type { Service } from "../../lab/objects/service.ts";

const lab = useLab();
const command = () => `${fairlead.join(" ")} --bpf-root ${lab.nodeA.bpffs}`;

it("fairlead_flows counts conntrack's entries", async () => {
  const busy = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
  const flows = async () => (await lab.agent(lab.nodeA).metrics()).get("fairlead_flows") ?? 0;
  const before = await flows();
  await load(lab.outside, "flood-udp", lab.nodeA.address(ipv4), busy.nodePort, 500);
  expect((await flows()) - before).toBeGreaterThanOrEqual(500);
});

describe("with the agent stopped", () => {
  let web: Service;
  let clientPort = 0;
  beforeAll(async () => {
    const down = { host: lab.podOnA, conditions: { ready: false, serving: false } };
    web = await lab.service({
      name: "web",
      type: "NodePort",
      internalTrafficPolicy: "Local",
      backends: [lab.podOnB, down],
    });
    await lab.agent(lab.nodeA).stop();
    const socket = await lab.outside.open(lab.nodeA.address(ipv4), web.nodePort);
    clientPort = socket.local.port;
    await socket.ask();
    await lab.outside.dial(lab.nodeA.address(ipv6), web.nodePort, { protocol: "UDP" });
    await lab.nodeA.dial("127.0.0.1", web.nodePort);
    await lab.client.dial(web.clusterIP(ipv4), 80);
  });

  it("services shows frontends, policies, backends and counts", async () => {
    expect((await cliJson(lab.nodeA, "services", "default/web"))[0]).toMatchObject({
      protocol: "tcp",
      family: "IPv4",
      connections: 2,
      frontends: [
        { kind: "ClusterIP", address: `${web.clusterIP(ipv4)}:80/tcp`, policy: "Local" },
        { kind: "NodePort", address: `0.0.0.0:${web.nodePort}/tcp`, policy: "Cluster" },
      ],
      backends: [
        { address: "10.244.1.2:8080", node: "node-a", state: "down", sets: [], flows: 0 },
        { address: "10.244.2.2:8080", node: "node-b", state: "ready", sets: ["cluster"], flows: 1 },
      ],
    });
    expect(await cli(lab.nodeA, "services").output()).toMatch(
      /^default\/web +ClusterIP +10\.96\.\S+ +Local +1\/2 +2$/m,
    );
  });

  it("flows shows state, age and translation, by each filter", async () => {
    const flows = (...filter: string[]) => cliJson(lab.nodeA, "flows", "--service", "web", ...filter);
    expect(await flows()).toHaveLength(2);
    expect(await flows("--client", "198.51.100.0/24")).toEqual([
      expect.objectContaining({
        client: `198.51.100.2:${clientPort}`,
        frontend: `192.168.10.11:${web.nodePort}`,
        source: expect.stringMatching(/^10\.244\.1\.0:/),
        backend: "10.244.2.2:8080",
        state: "established",
        origin: "outside",
        ageSeconds: expect.any(Number),
        idleSeconds: expect.toSatisfy((seconds) => seconds < 60),
      }),
    ]);
    expect(await flows("--backend", "[fd00:10:244:2::2]:8080")).toMatchObject([{ state: "answered" }]);
    expect(await flows("--backend", "10.244.2.2:1")).toEqual([]);
    // Conntrack keeps no start time by default.
    expect(await cli(lab.nodeA, "flows", "--service", "web").output()).toMatch(/established +- +\d+s/);
    expect((await cli(lab.nodeA, "flows", "--service", "wbe").ended).stderr).toContain(
      '"default/wbe" is not in the maps',
    );
  });

  it("flows streams a large table within a small heap, and ends quietly when its reader does", {
    tags: ["long"],
  }, async () => {
    await lab.nodeA.run(
      process.execPath,
      "-e",
      `
      const conntrack = require("${fileURLToPath(new URL("../../../build/Release/fairlead.node", import.meta.url))}").openConntrack();
      for (let i = 0; i < 100_000; i++) {
        const [protocol, src, sport] = ["udp", "100.64." + (i >> 15) + ".1", 1 + (i & 0x7fff)];
        const original = { protocol, src, sport, dst: "${web.clusterIP(ipv4)}", dport: 80 };
        const reply = { protocol, src: "10.244.2.2", sport: 8080, dst: src, dport: sport };
        conntrack.create({ original, reply, seconds: 60, status: 0, mark: 0 });
      }`,
    );
    const count = `NODE_OPTIONS=--max-old-space-size=16 ${command()} flows --client 100.64.0.0/16 -o json | (sleep 0.5; grep -c client)`;
    expect(await lab.nodeA.sh(count)).toBe("100000\n");
    const { code, stdout, stderr } = await lab.nodeA.spawn([
      "bash",
      "-o",
      "pipefail",
      "-c",
      `${command()} flows | head -1`,
    ]).ended;
    expect({ code, stdout, stderr }).toEqual({
      code: 0,
      stdout: expect.stringMatching(/^SERVICE +PROTO/),
      stderr: "",
    });
  });
});
