/** One Service, a few named hosts, and the packets between them. */
import type { V1Endpoint, V1ServiceSpec } from "@kubernetes/client-node";
import { afterEach, beforeEach } from "vitest";
import { cidrKey } from "../../../src/datapath/maps/layout.ts";
import { withPort } from "../../../src/model/address.ts";
import type { Family } from "../../lab/family.ts";
import { serviceObject, sliceObject } from "../../lab/objects/build.ts";
import type { ApiObject } from "../../lab/objects/store.ts";
import { chunk, packet, SCTP, type Segment, TCP, UDP } from "../packets-support/build.ts";
import { DEVICE, type Programs } from "./support.ts";

const PROTOCOLS = { TCP, UDP, SCTP } as const;
const INIT = chunk(1, Buffer.alloc(16));
export const NODE_PORT = 30080;
/** By each name, the last byte of its address. Those below 16 are in the pods' range. */
const HOSTS = {
  pod: 1,
  here: 2,
  there: 3,
  remotePod: 4,
  outside: 20,
  node: 30,
  otherNode: 31,
  clusterIP: 40,
  externalIP: 41,
  balancer: 42,
};
export type Name = keyof typeof HOSTS;
let nextPort = 1024;

export interface Setup {
  readonly spec?: V1ServiceSpec;
  readonly annotations?: Record<string, string>;
  readonly backends?: Partial<Record<Name, Partial<V1Endpoint>>>;
}

/** For the enclosing `describe`. Each case begins with no Service. */
export function useScene(programs: Programs, family: Family) {
  const isV4 = family.name === "IPv4";
  const address = (name: Name) => (isV4 ? `10.0.0.${HOSTS[name]}` : `fd00::${HOSTS[name].toString(16)}`);
  const only = (name: Name) => `${address(name)}/${isV4 ? 32 : 128}`;
  const names = new Map(
    Object.keys(HOSTS).flatMap((name) => [
      [withPort(address(name as Name), 8080), name],
      [withPort(address(name as Name), 0), `${name}, on the same port`],
    ]),
  );
  let applied: ApiObject[] = [];

  function serve({ spec, annotations, backends = { here: {} } }: Setup = {}, ...others: ApiObject[]): void {
    const ports = Object.keys(PROTOCOLS).map((protocol) => ({ name: protocol.toLowerCase(), protocol }));
    const all: V1ServiceSpec = {
      type: "LoadBalancer",
      clusterIP: address("clusterIP"),
      externalIPs: [address("externalIP")],
      ports: ports.map((port) => ({ ...port, port: 80, nodePort: NODE_PORT })),
      ...spec,
    };
    const endpoints = Object.entries(backends).map(([name, fields]) => ({
      addresses: [address(name as Name)],
      nodeName: name === "there" ? "node-b" : "node-a",
      ...fields,
    }));
    programs.remove(applied);
    applied = [
      {
        ...serviceObject("web", all, undefined, annotations),
        status: { loadBalancer: { ingress: [{ ip: address("balancer") }] } },
      },
      sliceObject(
        "web",
        family,
        ports.map((port) => ({ ...port, port: 8080 })),
        endpoints,
      ),
      ...others,
    ];
    programs.put(applied);
    programs.settle();
  }

  function segment(from: Name, to: Name, fields: Partial<Segment> = {}): Segment {
    const dport = to === "node" || to === "otherNode" ? NODE_PORT : 80;
    return {
      src: address(from),
      dst: address(to),
      protocol: TCP,
      sport: nextPort++,
      dport,
      payload: INIT,
      ...fields,
    };
  }

  /** A client named "pod" comes in by a pod's device, and all others by an uplink. */
  function send(sent: Segment, bytes = packet(sent), priority = 0): string {
    const role = sent.src === address("pod") ? "pod" : "uplink";
    const flags = { bridgePort: false, clientsArePods: false, tunnel: false, headerless: false };
    programs.loaded.tables.devices.set(DEVICE, { role, ...flags });
    return programs.ingress(bytes, priority).replace(/^\S+/, (backend) => names.get(backend) ?? backend);
  }

  /** Each outcome of new flows in all protocols, once. */
  function outcomes(from: Name, to: Name, fields: Partial<Segment> = {}): string {
    const all = Object.values(PROTOCOLS).flatMap((protocol) =>
      Array.from({ length: 12 }, () => send(segment(from, to, { protocol, ...fields }))),
    );
    return [...new Set(all)].sort().join(", ");
  }

  beforeEach(() => {
    const { addresses, pod_cidrs, settings } = programs.loaded.tables;
    addresses.set(address("node"), { nodePorts: true, hostPorts: true });
    addresses.set(family.loopback, { nodePorts: true, hostPorts: true });
    pod_cidrs.set(cidrKey(isV4 ? "10.0.0.0/28" : "fd00::/124"), true);
    const usual = { podSockets: true, masqueradeAll: false, failover: false };
    settings.set(0, {
      ...usual,
      nodeNetns: 0n,
      udpStreamSeconds: 120,
      clientAddress: "auto",
      algorithm: "random",
    });
  });

  afterEach(() => {
    programs.remove(applied);
    programs.settle();
  });

  return { address, only, serve, segment, send, outcomes };
}
