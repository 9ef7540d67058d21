import { describe, expect, it } from "vitest";
import type {
  Endpoint,
  HostPort,
  NodeRecord,
  PodRecord,
  ServiceRecord,
  SliceRecord,
} from "../../src/model/records.ts";
import type { Link, LinkAddress } from "../../src/native.ts";
import { planBackends, Targets } from "../../src/plan/backends.ts";
import { type Claim, Claims } from "../../src/plan/claims.ts";
import { planHostPorts } from "../../src/plan/host-ports.ts";
import { type NodePolicy, planNode } from "../../src/plan/node.ts";
import { type FrontendKind, frontendId, type Owner, type Plan } from "../../src/plan/plan.ts";
import { planService, type ServiceContext } from "../../src/plan/service.ts";

const identity = { namespace: "default", name: "web", uid: "", created: 0 };
const http = { name: "http", protocol: "TCP", port: 80, nodePort: 30080 } as const;
const context: ServiceContext = {
  nodeName: "here",
  zone: "east",
  nodeAddresses: ["192.168.0.1"],
  externalIpCidrs: undefined,
  allowExternalIps: true,
  isNodeAddress: () => false,
};
const frontendsOf = (plan: Plan) => plan.ports.flatMap((port) => port.frontends);

function targetsIn(slices: SliceRecord[]) {
  return new Targets(slices).of("IPv4", http);
}

describe("backend sets", () => {
  const here = { nodeName: "here" };
  const draining = { ready: false, terminating: true };
  const east = { zoneHints: ["east"] };
  const west = { zoneHints: ["west"] };
  const slice = (endpoints: Partial<Endpoint>[]): SliceRecord => ({
    service: "default/web",
    family: "IPv4",
    ports: [{ ...http, port: 8080 }],
    triggered: 0,
    endpoints: endpoints.map((fields, i) => ({
      address: `10.0.0.${i}`,
      ready: true,
      serving: true,
      terminating: false,
      nodeName: "there",
      zoneHints: [],
      nodeHints: [],
      ...fields,
    })),
  });
  /** A word for each endpoint: in the Cluster set, the Local set, both, only kept for its UDP flows, or down. */
  const sets = (...slices: SliceRecord[]) =>
    Array.from(
      planBackends(targetsIn(slices), context).values(),
      (backend) =>
        `${backend.inClusterSet ? "C" : ""}${backend.inLocalSet ? "L" : ""}` ||
        (backend.state === "down" ? "down" : "kept"),
    ).join(" ");

  it.each<[string, Partial<Endpoint>[], string]>([
    ["ready ones beat draining ones", [here, { ...here, ...draining }, {}], "CL kept C"],
    ["the two fallbacks are independent", [{ ...here, ...draining }, {}], "L C"],
    [
      "draining ones ignore hints",
      [
        { ...draining, ...east },
        { ...draining, ...west },
      ],
      "C C",
    ],
    ["one that does not serve is down", [{ ...draining, serving: false }], "down"],
    ["zone hints leave the Local set alone", [east, { ...west, ...here }], "C L"],
    ["a ready one without hints voids them", [east, west, {}], "C C C"],
    ["a draining one without hints does not", [east, west, draining], "C kept kept"],
    ["hints that only a draining one matches are void", [{ ...east, ...draining }, west], "kept C"],
    [
      "node hints come first",
      [
        { ...west, nodeHints: ["here"] },
        { ...east, nodeHints: ["there"] },
      ],
      "C kept",
    ],
    [
      "node hints for others leave it to zones",
      [
        { ...west, nodeHints: ["there"] },
        { ...east, nodeHints: ["there"] },
      ],
      "kept C",
    ],
  ])("%s", (_, endpoints, wanted) => {
    expect(sets(slice(endpoints))).toBe(wanted);
  });

  it("counts an endpoint of two slices once, in either order", () => {
    const slices = [slice([draining, {}]), slice([{}])];
    expect([sets(...slices), sets(...slices.reverse())]).toEqual(["C C", "C C"]);
  });

  it("gives the slices that it has seen before the sets that the other slices now call for", () => {
    const at = (last: number, fields: Partial<Endpoint>) => slice([{ address: `10.0.1.${last}`, ...fields }]);
    const kept = [at(1, east), at(2, west), at(3, { ...draining, ...here })];
    expect(sets(...kept)).toBe("C kept L");
    expect(sets(...kept, at(4, here))).toBe("C C kept CL");
    expect(sets(...kept, at(3, { ...here, ...east }))).toBe("C kept CL");
    expect(sets(...kept)).toBe("C kept L");
  });

  it.each<Partial<SliceRecord>>([
    { family: "IPv6" },
    { ports: [{ ...http, name: "other" }] },
    { ports: [{ ...http, protocol: "UDP" }] },
  ])("ignores a slice with %j", (fields) => {
    expect(sets({ ...slice([{}]), ...fields })).toBe("");
  });
});

describe("a Service's frontends", () => {
  const web: ServiceRecord = {
    ...identity,
    families: ["IPv4"],
    clusterIPs: ["10.96.0.1"],
    externalIPs: ["203.0.113.1"],
    loadBalancerIPs: ["203.0.113.2"],
    sourceRanges: [],
    ports: [http],
    internalLocal: false,
    externalLocal: false,
    affinitySeconds: 0,
    healthCheckNodePort: 0,
  };

  it.each([
    [{ internalLocal: true }, "local local", "cluster cluster"],
    [{ externalLocal: true }, "cluster cluster", "cluster local"],
  ])("with %j", (fields, internal, external) => {
    const sets = frontendsOf(planService({ ...web, ...fields }, [], context)).map(
      (f) => `${f.inside} ${f.outside}`,
    );
    expect(sets).toEqual([internal, external, external, external]);
  });

  it.each([
    [["10.0.0.0/8"], ["10.0.0.0/8"], ["load_balancer"]],
    [["192.168.0.0/24"], ["192.168.0.0/24", "203.0.113.2/32"], ["load_balancer"]],
    [["fd00::/8"], [], []],
  ])("with the source ranges %j", (sourceRanges, ranges, limitedKinds) => {
    const plan = planService({ ...web, sourceRanges }, [], context);
    expect(plan.ports[0]?.ranges).toEqual(ranges);
    expect(frontendsOf(plan).flatMap((f) => (f.hasSourceRanges ? f.kind : []))).toEqual(limitedKinds);
  });

  it.each([
    [undefined, true],
    [["203.0.113.0/31"], true],
    [["203.0.113.2/31", "::/0"], false],
    [[], false],
  ])("with externalIPs limited to %j", (externalIpCidrs, served) => {
    const plan = planService(web, [], { ...context, externalIpCidrs });
    expect(frontendsOf(plan).map((f) => f.kind)).toEqual([
      "cluster_ip",
      "node_port",
      "load_balancer",
      ...(served ? ["external_ip"] : []),
    ]);
    expect(plan.notices.map((notice) => notice.reason)).toEqual(served ? [] : ["ExternalIPNotAllowed"]);
  });
});

describe("hostPorts", () => {
  it.each<[Partial<HostPort>, string[]]>([
    [{}, ["0.0.0.0 10.0.0.1", ":: fd00::1"]],
    [{ hostIP: "0.0.0.0" }, ["0.0.0.0 10.0.0.1"]],
    [{ hostIP: "127.0.0.1" }, ["127.0.0.1 10.0.0.1"]],
    [{ hostIP: "::1" }, ["::1 fd00::1"]],
    [{ protocol: "SCTP" }, ["0.0.0.0 10.0.0.1", ":: fd00::1"]],
  ])("with %j", (fields, wanted) => {
    const hostPorts = [
      { hostIP: "", hostPort: 80, containerPort: 8080, protocol: "TCP" as const, ...fields },
    ];
    const pod: PodRecord = { ...identity, addresses: ["10.0.0.1", "fd00::1"], deleting: false, hostPorts };
    expect(
      planHostPorts(pod).ports.map(
        ({ frontends, backends }) => `${frontends[0]?.addr} ${[...backends.values()][0]?.addr}`,
      ),
    ).toEqual(wanted);
  });
});

describe("claims", () => {
  const claim = (kind: FrontendKind, name: string, created: number, deleting = false): Claim => {
    const owner: Owner = {
      ...identity,
      kind: kind === "host_port" ? "Pod" : "Service",
      name,
      created,
      deleting,
    };
    const key = { addr: "10.0.0.1", port: 80, protocol: "tcp", match: "address" } as const;
    return {
      id: frontendId(key),
      owner,
      port: name,
      frontend: {
        ...key,
        kind,
        inside: "cluster",
        outside: "cluster",
        hasSourceRanges: false,
        hasExternalRanges: false,
      },
    };
  };

  it.each([
    ["a ClusterIP beats a load balancer IP", claim("cluster_ip", "z", 2), claim("load_balancer", "a", 1)],
    ["a ClusterIP beats an externalIP", claim("cluster_ip", "z", 2), claim("external_ip", "a", 1)],
    ["a load balancer IP beats an externalIP", claim("load_balancer", "z", 2), claim("external_ip", "a", 1)],
    ["the older Service wins", claim("external_ip", "z", 1), claim("external_ip", "a", 2)],
    ["the name breaks a tie", claim("external_ip", "a", 1), claim("external_ip", "z", 1)],
    ["the newer pod wins", claim("host_port", "z", 2), claim("host_port", "a", 1)],
    ["a pod that is being deleted loses", claim("host_port", "z", 1), claim("host_port", "a", 2, true)],
  ])("%s, in either order", (_, winner, loser) => {
    for (const order of [
      [winner, loser],
      [loser, winner],
    ]) {
      const claims = new Claims();
      for (const each of order) claims.add(each);
      expect(claims.on(frontendId(winner.frontend))).toEqual([winner, loser]);
      claims.remove(winner);
      expect(claims.on(frontendId(winner.frontend))).toEqual([loser]);
    }
  });
});

describe("the node", () => {
  const link = (index: number, name: string, kind: string, master = 0): Link => ({
    index,
    name,
    kind,
    master,
    peerElsewhere: false,
    qdisc: "noqueue",
    external: false,
    mac: `02:00:00:00:00:0${index}`,
    mtu: 1500,
    hardware: name === "lo" ? 772 : 1,
    up: true,
  });
  const address = (index: number, text: string): LinkAddress => ({
    index,
    address: text,
    prefixLength: 24,
    scope: index === 1 ? 254 : 0,
    flags: 0,
  });
  const network = {
    links: [
      link(1, "lo", ""),
      link(2, "eth0", "veth"),
      link(3, "cni0", "bridge"),
      link(4, "veth1", "veth", 3),
      link(5, "cali1", "veth"),
    ],
    addresses: [
      address(1, "127.0.0.1"),
      address(2, "192.168.0.1"),
      address(2, "fd00::1"),
      address(3, "10.244.1.1"),
    ],
  };
  const node: NodeRecord = {
    zone: "",
    podCIDRs: ["10.244.1.0/24"],
    addresses: ["192.168.0.1", "fd00::1"],
    eligible: true,
  };
  const plan = (policy: Partial<NodePolicy>) =>
    planNode(network, node, {
      podDetection: { by: "device" },
      nodePortAddresses: [],
      localhostNodePorts: true,
      localhostHostPorts: true,
      ...policy,
    });

  it.each<[NodePolicy["podDetection"], string[]]>([
    [{ by: "device" }, ["veth1", "cali1"]],
    [{ by: "cidrs", cidrs: ["10.244.0.0/16"] }, ["10.244.0.0/16"]],
    [{ by: "node-cidrs" }, ["10.244.1.0/24"]],
    [{ by: "bridge", name: "cni0" }, ["cni0", "veth1"]],
    [{ by: "prefix", name: "cali" }, ["cali1"]],
  ])("knows pods by %j", (podDetection, wanted) => {
    const { devices, podCidrs } = plan({ podDetection });
    expect([...devices.flatMap((d) => (d.entry.clientsArePods ? d.link.name : [])), ...podCidrs]).toEqual(
      wanted,
    );
  });

  it.each<[Partial<NodePolicy>, string[], string[]]>([
    [{}, [], []],
    [{ nodePortAddresses: ["primary"] }, ["127.0.0.1", "10.244.1.1"], []],
    [{ nodePortAddresses: ["primary", "127.0.0.0/8"] }, ["10.244.1.1"], []],
    [{ nodePortAddresses: ["127.0.0.0/8", "10.0.0.0/8"] }, ["192.168.0.1"], []],
    [{ localhostNodePorts: false }, ["127.0.0.1"], []],
    [{ localhostHostPorts: false }, [], ["127.0.0.1"]],
  ])("closes addresses with %j", (policy, noNodePorts, noHostPorts) => {
    const closed = (use: "nodePorts" | "hostPorts") =>
      [...plan(policy).addresses].flatMap(([text, uses]) => (uses[use] ? [] : text));
    expect([closed("nodePorts"), closed("hostPorts")]).toEqual([noNodePorts, noHostPorts]);
  });
});
