import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { codecFor } from "../../src/datapath/maps/codec.ts";
import type { Layout } from "../../src/datapath/maps/layout.ts";
import { MAGLEV_PART } from "../../src/features/algorithms/maglev.ts";
import { KEEP_OBJECT_PATH } from "../../src/features/keep/maps.ts";
import { HANDSHAKE_BOUNDS } from "../../src/features/traffic/maps.ts";
import { canonical } from "../../src/model/address.ts";
import { type CType, loadNative } from "../../src/native.ts";
import type { DeviceEntry } from "../../src/plan/plan.ts";

// The first has all the maps of the usual object too.
const shapes = loadNative().openObject(KEEP_OBJECT_PATH).maps();
const typesOf = (name: string) => {
  const shape = shapes.find((each) => each.name === `fl_${name}`);
  return [shape?.key, shape?.value] as [CType, CType];
};

function roundTrip(type: CType, value: unknown) {
  const buffer = Buffer.alloc(type.size);
  codecFor(type).write(buffer, 0, value);
  return codecFor(type).read(buffer, 0);
}

// The compiler holds these against the TypeScript types, and the test holds them against the C ones.
const udpFlow: Layout["udp_flows"] = [
  { src: "10.0.0.1", dst: "10.96.0.1", sport: 1, dport: 53, protocol: "udp" },
  {
    backend: { service: 7, endpoint: { addr: "::2", port: 53 } },
    tag: 9,
    features: 5,
    started: 1n,
    seen: 2n,
    checked: 3n,
  },
];
const loadKey = { addr: "fd00::2", port: 80, protocol: "tcp", pod: 5 } as const;
const backend = udpFlow[1].backend;
const traffic = {
  backend,
  ...{
    connections: 1n,
    refused: 2n,
    timeout: 3n,
    noBackend: 4n,
    denied: 5n,
    sent: 6n,
    received: 7n,
    sentCarried: 9n,
    receivedCarried: 10n,
    handshakeTime: 8n,
  },
  handshakes: BigUint64Array.from([...HANDSHAKE_BOUNDS, Infinity], (_, i) => BigInt(i)),
};
const attempt = {
  dialled: udpFlow[0],
  backend: { key: backend, id: 64 },
  started: 1n,
  outcome: 2,
  kind: "flow",
  origin: "outside",
} as const;
const samples: Layout = {
  traffic_on: [0, true],
  traffic_till: [0, 5n],
  traffic: [7, traffic],
  no_traffic: [0, traffic],
  sweep_number: [0, 9],
  conns: [
    5,
    {
      ...{ attempt, sent: 1n, received: 2n, netns: 3, sighting: "hidden" },
      frontend: {
        service: 7,
        kind: "node_port",
        inside: "cluster",
        outside: "local",
        hasSourceRanges: true,
        hasExternalRanges: false,
      },
    },
  ],
  followed: [
    udpFlow[0],
    {
      attempt,
      ...{
        other: udpFlow[0],
        seen: 3n,
        sent: 4n,
        received: 5n,
        sequence: 6,
        countedUntil: 7,
        phase: "ending",
        fromBackend: true,
        byAcks: true,
      },
    },
  ],
  reply_on: [0, true],
  failover_on: [0, true],
  loads_on: [0, true],
  moves_on: [0, true],
  load_counts: [loadKey, { open: 2n, created: 3n }],
  load_flows: [udpFlow[0], { backend: loadKey, loadCreated: 3n, since: 4n }],
  notes: [udpFlow[0], { dialled: udpFlow[0], validUntil: 1n, sequence: 2, ruling: "waive" }],
  to_loosen: [udpFlow[0], true],
  keep_counts: [1, 2n],
  zones: [65535, 7],
  affinity: [
    { service: 7, client: "::" },
    { endpoint: { addr: "10.0.0.2", port: 80 }, used: 5n },
  ],
  udp_flows: udpFlow,
  udp_streams: udpFlow,
  frontends: [
    { addr: "0.0.0.0", port: 30080, protocol: "tcp", match: "node_port" },
    {
      service: 7,
      kind: "load_balancer",
      inside: "cluster",
      outside: "local",
      hasSourceRanges: true,
      hasExternalRanges: true,
    },
  ],
  services: [
    7,
    {
      clusterCount: 5000,
      localCount: 1,
      affinitySeconds: 10800,
      podsLackPort: true,
      weighted: true,
      standby: 65535,
      drainMs: 86_400_000,
      clientAddress: "hide",
      socketLb: "host",
      algorithm: "least-connections",
      failover: "true",
    },
  ],
  names: [
    7,
    {
      owner: "pod",
      namespace: "n".repeat(63),
      name: "w".repeat(253),
      port: "",
      protocol: "udp",
      ipVersion: 6,
    },
  ],
  slots: [
    { service: 7, slot: 3, set: "local" },
    { addr: "10.244.1.2", port: 8080 },
  ],
  backends: [
    { service: 7, endpoint: { addr: "::", port: 1 } },
    {
      state: "terminating",
      node: "node-a",
      onThisNode: true,
      inClusterSet: false,
      inLocalSet: true,
      id: 2_097_151,
      zone: 65535,
      pod: 9,
      group: 255,
      joined: 0xffff_ffff,
    },
  ],
  splits: [{ service: "default/web" }, { text: "web-v1=90, web-v2=10" }],
  maglev: [{ service: 7, part: 15 }, { slots: Uint16Array.from({ length: MAGLEV_PART }, (_, i) => 30 * i) }],
  ranges: [{ prefixLength: 152, service: 7, addr: "198.51.100.0" }, true],
  ext_ranges: [{ prefixLength: 96, service: 7, addr: "2001:db8::" }, true],
  port_ranges: [
    { prefixLength: 144, addr: "203.0.113.1", protocol: "sctp", portBytes: [1, 0] },
    {
      frontend: {
        service: 7,
        kind: "external_ip",
        inside: "cluster",
        outside: "local",
        hasSourceRanges: false,
        hasExternalRanges: true,
      },
      ports: { first: 256, last: 511 },
    },
  ],
  port_spans: [0, { tcp: { first: 1, last: 2 }, udp: { first: 3, last: 4 }, sctp: { first: 5, last: 6 } }],
  cluster_ips: ["10.96.0.1", "left_alone"],
  svc_cidrs: [{ prefixLength: 112, addr: "10.96.0.0" }, true],
  svc_bounds: [
    0,
    {
      ipv4: { addr: "10.96.0.0", freeBits: Array(16).fill(1) },
      ipv6: { addr: "fd00::", freeBits: Array(16).fill(2) },
    },
  ],
  ports: [53, { tcpFrontend: false, udpFrontend: true, udpOrSctpBackend: true, sctpFrontend: true }],
  settings: [
    0,
    {
      nodeNetns: 2n ** 63n,
      udpStreamSeconds: 2,
      podSockets: true,
      masqueradeAll: false,
      clientAddress: "keep",
      algorithm: "random",
      failover: true,
    },
  ],
  keys: [0, { secret: BigUint64Array.of(9n, 8n), id: 3 }],
  addresses: ["::1", { nodePorts: true, hostPorts: false }],
  devices: [
    2,
    { role: "uplink_port", bridgePort: true, clientsArePods: false, headerless: true } as DeviceEntry,
  ],
  wiring: [0, { hasFilteredPods: true }],
  pod_cidrs: [{ prefixLength: 48, addr: "fd00:10:244::" }, true],
  attempts: [
    { addr: "fd00::2", port: 53, protocol: "udp" },
    { answeredAt: 1n, failingSince: 2n, errorAt: 3n, unanswered: 2, service: 7 },
  ],
  suspects: [{ service: 7, endpoint: { addr: "10.244.1.2", port: 0 } }, true],
  ejected: [
    { service: 7, endpoint: { addr: "fd00::2", port: 80 } },
    { since: 1n, until: 2n, cause: "dead_node", fromClusterSet: false, fromLocalSet: true, lasting: true },
  ],
  heard: [
    { addr: "10.0.0.2", port: 0, protocol: "any" },
    { servedAt: 1n, refusedAt: 2n },
  ],
  fast_devices: [4, { bridge: 3, from: true, past: false, peer: true, to: true, tunnel: false }],
  fast_path: [0, { until: 5n, udp: true, tcp: false, xdpOnly: true, generation: 7 }],
  fast_packets: [0, 9n],
  listen_until: [0, 5n],
  connections: [7, 9n],
  monitor: [1, 2n],
  xdp_devices: [2, "no_transmit"],
  version: [0, 5n],
  lease: [
    0,
    {
      nextLook: 7n,
      proxySince: 3n,
      proxyHealth: { addr: "127.0.0.1", port: 10256 },
      proxyMetrics: { addr: "::1", port: 10249 },
      deferring: true,
    },
  ],
  xdp_packets: [0, 4n],
  drops: ["no_local_backend", 3n],
};

describe("the map layouts", () => {
  it.each(Object.entries(samples))("%s has the same fields in C and TypeScript", (name, entry) => {
    expect(typesOf(name).map((type, i) => roundTrip(type, entry[i]))).toEqual(entry);
  });

  it("have no hidden padding in a key", () => {
    const holes = (type?: CType): number =>
      type?.kind === "struct"
        ? type.fields.reduce((left, f) => left - f.type.size + holes(f.type), type.size)
        : 0;
    expect(shapes.filter((shape) => holes(shape.key) > 0).map((shape) => shape.name)).toEqual([]);
  });

  it("give every address back as the model spells it", () => {
    const [type] = typesOf("addresses");
    const address = fc.oneof(fc.ipV4(), fc.ipV6()).map(canonical).filter(Boolean);
    fc.assert(
      fc.property(address, (text) => roundTrip(type, text) === text),
      { seed: 1, numRuns: 500 },
    );
  });

  it("refuse a value with a missing field", () => {
    expect(() => roundTrip(typesOf("slots")[1], { addr: "::1" })).toThrow("struct endpoint needs port");
  });
});
