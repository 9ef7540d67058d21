/** The Services of a benchmark cluster, with slices as the EndpointSlice controller writes them. */
import { inExternalRange, inPodRange, inServiceRange } from "../test/lab/addresses.ts";
import { families, ipv4, type Pair } from "../test/lab/family.ts";
import { serviceObject, sliceObject } from "../test/lab/objects/build.ts";
import { bulkAddress, bulkClusterIP } from "../test/lab/objects/bulk.ts";
import type { ApiObject } from "../test/lab/objects/store.ts";

/** In the order that tools/server.c takes them. */
export const PORTS = { greet: 7000, echo: 7001, sink: 7002 } as const;
export const PROGRAM_PORTS = { http: 8080, dns: 5353, iperf: 5201 } as const;
export const NODE_PORT = 30001;
export const ENDPOINTS = 5;
const SLICE_SIZE = 100;

interface Member {
  readonly address: string;
  readonly node: string;
}

/** Every lab gives its first pods these addresses. */
export const POD_A: Member = { address: inPodRange(1, 2).IPv4, node: "node-a" };
export const POD_B: Member = { address: inPodRange(2, 2).IPv4, node: "node-b" };

type Port = { name: string; protocol: string; port: number; nodePort?: number };
const GREET: Port = { name: "greet", protocol: "TCP", port: PORTS.greet };
const UDP: Port = { name: "udp", protocol: "UDP", port: PORTS.echo };
const ALL: Port[] = [
  GREET,
  UDP,
  { name: "echo", protocol: "TCP", port: PORTS.echo },
  { name: "sink", protocol: "TCP", port: PORTS.sink },
];
const PROGRAMS: Port[] = Object.entries(PROGRAM_PORTS).map(([name, port]) => ({
  name,
  protocol: name === "dns" ? "UDP" : "TCP",
  port,
}));

export const range = (length: number): number[] => Array.from({ length }, (_, i) => i);

function service(name: string, clusterIP: string, ports: Port[]): ApiObject {
  const type = ports.some(({ nodePort }) => nodePort) ? "NodePort" : "ClusterIP";
  return serviceObject(name, { type, clusterIP, ports, selector: { app: name } });
}

function slice(name: string, ports: Port[], members: readonly Member[], part: number = 0): ApiObject {
  const endpoints = members.map(({ address, node }) => ({
    addresses: [address],
    conditions: { ready: true, serving: true, terminating: false },
    nodeName: node,
    targetRef: { kind: "Pod", namespace: "default", name: `${name}-${address.replaceAll(".", "-")}` },
  }));
  const object = sliceObject(name, ipv4, ports, endpoints);
  return { ...object, metadata: { ...object.metadata, name: `${name}-${part}` } };
}

/** Nothing answers at these. */
const absent = (n: number): Member => ({ address: bulkAddress(n), node: `worker-${n % 500}` });
const nameOf = (index: number): string => `service-${String(index).padStart(5, "0")}`;

/** A Service of both families that leads to a real pod. */
export interface Live {
  readonly index: number;
  readonly clusterIP: Pair;
  readonly externalIP: string;
  readonly pod: 1 | 2;
  readonly ports: Port[];
}

const live = (index: number, pod: 1 | 2, ports: Port[]): Live => ({
  index,
  clusterIP: inServiceRange(20_000 + index),
  externalIP: inExternalRange(1 + index / 10).IPv4,
  pod,
  ports,
});

/** These are spread out, since iptables tries the Services one after another. */
export const TO_POD_A: Live[] = range(20).map((i) => live(50 + 100 * i, 1, ALL));
export const TO_POD_B: Live[] = range(20).map((i) => live(40 + 100 * i, 2, ALL));
export const PROGRAMS_ON_A: Live = live(1000, 1, PROGRAMS);
export const PROGRAMS_ON_B: Live = live(1010, 2, PROGRAMS);
const LIVE: Live[] = [...TO_POD_A, ...TO_POD_B, PROGRAMS_ON_A, PROGRAMS_ON_B];

export function liveService({ index, clusterIP, externalIP, pod, ports }: Live): ApiObject[] {
  const name = nameOf(index);
  const nodeName = (pod === 1 ? POD_A : POD_B).node;
  return [
    serviceObject(name, {
      clusterIP: clusterIP.IPv4,
      clusterIPs: Object.values(clusterIP),
      ipFamilyPolicy: "RequireDualStack",
      externalIPs: [externalIP],
      ports,
    }),
    ...families.map((family) =>
      sliceObject(name, family, ports, [{ addresses: [inPodRange(pod, 2)[family.name]], nodeName }]),
    ),
  ];
}

/** Each version differs from the one before in one endpoint. */
export function plainSlice(index: number, version: number): ApiObject {
  const members = range(ENDPOINTS).map((i) => absent(index * 8 + (i === 0 ? (version % 2) * ENDPOINTS : i)));
  return slice(nameOf(index), [GREET], members);
}

/** Its one endpoint is moved from pod to pod. It is the last Service of every list. */
export const SWITCH = { name: "switch", address: bulkClusterIP(40_000) } as const;
export const switchSlice = (pod: Member): ApiObject => slice(SWITCH.name, [GREET], [pod]);

/** What a cluster of that many Services holds, but for the API server's own. */
export function clusterObjects(services: number): ApiObject[] {
  return [
    ...range(services - 3).flatMap((i) => {
      const real = LIVE.find(({ index }) => index === i);
      return real ? liveService(real) : [service(nameOf(i), bulkClusterIP(i), [GREET]), plainSlice(i, 0)];
    }),
    service("remote", bulkClusterIP(40_001), [{ ...UDP, nodePort: NODE_PORT }]),
    slice("remote", [UDP], [POD_B]),
    service(SWITCH.name, SWITCH.address, [GREET]),
    switchSlice(POD_A),
  ];
}

/** One NodePort, with so many backends on node-b that a full table leaves each with ports to spare. */
export function churnObjects(): ApiObject[] {
  const backends = range(200).map((i) => ({ address: inPodRange(2, 2 + i).IPv4, node: "node-b" }));
  return [
    service("churn", bulkClusterIP(40_001), [{ ...UDP, nodePort: NODE_PORT }]),
    slice("churn", [UDP], backends),
    service(SWITCH.name, SWITCH.address, [GREET]),
    switchSlice(POD_A),
  ];
}

export const WIDE_ENDPOINTS = 5000;
const WIDE_SLICES = WIDE_ENDPOINTS / SLICE_SIZE;

export function wideSlice(part: number, version: number): ApiObject {
  const first = 1_000_000 + part * 2 * SLICE_SIZE;
  const members = range(SLICE_SIZE).map((i) => absent(first + (i === 0 ? (version % 2) * SLICE_SIZE : i)));
  return slice("wide", [GREET], members, part);
}

export function wideService(): ApiObject[] {
  return [service("wide", bulkClusterIP(40_002), [GREET]), ...range(WIDE_SLICES).map((i) => wideSlice(i, 0))];
}
