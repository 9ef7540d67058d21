import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { codecFor } from "../../src/datapath/maps/codec.ts";
import type { Layout } from "../../src/datapath/maps/layout.ts";
import { MAGLEV_PART } from "../../src/features/algorithms/maglev.ts";
import { KEEP_OBJECT_PATH } from "../../src/features/keep/maps.ts";
import { canonical } from "../../src/model/address.ts";
import { type CType, LEGACY_OBJECT_PATH, loadNative } from "../../src/native.ts";

// The first has all the maps of the usual object too.
const [shapes = [], legacyShapes = []] = [KEEP_OBJECT_PATH, LEGACY_OBJECT_PATH].map((path) =>
  loadNative().openObject(path).maps(),
);
const typesOf = (name: string, among = shapes) => {
  const shape = among.find((each) => each.name === `fl_${name}`);
  return [shape?.key, shape?.value] as [CType, CType];
};

function roundTrip(type: CType, value: unknown) {
  const buffer = Buffer.alloc(type.size);
  codecFor(type).write(buffer, 0, value);
  return codecFor(type).read(buffer, 0);
}

const tuple = {
  src: "10.0.0.1",
  dst: "fd00::2",
  sport: 1,
  dport: 65535,
  protocol: "udp",
  hook: "egress",
} as const;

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
const samples: Layout = {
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
    { state: "terminating", node: "node-a", onThisNode: true, inClusterSet: false, inLocalSet: true },
  ],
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
      natSecret: 5n,
      seconds: {
        tcpOpening: 1,
        tcpEstablished: 2,
        tcpHalfClosed: 3,
        tcpClosed: 4,
        udp: 5,
        udpStream: 6,
        tcpUnackedData: 7,
        tcpUnackedFin: 8,
        sctp: 9,
      },
      firstNatPort: 1,
      lastNatPort: 2,
      podSockets: true,
      masqueradeAll: false,
      spillNatPorts: true,
      clientAddress: "keep",
      replyPath: "sender",
      algorithm: "random",
      picksUp: true,
      failover: true,
    },
  ],
  keys: [0, { secret: Array(16).fill(9), id: 3 }],
  addresses: ["::1", { nodePorts: true, hostPorts: false }],
  devices: [
    2,
    {
      sourceIpv4: "10.0.0.1",
      sourceIpv6: "::",
      role: "pod_bridge",
      bridgePort: false,
      clientsArePods: true,
      tunnel: true,
      standsFor: 3,
      mac: "02:00:0a:ff:00:01",
      headerless: false,
      filtered: true,
    },
  ],
  wiring: [0, { externalTunnel: 4, hasFilteredPods: true }],
  macs: ["ee:ee:ee:ee:ee:0e", true],
  pod_cidrs: [{ prefixLength: 48, addr: "fd00:10:244::" }, true],
  flows: [
    tuple,
    {
      translation: {
        to: tuple,
        service: 7,
        ifindex: 2,
        replyMacs: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12],
        exit: "hairpin",
        side: "backend",
        origin: "outside",
        podDevice: true,
        backendOnThisNode: false,
        masquerade: true,
        kind: "direct",
        followsClosed: true,
        frontend: "203.0.113.1",
        frontendPort: 80,
        clientPort: 50000,
        sendsNotes: true,
        pickedUp: false,
        nextHopFits: 1400,
        nextHopIfindex: 3,
      },
      phase: "finished",
      started: 1n,
      seen: 2n,
      checked: 3n,
      hasSent: true,
      hasAcked: false,
      answered: true,
      hasReplies: false,
      tracking: 3,
      load: "counted",
      notedSyn: 8,
      sent: 4,
      acked: 5,
      ref: { id: 6, generation: 7 },
    },
  ],
  loads: [{ addr: "10.244.1.2", port: 8080, protocol: "tcp" }, 3n],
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
  flow_ports: [8080, { to: false, from: true, spilled: true }],
  flow_table: [
    0,
    {
      idsUsed: 1,
      sweepNext: 2,
      sweepBudget: 3,
      scanNext: 4,
      scanAfter: 5n,
      cautiousScanAfter: 12n,
      scanSpared: 13,
      sweptNs: 11n,
      finished: 10,
      unanswered: 8,
      handshakes: 9,
      pickedUp: 14,
      fullAt: 6n,
      noNatPortAt: 7n,
    },
  ],
  handover: [0, "importing"],
  connections: [7, 9n],
  monitor: [1, 2n],
  xdp_devices: [2, "no_transmit"],
  version: [0, 5n],
  xdp_packets: [0, 4n],
  drops: ["no_local_backend", 3n],
};

/** The maps whose entries differ from those of the legacy path. */
const conntrackSamples: Record<string, unknown[]> = {
  backends: [samples.backends[0], { ...samples.backends[1], id: 2_097_151, zone: 65535, pod: 9 }],
  devices: [2, { role: "uplink_port", bridgePort: true, clientsArePods: false, headerless: true }],
  wiring: [0, { hasFilteredPods: true }],
  settings: [
    0,
    {
      nodeNetns: 2n ** 63n,
      udpStreamSeconds: 2,
      podSockets: true,
      masqueradeAll: false,
      clientAddress: "hide",
      algorithm: "maglev",
      failover: true,
    },
  ],
};

const legacySamples: Record<string, unknown[]> = {
  fast_devices: [4, { bridge: 3, from: true, past: false, peer: true }],
  fast_path: [0, { until: 5n, udp: true, tcp: false }],
  attempts: [samples.attempts[0], { ...samples.attempts[1], service: undefined }],
  ejected: [samples.ejected[0], { ...samples.ejected[1], lasting: undefined }],
};

describe("the map layouts", () => {
  it.each(Object.entries(samples))("%s has the same fields in C and TypeScript", (name, entry) => {
    const cases = [
      { types: typesOf(name), sample: conntrackSamples[name] ?? entry },
      { types: typesOf(name, legacyShapes), sample: legacySamples[name] ?? entry },
    ].filter(({ types }) => types[0]);
    expect(cases).not.toEqual([]);
    for (const { types, sample } of cases)
      expect(types.map((type, i) => roundTrip(type, sample[i]))).toEqual(sample);
  });

  it("have no hidden padding in a key", () => {
    const holes = (type?: CType): number =>
      type?.kind === "struct"
        ? type.fields.reduce((left, f) => left - f.type.size + holes(f.type), type.size)
        : 0;
    expect(
      [...shapes, ...legacyShapes].filter((shape) => holes(shape.key) > 0).map((shape) => shape.name),
    ).toEqual([]);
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
