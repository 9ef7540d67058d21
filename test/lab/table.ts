/** Every way to reach a backend: each kind of frontend, from each origin that it serves. */
import type { Family } from "./family.ts";
import type { Host } from "./host.ts";
import type { Lab } from "./lab.ts";
import type { Service } from "./objects/service.ts";

export interface Path<Target> {
  readonly name: string;
  readonly origin: "pod" | "node" | "localhost" | "outside";
  from(lab: Lab): Host;
  to(lab: Lab, target: Target, family: Family): [address: string, port: number];
}

type Frontend<Target> = Path<Target>["to"];

const clients = {
  pod: { label: "a pod", from: (lab: Lab) => lab.client },
  node: { label: "the node", from: (lab: Lab) => lab.nodeA },
  localhost: { label: "the node's localhost", from: (lab: Lab) => lab.nodeA },
  outside: { label: "outside", from: (lab: Lab) => lab.outside },
};

function paths<Target>(
  frontend: string,
  origins: Path<Target>["origin"][],
  to: Frontend<Target>,
): Path<Target>[] {
  return origins.map((origin) => ({
    name: `${frontend} from ${clients[origin].label}`,
    origin,
    from: clients[origin].from,
    to,
  }));
}

const everywhere: Path<unknown>["origin"][] = ["pod", "node", "outside"];

/** For a LoadBalancer Service with externalIPs. Clients in the cluster are on node-a. */
export const servicePaths: readonly Path<Service>[] = [
  ...paths<Service>("ClusterIP", ["pod", "node"], (_, web, family) => [web.clusterIP(family), web.port]),
  ...paths<Service>("NodePort", ["localhost"], (_, web, family) => [family.loopback, web.nodePort]),
  ...paths<Service>("NodePort of node-a", everywhere, (lab, web, family) => [
    lab.nodeA.address(family),
    web.nodePort,
  ]),
  ...paths<Service>("NodePort of node-b", everywhere, (lab, web, family) => [
    lab.nodeB.address(family),
    web.nodePort,
  ]),
  ...paths<Service>("externalIP", everywhere, (_, web, family) => [web.externalIP(family), web.port]),
  ...paths<Service>("load balancer IP", everywhere, (_, web, family) => [
    web.loadBalancerIP(family),
    web.port,
  ]),
];

/** For the hostPort of a pod on node-a. */
export const hostPortPaths: readonly Path<{ port: number }>[] = [
  ...paths<{ port: number }>("hostPort", ["localhost"], (_, { port }, family) => [family.loopback, port]),
  ...paths<{ port: number }>("hostPort", everywhere, (lab, { port }, family) => [
    lab.nodeA.address(family),
    port,
  ]),
];

/** For the hostPort of a pod on node-b. */
export const remoteHostPortPaths: readonly Path<{ port: number }>[] = paths(
  "another node's hostPort",
  ["pod", "node"],
  (lab, { port }, family) => [lab.nodeB.address(family), port],
);

/** Where a backend can be, as seen from node-a. */
export const places = [
  { name: "a pod on this node", backend: (lab: Lab): Host => lab.podOnA },
  { name: "a pod on another node", backend: (lab: Lab): Host => lab.podOnB },
  { name: "the host network of this node", backend: (lab: Lab): Host => lab.nodeA },
  { name: "the host network of another node", backend: (lab: Lab): Host => lab.nodeB },
] as const;
