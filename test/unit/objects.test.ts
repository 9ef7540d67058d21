import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { KINDS, readObject } from "../../src/model/objects.ts";
import { explain } from "../../src/model/problem.ts";
import type { Kind } from "../../src/model/records.ts";

const metadata = { name: "web" };
const labels = { "kubernetes.io/service-name": "web" };
const hostPorts = { ports: [{ containerPort: 80, hostPort: 8080 }] };

function service(spec: object, ingress: object[] = []): object {
  return {
    metadata,
    spec: { ports: [{ port: 80, nodePort: 30080 }], ...spec },
    status: { loadBalancer: { ingress } },
  };
}

function slice(fields: object): object {
  return { metadata: { ...metadata, labels }, addressType: "IPv6", ...fields };
}

function pod(spec: object, status: object = {}): object {
  return { metadata, spec: { containers: [hostPorts], ...spec }, status };
}

function read(
  kind: Kind,
  object: unknown,
): { record: unknown; error: string | undefined; warnings: string[] } {
  const { record, error, warnings } = readObject(kind, object, "node-a");
  return { record, error: error && explain(error), warnings: warnings.map(explain) };
}

describe("a Service", () => {
  it("gets the API server's defaults", () => {
    expect(
      read("Service", service({ clusterIP: "FD00:0::1", sessionAffinity: "ClientIP", type: null })).record,
    ).toMatchObject({
      namespace: "default",
      families: ["IPv6"],
      clusterIPs: ["fd00::1"],
      ports: [{ name: "", protocol: "TCP", port: 80 }],
      internalLocal: false,
      affinitySeconds: 10800,
    });
  });

  it("has its ipFamilies, or both, without a clusterIP", () => {
    expect(read("Service", service({})).record).toMatchObject({ families: ["IPv4", "IPv6"] });
    expect(read("Service", service({ ipFamilies: ["IPv6"] })).record).toMatchObject({ families: ["IPv6"] });
  });

  it.each([
    [{ type: "ClusterIP" }, 0, false, false],
    [{ type: "ClusterIP", externalIPs: ["192.0.2.9"] }, 0, true, false],
    [{ type: "NodePort" }, 30080, true, false],
    [{ type: "LoadBalancer" }, 30080, true, true],
  ])("of %j keeps only the fields that count for it", (spec, nodePort, externalLocal, balanced) => {
    const rest = {
      externalTrafficPolicy: "Local",
      healthCheckNodePort: 31000,
      loadBalancerSourceRanges: [" 10.1.2.3/8 "],
    };
    const ingress = [{ ip: "192.0.2.1" }, { ip: "192.0.2.2", ipMode: "Proxy" }, { hostname: "lb" }];
    expect(read("Service", service({ ...spec, ...rest }, ingress)).record).toMatchObject({
      ports: [{ nodePort }],
      externalLocal,
      loadBalancerIPs: balanced ? ["192.0.2.1"] : [],
      sourceRanges: balanced ? ["10.0.0.0/8"] : [],
      healthCheckNodePort: balanced ? 31000 : 0,
    });
  });

  it("is served without a bad externalIP", () => {
    expect(read("Service", service({ externalIPs: ["x", "192.0.2.1"] }))).toMatchObject({
      record: { externalIPs: ["192.0.2.1"] },
      warnings: ['spec.externalIPs[0]: "x" is not an IP address and is ignored'],
    });
  });

  it("is not opened to everybody by a bad source range", () => {
    const spec = { type: "LoadBalancer", loadBalancerSourceRanges: ["10.0.0.0/33", "fd00::/8"] };
    expect(read("Service", service(spec, [{ ip: "192.0.2.1" }, { ip: "2001:db8::1" }])).record).toMatchObject(
      {
        loadBalancerIPs: ["2001:db8::1"],
        sourceRanges: ["fd00::/8"],
      },
    );
  });
});

describe("an EndpointSlice", () => {
  it("has first addresses, default conditions and numbered ports", () => {
    const endpoints = [
      { addresses: ["fd00::1", "fd00::2"] },
      { addresses: [] },
      { addresses: ["fd00::3"], conditions: { ready: false }, hints: { forZones: [{ name: "z" }] } },
    ];
    expect(
      read("EndpointSlice", slice({ endpoints, ports: [{ name: "all" }, { port: 53 }] })).record,
    ).toMatchObject({
      service: "default/web",
      ports: [{ name: "", protocol: "TCP", port: 53 }],
      endpoints: [
        { address: "fd00::1", ready: true, serving: true, terminating: false, nodeName: "", zoneHints: [] },
        { address: "fd00::3", ready: false, zoneHints: ["z"] },
      ],
    });
  });
});

describe("a Pod", () => {
  it("has the hostPorts of restartable init containers only", () => {
    const initContainers = [
      hostPorts,
      { restartPolicy: "Always", ports: [{ containerPort: 1, hostPort: 2 }] },
    ];
    expect(
      read("Pod", pod({ containers: [{}], initContainers }, { podIP: "10.244.0.2" })).record,
    ).toMatchObject({
      addresses: ["10.244.0.2"],
      hostPorts: [{ hostIP: "", hostPort: 2, containerPort: 1, protocol: "TCP" }],
    });
  });

  it("does not open a port on every address for a bad hostIP", () => {
    const containers = [{ ports: [{ containerPort: 1, hostPort: 2, hostIP: "localhost" }] }];
    expect(read("Pod", pod({ containers }))).toMatchObject({
      record: undefined,
      warnings: [expect.any(String)],
    });
  });
});

describe("a Node", () => {
  it("has its internal addresses first, and heeds the autoscaler", () => {
    const addresses = [
      { type: "ExternalIP", address: "192.0.2.1" },
      { type: "Hostname", address: "node-a" },
      { type: "InternalIP", address: "10.0.0.1" },
    ];
    const node = {
      metadata: { name: "node-a", labels: { "topology.kubernetes.io/zone": "z" } },
      spec: { podCIDR: "10.244.0.0/24", taints: [{ key: "ToBeDeletedByClusterAutoscaler" }] },
      status: { addresses },
    };
    expect(readObject("Node", node, "node-a")).toMatchObject({
      key: "/node-a",
      record: {
        zone: "z",
        podCIDRs: ["10.244.0.0/24"],
        addresses: ["10.0.0.1", "192.0.2.1"],
        eligible: false,
      },
    });
  });
});

describe("any object", () => {
  const labelled = (label: string): object => ({
    metadata: { ...metadata, labels: { ...labels, [label]: "" } },
  });

  it("gives only its ClusterIPs, however bad the rest, if it is another proxy's Service", () => {
    const spec = { clusterIP: "10.96.0.7", clusterIPs: ["10.96.0.7", "FD00::7", 7], ports: "none" };
    expect(read("Service", { spec, ...labelled("service.kubernetes.io/service-proxy-name") })).toMatchObject({
      record: { otherProxy: true, clusterIPs: ["10.96.0.7", "fd00::7"], ports: [] },
      error: undefined,
    });
  });

  it.each<[Kind, string, object]>([
    ["Service", "headless", { metadata, spec: { clusterIP: "None" } }],
    ["Service", "an ExternalName", { metadata, spec: { type: "ExternalName" } }],
    ["EndpointSlice", "headless", slice(labelled("service.kubernetes.io/headless"))],
    ["EndpointSlice", "of names", slice({ addressType: "FQDN" })],
    ["EndpointSlice", "of no Service", slice({ metadata })],
    ["Pod", "without hostPorts", pod({ containers: [{ ports: [{ containerPort: 80 }] }] })],
    ["Pod", "in the host network", pod({ hostNetwork: true })],
    ["Pod", "finished", pod({}, { phase: "Succeeded" })],
    ["Pod", "elsewhere", pod({ nodeName: "node-b" })],
    ["Node", "another", { metadata }],
  ])("is left alone: a %s that is %s", (kind, _, object) => {
    expect(read(kind, object)).toEqual({ record: undefined, error: undefined, warnings: [] });
  });

  it.each<[Kind, object, string]>([
    [
      "Service",
      service({ ports: [{ port: 65536 }] }),
      "spec.ports[0].port: must be a number from 1 to 65535, not 65536",
    ],
    [
      "Service",
      service({ ports: [{ port: 1 }, { port: 2 }] }),
      "spec.ports[1].name: an earlier port has no name too",
    ],
    ["Service", service({ type: "nodeport" }), "spec.type: must be one of ClusterIP, NodePort"],
    ["Service", service({ clusterIP: "a\nb" }), 'spec.clusterIP: must be an IP address, not "a\\u000ab"'],
    ["Service", service({ clusterIPs: ["10.0.0.1", "10.0.0.2"] }), "at most one address of each family"],
    [
      "Service",
      { ...service({}), metadata: { name: "a".repeat(254) } },
      "metadata.name: must be at most 253",
    ],
    ["EndpointSlice", slice({ endpoints: [{ addresses: ["10.0.0.1"] }] }), "must be an IPv6 address"],
  ])("names its bad field: %s %#", (kind, object, message) => {
    expect(read(kind, object)).toMatchObject({ record: undefined, error: expect.stringContaining(message) });
  });

  it("gives a record or a one-line cause, whatever a field holds", () => {
    const field = fc.constantFrom(
      "ports",
      "clusterIP",
      "clusterIPs",
      "externalIPs",
      "endpoints",
      "containers",
      "metadata",
    );
    const value = fc.oneof(fc.jsonValue(), fc.string({ unit: "binary-ascii" }));
    const property = fc.property(fc.constantFrom(...KINDS), field, value, (kind, name, junk) => {
      const spec = { ports: [{ port: 80 }], containers: [hostPorts], [name]: junk };
      const { error = "", warnings } = read(kind, slice({ spec, [name]: junk }));
      expect(error + warnings.join("")).not.toMatch(/\p{Cc}/u);
    });
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});
