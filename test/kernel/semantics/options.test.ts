import { beforeAll, describe, expect, it } from "vitest";
import { inExternalRange, inPodRange } from "../../lab/addresses.ts";
import { families } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Service } from "../../lab/objects/service.ts";
import {
  answers,
  balancer,
  clusterIP,
  externalIP,
  localhost,
  onNode,
  SILENT,
  type Target,
  transports,
  useOneAgent,
} from "./support.ts";

const [lab, runWith] = useOneAgent();
const onBridge =
  (port: number): Target =>
  (f) => [inPodRange(1, 1)[f.name], port];

let web: Service;
let hostPort: number;
beforeAll(async () => {
  web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] });
  hostPort = (await lab.hostPort({ pod: lab.podOnA })).port;
});

describe("pods are told from outside clients", () => {
  let local: Service;
  let clients: Record<string, Host>;
  beforeAll(async () => {
    // A pod gets the Cluster set, which is pod-b. Anyone else gets the Local set, which is pod-a.
    const conditions = { ready: false, serving: true, terminating: true };
    const backends = [{ host: lab.podOnA, conditions }, lab.podOnB];
    local = await lab.service({ type: "NodePort", externalTrafficPolicy: "Local", backends });
    clients = { first: lab.client, second: await lab.nodeA.addPod(), remote: await lab.nodeB.addPod() };
  });

  it.each<[string, () => string[], string[]]>([
    ["by device with no cluster CIDR", () => ["--cluster-cidr="], ["first", "second"]],
    ["by ClusterCIDR", () => ["--detect-local-mode=ClusterCIDR"], ["first", "second", "remote"]],
    ["by NodeCIDR", () => ["--detect-local-mode=NodeCIDR"], ["first", "second"]],
    [
      "by BridgeInterface",
      () => ["--detect-local-mode=BridgeInterface", "--pod-bridge-interface=cni0"],
      ["first", "second"],
    ],
    [
      "by InterfaceNamePrefix",
      () => ["--detect-local-mode=InterfaceNamePrefix", `--pod-interface-name-prefix=${lab.client.veth}`],
      ["first"],
    ],
  ])("%s", async (_, flags, pods) => {
    await runWith("--socket-lb=host", ...flags());
    for (const [name, client] of Object.entries(clients)) {
      expect(await answers(client, onBridge(local.nodePort)), name).toBe(
        pods.includes(name) ? "pod-b" : "pod-a",
      );
    }
    expect(await answers(lab.outside, onNode(lab.nodeA, local.nodePort))).toBe("pod-a");
    expect(await answers(lab.nodeA, onNode(lab.nodeA, local.nodePort))).toBe("pod-b");
  });
});

describe("with loopback NodePorts off, some externalIPs, and --masquerade-all", () => {
  const allowed = inExternalRange(200);
  beforeAll(() =>
    runWith(
      "--iptables-localhost-nodeports=false",
      `--external-ip-cidrs=${families.map((f) => `${allowed[f.name]}/${f.bits}`)}`,
      "--masquerade-all",
    ),
  );

  it("serves only hostPorts on localhost", async () => {
    expect(await answers(lab.nodeA, localhost(web.nodePort))).toBe("refused");
    expect(await answers(lab.nodeA, onNode(lab.nodeA, web.nodePort))).toBe("pod-b");
    expect(await answers(lab.nodeA, localhost(hostPort))).toBe("pod-a");
  });

  it("honours only those externalIPs", async () => {
    const honoured = await lab.service({ externalIPs: Object.values(allowed), backends: [lab.podOnB] });
    for (const client of [lab.client, lab.nodeA, lab.outside])
      expect(await answers(client, externalIP(honoured))).toBe("pod-b");
    expect(await answers(lab.client, externalIP(web), SILENT)).not.toContain("pod-b");
  });

  it("hides a pod's address at a ClusterIP, wherever the backend is", async () => {
    const near = await lab.service({ backends: [lab.podOnA] });
    for (const [service, backend, source] of [
      [web, "pod-b", inPodRange(1, 0)],
      [near, "pod-a", inPodRange(1, 1)],
    ] as const) {
      for (const { family, protocol } of transports) {
        const answer = await lab.client.dial(...clusterIP(service)(family), { protocol });
        expect
          .soft(answer, protocol)
          .toMatchObject({ backend, client: source[family.name], peer: service.clusterIP(family) });
      }
    }
  });
});

describe("with loopback hostPorts off, no externalIPs, and NodePorts in some CIDRs", () => {
  const cidrs = families.flatMap((f) =>
    [f.loopback, inPodRange(1, 1)[f.name]].map((ip) => `${ip}/${f.bits}`),
  );
  beforeAll(() =>
    runWith("--localhost-hostports=false", "--external-ip-cidrs=none", `--nodeport-addresses=${cidrs}`),
  );

  it("serves only NodePorts on localhost", async () => {
    expect(await answers(lab.nodeA, localhost(hostPort))).toBe("refused");
    expect(await answers(lab.nodeA, localhost(web.nodePort))).toBe("pod-b");
  });

  it("still serves load balancer IPs", async () => {
    expect(await answers(lab.client, externalIP(web), SILENT)).not.toContain("pod-b");
    expect(await answers(lab.client, balancer(web))).toBe("pod-b");
  });

  it("limits NodePorts, but not hostPorts", async () => {
    expect(await answers(lab.client, onBridge(web.nodePort))).toBe("pod-b");
    for (const client of [lab.client, lab.nodeA, lab.outside]) {
      expect(await answers(client, onNode(lab.nodeA, web.nodePort))).toBe("refused");
      expect(await answers(client, onNode(lab.nodeA, hostPort))).toBe("pod-a");
    }
  });
});

it("serves NodePorts only on the Node's addresses with --nodeport-addresses=primary", async () => {
  await runWith("--nodeport-addresses=primary");
  expect(await answers(lab.outside, onNode(lab.nodeA, web.nodePort))).toBe("pod-b");
  expect(await answers(lab.client, onBridge(web.nodePort))).toBe("refused");
  expect(await answers(lab.nodeA, localhost(web.nodePort))).toBe("refused");
});

it("mixes the keywords and CIDRs of --nodeport-addresses, and honours the gate AllowServiceExternalIPs", async () => {
  const bridge = families.map((f) => `${inPodRange(1, 1)[f.name]}/${f.bits}`);
  const served = async () => [
    await answers(lab.outside, onNode(lab.nodeA, web.nodePort)),
    await answers(lab.nodeA, localhost(web.nodePort)),
    await answers(lab.client, onBridge(web.nodePort)),
  ];
  await runWith("--nodeport-addresses=primary,localhost");
  expect(await served()).toEqual(["pod-b", "pod-b", "refused"]);
  await runWith(`--nodeport-addresses=localhost,${bridge}`);
  expect(await served()).toEqual(["refused", "pod-b", "pod-b"]);
  await runWith("--nodeport-addresses=primary,all", "--feature-gates=AllowServiceExternalIPs=false");
  expect(await served()).toEqual(["pod-b", "pod-b", "pod-b"]);
  expect(await answers(lab.outside, balancer(web))).toBe("pod-b");
  expect(await answers(lab.outside, externalIP(web), SILENT)).toBe("dropped");
  await lab.agent(lab.nodeA).logged(/ExternalIPNotAllowed.*AllowServiceExternalIPs/);
});
