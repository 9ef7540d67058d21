import { FAMILIES, familyOf, UNSPECIFIED, withPort } from "../model/address.ts";
import { type HostPort, NONE, type PodRecord } from "../model/records.ts";
import { DEFAULT_SETTINGS } from "./annotations.ts";
import { type Backend, backendId, type Plan, type PortPlan, transportOf } from "./plan.ts";

function planHostPort(pod: PodRecord, mapping: HostPort, podAddress: string): PortPlan {
  const family = familyOf(podAddress);
  const addr = mapping.hostIP || UNSPECIFIED[family];
  const protocol = transportOf(mapping.protocol);
  const port = mapping.hostPort;
  const backend: Backend = {
    state: "ready",
    node: "",
    addr: podAddress,
    port: mapping.containerPort,
    onThisNode: true,
    inClusterSet: true,
    inLocalSet: false,
  };
  return {
    name: {
      owner: "pod",
      namespace: pod.namespace,
      name: pod.name,
      port: withPort(addr, port),
      protocol,
      ipVersion: family === "IPv4" ? 4 : 6,
    },
    frontends: [
      {
        addr,
        port,
        protocol,
        match: "host_port",
        kind: "host_port",
        inside: "cluster",
        outside: "cluster",
        hasSourceRanges: false,
        hasExternalRanges: false,
      },
    ],
    backends: new Map([[backendId(backend), backend]]),
    ranges: NONE,
    externalRanges: NONE,
    affinitySeconds: 0,
    settings: DEFAULT_SETTINGS,
    podsLackPort: false,
  };
}

/** As with portmap, a hostIP, even an unspecified one, limits the mapping to its own family. */
export function planHostPorts(pod: PodRecord): Plan {
  const { namespace, name, uid, created, deleting } = pod;
  const addresses = FAMILIES.flatMap((family) => pod.addresses.find((a) => familyOf(a) === family) ?? []);
  const ports = pod.hostPorts.flatMap((mapping) =>
    addresses
      .filter((address) => !mapping.hostIP || familyOf(mapping.hostIP) === familyOf(address))
      .map((address) => planHostPort(pod, mapping, address)),
  );
  return { owner: { kind: "Pod", namespace, name, uid, created, deleting }, ports, notices: NONE };
}
