/** @module-tag ci */
import fc from "fast-check";
import { describe, expect, it, onTestFinished } from "vitest";
import type { Client, Explanation } from "../../../src/commands/explain/explanation.ts";
import type { Flow } from "../../../src/commands/shared/flows.ts";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { loadNative } from "../../../src/native.ts";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, type Family, families, ipv4, type Protocol, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { Result } from "../../lab/probe/types.ts";
import { type Path, servicePaths } from "../../lab/table.ts";
import { explainOnNode } from "./explain-on-node.ts";

const CONDITIONS = {
  ready: { ready: true, serving: true, terminating: false },
  draining: { ready: false, serving: true, terminating: true },
  down: { ready: false, serving: false, terminating: false },
};
const condition = fc.option(fc.constantFrom(...(["ready", "ready", "draining", "down"] as const)), {
  freq: 3,
});
const policy = fc.constantFrom("Cluster", "Local");
const spec = fc.record({
  conditions: fc.tuple(condition, condition, condition),
  hinted: fc.boolean(),
  internalTrafficPolicy: policy,
  externalTrafficPolicy: policy,
  sessionAffinity: fc.constantFrom("None", "None", "ClientIP"),
  loadBalancerSourceRanges: fc.subarray([
    "198.51.100.0/24",
    "10.244.0.0/16",
    "192.168.10.0/24",
    "2001:db8:100::/64",
    "fd00::/8",
  ]),
});

describe.each([
  { seed: 1, flags: [] },
  { seed: 2, flags: ["--masquerade-all", "--iptables-localhost-nodeports=false"] },
])("with $flags", ({ seed, flags }) => {
  const lab = useLab({ cni: "routed", agents: { flags } });
  const hosts = () => [lab.podOnA, lab.podOnB, lab.client];

  function clientOf(path: Path<Service>, family: Family): Client {
    const origin = path.origin === "localhost" ? "node" : path.origin;
    return { origin, addr: origin === "node" ? undefined : path.from(lab).address(family) };
  }

  function verdictOf({ error }: Result, explanation: Explanation) {
    if (error === undefined) return "served";
    // With no frontend the node itself refuses.
    if (error === "ECONNREFUSED") return explanation.frontend ? "refused" : "not ours";
    return ["timeout", "EHOSTUNREACH", "EPERM"].includes(error) ? "dropped" : error;
  }

  function asExplained(result: Result, family: Family, client: string | undefined) {
    const answering = hosts().find(({ name }) => name === result.backend);
    return {
      backend: addressPort(answering?.address(family) ?? "", 8080),
      sees: result.client === client ? "client" : "node",
    };
  }

  async function compare(
    explained: ReadonlyMap<string, Explanation>,
    web: Service,
    path: Path<Service>,
    family: Family,
    protocol: Protocol,
  ) {
    const [host, [addr, port]] = [path.from(lab), path.to(lab, web, family)];
    const client = clientOf(path, family);
    const { origin } = client;
    const explanation = explained.get(`${path.name} ${family.name} ${protocol}`) as Explanation;
    const about = `${path.name}, ${family.name} ${protocol}: ${JSON.stringify(explanation)}`;

    const eligible = explanation.backends.filter((backend) => backend.eligible);
    const options = explanation.verdict === "dropped" ? { protocol, timeout: 200 } : { protocol };
    for (let i = 0; i < Math.max(1, 2 * eligible.length); i++) {
      const result = await host.dial(addr, port, options);
      expect(verdictOf(result, explanation), about).toBe(explanation.verdict);
      if (result.error) break;
      expect(eligible, about).toContainEqual(
        expect.objectContaining(asExplained(result, family, client.addr)),
      );
    }
    return { explanation, about, addr, port, protocol, origin };
  }

  async function check(web: Service, verdicts: Set<string>) {
    const cases = servicePaths
      .filter(({ name }) => !name.includes("node-b"))
      .flatMap((path) =>
        families.flatMap((family) => protocols.map((protocol) => ({ path, family, protocol }))),
      );
    const answers = await explainOnNode(
      lab.nodeA,
      cases.map(({ path, family, protocol }) => {
        const [addr, port] = path.to(lab, web, family);
        return [{ addr, port, protocol: protocol === "TCP" ? "tcp" : "udp" }, clientOf(path, family)];
      }),
    );
    const explained = new Map(
      cases.map(({ path, family, protocol }, i) => [
        `${path.name} ${family.name} ${protocol}`,
        answers[i] as Explanation,
      ]),
    );
    const done = await Promise.all(
      cases.map(({ path, family, protocol }) => compare(explained, web, path, family, protocol)),
    );
    for (const { explanation } of done) verdicts.add(explanation.verdict);
    const flows: Flow[] = await cliJson(lab.nodeA, "flows", "--service", web.name);
    for (const { explanation, about, addr, port, protocol, origin } of done.filter(
      (each) => each.explanation.verdict === "served",
    )) {
      const translated = flows.some(
        (flow) =>
          flow.frontend === addressPort(addr, port) &&
          flow.protocol === protocol.toLowerCase() &&
          flow.origin === origin,
      );
      expect(translated ? "packet" : "socket", about).toBe(explanation.path);
    }
  }

  it("gives the verdicts that real connections get, over random Services", async () => {
    const services = await Promise.all(
      fc.sample(spec, { seed, numRuns: 10, unbiased: true }).map(({ conditions, hinted, ...rest }) => {
        const backends = hosts().flatMap((host, i) => {
          const hints = hinted ? { forZones: [{ name: i === 1 ? "zone-a" : "zone-b" }] } : undefined;
          return conditions[i] ? [{ host, conditions: CONDITIONS[conditions[i]], hints }] : [];
        });
        return lab.service({ type: "LoadBalancer", externalIPs: true, backends, ...rest });
      }),
    );
    const verdicts = new Set<string>();
    services.push(await lab.service({ type: "LoadBalancer", externalIPs: true }));
    for (const web of services) await check(web, verdicts);
    expect([...verdicts]).toEqual(expect.arrayContaining(["served", "refused", "dropped"]));
  });
});

describe("with the nftables table gone", () => {
  const lab = useLab();

  it("names the table, unless the connection needs none", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    await lab.agent(lab.nodeA).stop();
    await lab.nodeA.nft("delete table inet fairlead");
    const explain = (...target: [string, number]) => cliJson(lab.nodeA, "explain", target.join(":"));
    expect(await lab.outside.dial(lab.nodeA.address(ipv4), web.nodePort)).toHaveProperty("error");
    expect(await explain(lab.nodeA.address(ipv4), web.nodePort)).toMatchObject([
      { verdict: "not ours", cause: expect.stringContaining("inet fairlead is missing") },
    ]);
    expect(await lab.client.dial(web.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-a" });
    expect(await explain(web.clusterIP(ipv4), 80)).toMatchObject([{ verdict: "served" }]);
  });
});

describe("the command", () => {
  const lab = useLab();
  const node = () => lab.nodeA.address(ipv4);

  it("says why a NodePort answers only on the pod's node, and what to do", async () => {
    const web = await lab.service({
      name: "web",
      type: "NodePort",
      externalTrafficPolicy: "Local",
      backends: [lab.podOnB],
    });
    const text = await cli(lab.nodeA, "explain", `${node()}:${web.nodePort}`).output();
    expect(text).toContain("from outside:  dropped");
    expect(text).toContain(
      "default/web has externalTrafficPolicy Local and no ready pod on this node. Its pods are on node-b.",
    );
    expect(text).toContain(
      "Send traffic there, run it as a DaemonSet, or use Cluster with the annotation fairlead/client-address=keep: every node then answers, and the pod still sees its client.",
    );
    expect(text).toMatch(/10\.244\.2\.2:8080 +node-b +no +0% +on another node/);

    expect(await cliJson(lab.nodeA, "explain", `localhost:${web.nodePort}/udp`)).toMatchObject([
      { verdict: "served", path: "packet" },
    ]);
    expect(await cliJson(lab.nodeA, "explain", `${web.clusterIP(ipv4)}:8080`)).toMatchObject([
      { cause: expect.stringContaining("has only these ports: 80/tcp (default/web), 80/udp") },
    ]);
    const byName: Explanation[] = await cliJson(lab.nodeA, "explain", "default/web");
    expect(byName.map(({ frontend, verdict }) => `${frontend?.kind} ${verdict}`)).toEqual(
      Array.from({ length: 4 }, () => ["ClusterIP served", "NodePort dropped"]).flat(),
    );
    expect(await cliJson(lab.nodeA, "explain", `${lab.nodeB.address(ipv4)}:${web.nodePort}`)).toMatchObject([
      { verdict: "not ours", remedy: expect.stringContaining("that node decides") },
    ]);
  });

  it("names the frontend that is shadowed, and a host process that keeps an address", async () => {
    await lab.hostPort({ pod: lab.podOnA, hostPort: 81 });
    await lab.service({
      name: "front",
      externalIPs: [node()],
      ports: [{ port: 81 }],
      backends: [lab.podOnB],
    });
    expect(await cliJson(lab.nodeA, "explain", `${node()}:81`)).toMatchObject([
      {
        frontend: { service: "default/front", kind: "externalIP" },
        shadows: [{ kind: "hostPort", address: "0.0.0.0:81/tcp" }],
      },
    ]);
    await lab.nodeA.serve(81, { address: "::1" });
    expect(await cliJson(lab.nodeA, "explain", "[::1]:81")).toMatchObject([
      { verdict: "not ours", cause: expect.stringContaining("listens on exactly this address") },
    ]);
  });

  it("knows what only the kernel can: that a backend has no route", async () => {
    const web = await lab.service({ type: "NodePort", families: [ipv4], backends: [lab.podOnB] });
    const blackhole = `blackhole ${lab.podOnB.address(ipv4)}`;
    await lab.nodeA.ip(`route add ${blackhole}`);
    onTestFinished(() => lab.nodeA.ip(`route delete ${blackhole}`));
    expect(await cliJson(lab.nodeA, "explain", `${node()}:${web.nodePort}`)).toMatchObject([
      {
        verdict: "dropped",
        cause: expect.stringContaining("no route"),
        backends: [{ eligible: true, sees: null }],
      },
    ]);
    expect(await lab.outside.dial(node(), web.nodePort, { timeout: 100 })).toEqual({ error: "timeout" });
  });

  it("changes no map, whatever the verdict", async () => {
    const sticky = await lab.service({
      type: "NodePort",
      sessionAffinity: "ClientIP",
      backends: [lab.podOnA, lab.podOnB],
    });
    const empty = await lab.service({ type: "NodePort" });
    const pins = new Pins(lab.nodeA.bpffs);
    const dump = () =>
      ["fl_affinity", "fl_connections", "fl_drops", "fl_udp_flows"].map((name) => {
        const { keys, values } = loadNative().openMap(pins.path("maps", name)).read(65536);
        return Buffer.concat([keys, values]).toString("hex");
      });
    const before = dump();
    const verdicts = [];
    for (const { name } of [sticky, empty]) {
      for (const from of ["pod", "node", lab.outside.address(ipv4)])
        verdicts.push(
          ...(await cliJson(lab.nodeA, "explain", name, "--from", from)).map(
            ({ verdict }: Explanation) => verdict,
          ),
        );
    }
    expect(new Set(verdicts)).toEqual(new Set(["served", "refused"]));
    expect(dump()).toEqual(before);
  });

  it.each(["tcp", "udp"])(
    "tells a wrong targetPort from a blocked overlay with --probe, over %s",
    async (protocol) => {
      const backends = [lab.podOnA, lab.podOnB];
      const wrong = await lab.service({ ports: [{ port: 80, targetPort: 9 }], backends, serve: false });
      const right = await lab.service({ backends });
      const findings = async (web: Service) =>
        (await cliJson(lab.nodeA, "explain", `${web.clusterIP(ipv4)}:80/${protocol}`, "--probe"))[0].findings;
      expect(await findings(right)).toEqual([]);
      expect(await findings(wrong)).toEqual([
        expect.stringMatching(/network is fine.*10\.244\.1\.2:9, 10\.244\.2\.2:9.*targetPort/),
      ]);
      await lab.nodeB.nft(
        "table inet wall { chain in { type filter hook input priority 0; udp dport 8472 drop; }; }",
      );
      expect(await findings(right)).toEqual([
        expect.stringContaining("This node cannot reach the pods of node-b"),
      ]);
      await lab.nodeB.nft("delete table inet wall");
    },
  );

  it.each([
    [["explain", "10.0.0.1"], /is not a target/],
    [["explain", "30080"], /is not a target/],
    [["explain", "http://localhost:30080"], /is not a target/],
    [["explain", "10.0.0.1:80", "--from", "moon"], /--from: "moon"/],
    [["explain", "default/none"], /not in the maps/],
    [["flows", "--client", "x"], /--client: "x" is not an address/],
  ])("refuses %j with one line", async (words, message) => {
    const { code, stderr } = await cli(lab.nodeA, ...words).ended;
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^fairlead: .*\n$/)]);
    expect(stderr).toMatch(message);
  });
});
