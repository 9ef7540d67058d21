/** One Service through its states: its API objects, and the frontends that they ask for. */
import type { V1ServiceSpec } from "@kubernetes/client-node";
import type { Allocator } from "../../lab/addresses.ts";
import { type Family, families, type Pair } from "../../lab/family.ts";
import { serviceObject } from "../../lab/objects/build.ts";
import { type ApiObject, keyOf, type Store } from "../../lab/objects/store.ts";
import { backendHosts, type Endpoint, PORTS, type State } from "./states.ts";

export type Kind = "ClusterIP" | "externalIP" | "load balancer IP" | "NodePort";

const labelled = (label: string | undefined) => (label ? { [label]: "other" } : {});
export const hasClusterIP = ({ type }: State) => type !== "Headless" && type !== "ExternalName";
const hasNodePorts = ({ type }: State) => type === "NodePort" || type === "LoadBalancer";

/** The kinds of frontend worth dialling, which includes those that a proxy must leave alone. */
export function kindsOf(state: State): Kind[] {
  return [
    "ClusterIP",
    ...(hasNodePorts(state) ? (["NodePort"] as const) : []),
    ...(state.externalIPs ? (["externalIP"] as const) : []),
    ...(state.type === "LoadBalancer" ? (["load balancer IP"] as const) : []),
  ];
}

/** The API server allows neither a new primary family nor a ClusterIP to come or go. */
function canBecome(old: State, state: State): boolean {
  return hasClusterIP(old) && hasClusterIP(state) && old.families[0] === state.families[0];
}

function endpointObject(endpoint: Endpoint, family: Family) {
  const { host, secondAddress, conditions, hints, hasNodeName } = endpoint;
  const hosts = secondAddress && secondAddress !== host ? [host, secondAddress] : [host];
  return {
    addresses: hosts.map((name) => backendHosts[name].addresses[family.name]),
    nodeName: hasNodeName ? backendHosts[host].node : undefined,
    conditions,
    hints,
  };
}

export class Subject {
  readonly name: string;
  readonly addresses: Readonly<Record<Exclude<Kind, "NodePort">, Pair>>;
  readonly #nodePorts: Readonly<Record<53 | 80 | "health", number>>;
  #state: State | undefined;
  #written: ApiObject[] = [];

  constructor(private readonly store: Store) {
    const allocator: Allocator = store.allocator;
    this.name = `subject-${allocator.serial()}`;
    this.addresses = {
      ClusterIP: allocator.clusterIP(),
      externalIP: allocator.externalIP(),
      "load balancer IP": allocator.externalIP(),
    };
    this.#nodePorts = { 53: allocator.nodePort(), 80: allocator.nodePort(), health: allocator.nodePort() };
  }

  nodePort(port: 53 | 80): number {
    return this.#nodePorts[port];
  }

  /** Writes a state to the API server. Undefined deletes the Service. */
  async become(state: State | undefined): Promise<void> {
    const objects = state ? [this.#service(state), ...this.#slices(state)] : [];
    const anew = !(this.#state && state && canBecome(this.#state, state));
    const kept = this.#written.filter(
      (old) => !(anew && old.kind === "Service") && objects.some((object) => keyOf(object) === keyOf(old)),
    );
    const unchanged = new Set(kept.map((old) => JSON.stringify(old)));
    await this.store.delete(...this.#written.filter((old) => !kept.includes(old)));
    await this.store.apply(...objects.filter((object) => !unchanged.has(JSON.stringify(object))));
    [this.#state, this.#written] = [state, objects];
  }

  #service(state: State): ApiObject {
    const object = serviceObject(this.name, this.#spec(state), labelled(state.skipLabel));
    if (state.type !== "LoadBalancer") return object;
    const ingress = families.map(({ name }) =>
      state.ingress === "hostname"
        ? { hostname: `${name.toLowerCase()}.example.com` }
        : {
            ip: this.addresses["load balancer IP"][name],
            ipMode: state.ingress === "no mode" ? undefined : state.ingress,
          },
    );
    return { ...object, status: { loadBalancer: { ingress } } };
  }

  #spec(state: State): V1ServiceSpec {
    const balanced = state.type === "LoadBalancer";
    const allocate = hasNodePorts(state) && (!balanced || state.allocateNodePorts);
    const ports = state.ports.map(({ name, port, protocol }) => ({
      name: portName(state, name),
      port,
      protocol,
      targetPort: name,
      nodePort: allocate ? this.nodePort(port) : undefined,
    }));
    // Both families, whatever the Service has: the others must be ignored.
    const externalIPs = state.externalIPs ? Object.values(this.addresses.externalIP) : undefined;
    if (state.type === "ExternalName")
      return { type: state.type, externalName: "example.com", ports, externalIPs };
    if (state.type === "Headless") return { clusterIP: "None", ports, externalIPs };

    const clusterIPs = state.families.map(({ name }) => this.addresses.ClusterIP[name]);
    const local = state.externalTrafficPolicy === "Local";
    return {
      type: state.type,
      clusterIP: clusterIPs[0],
      clusterIPs,
      ipFamilies: state.families.map(({ name }) => name),
      ipFamilyPolicy: clusterIPs.length > 1 ? "RequireDualStack" : "SingleStack",
      ports,
      externalIPs,
      internalTrafficPolicy: state.internalTrafficPolicy,
      externalTrafficPolicy: hasNodePorts(state) || externalIPs ? state.externalTrafficPolicy : undefined,
      sessionAffinity: state.affinity ? "ClientIP" : "None",
      ...(balanced && {
        allocateLoadBalancerNodePorts: allocate,
        loadBalancerSourceRanges: [...state.sourceRanges],
        healthCheckNodePort: local ? this.#nodePorts.health : undefined,
      }),
    };
  }

  #slices(state: State): ApiObject[] {
    const slice = (index: number, addressType: string, endpoints: readonly object[]): ApiObject => ({
      apiVersion: "discovery.k8s.io/v1",
      kind: "EndpointSlice",
      metadata: {
        name: `${this.name}-${addressType.toLowerCase()}-${index}`,
        namespace: "default",
        labels: { "kubernetes.io/service-name": this.name, ...labelled(state.slices[index]?.skipLabel) },
      },
      addressType,
      ports: slicePorts(state, index),
      endpoints,
    });
    const slices = state.families.flatMap((family) =>
      [0, 1].flatMap((index) => {
        const held = state.endpoints[family.name].filter((endpoint) => endpoint.slices.includes(index));
        const endpoints = held.map((endpoint) => endpointObject(endpoint, family));
        return index === 0 || held.length > 0 ? slice(index, family.name, endpoints) : [];
      }),
    );
    return state.fqdnSlice ? [...slices, slice(0, "FQDN", [{ addresses: ["db.example.com"] }])] : slices;
  }
}

function portName(state: State, name: string): string {
  return state.unnamed && state.ports.length === 1 && state.ports[0]?.name === name ? "" : name;
}

function slicePorts(state: State, index: number): object[] {
  return PORTS.flatMap(({ name, protocol }, i) => {
    const target = state.slices[index]?.targets[i];
    const port = { name: portName(state, name), protocol };
    if (target === "absent") return [];
    if (target === "no number") return port;
    if (target === "other protocol")
      return { ...port, protocol: protocol === "TCP" ? "UDP" : "TCP", port: 8080 };
    return { ...port, port: target };
  });
}
