import { rangesIn } from "../../datapath/maps/port-blocks.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { familyOf, isLoopback, UNSPECIFIED } from "../../model/address.ts";
import { SOURCE_RANGES_ANNOTATION } from "../../model/records.ts";
import type { Backend, BackendSet } from "../../plan/plan.ts";
import { RANGES_PORT_NAME } from "../../plan/port-ranges.ts";
import { showSpan } from "../../plan/port-spans.ts";
import { KIND_NAMES, ownerNames, ownerOf, type Port, type StoredFrontend } from "../shared/ports.ts";
import type { Dialled, Explanation } from "./explanation.ts";

/** Puts a decision of the datapath into words, with its likely cause and a remedy. It decides nothing. */

export type Outcome = Pick<Explanation, "verdict" | "problem" | "cause" | "remedy">;

const SERVED: Outcome = { verdict: "served", cause: null, remedy: null };

export function notOurs(cause: string, remedy: string): Outcome {
  return { verdict: "not ours", cause, remedy };
}

/** A frontend that has this port on some address of a node. */
function onSomeNodeAddress(tables: Tables, dialled: Dialled): StoredFrontend | undefined {
  const any = { ...dialled, addr: UNSPECIFIED[familyOf(dialled.addr)] };
  const keys = [
    { ...dialled, match: "host_port" },
    { ...any, match: "node_port" },
    { ...any, match: "host_port" },
  ] as const;
  return keys.flatMap((key) => {
    const entry = tables.frontends.get(key);
    return entry ? [{ ...key, ...entry }] : [];
  })[0];
}

function whyNotThisPort(tables: Tables, dialled: Dialled, twins: readonly StoredFrontend[]): Outcome {
  const owner = (frontend: StoredFrontend): string => `${ownerNames(tables)(frontend.service)}`;
  const [twin] = twins;
  if (twin)
    return notOurs(
      `${owner(twin)} has this port only for ${twins.map(({ protocol }) => protocol).join(" and ")}.`,
      `Ask for ${dialled.port}/${twin.protocol}, or add the port to it.`,
    );
  const declared = Array.from(
    tables.frontends.entries(),
    ([key, entry]): StoredFrontend => ({ ...key, ...entry }),
  );
  const others = [
    ...declared.filter(({ match }) => match === "address"),
    ...rangesIn(tables.port_ranges.entries()),
  ].filter(({ addr }) => addr === dialled.addr);
  const withRanges = [...tables.names.entries()]
    .filter(([, { port }]) => port === RANGES_PORT_NAME)
    .map(([, name]) => ownerOf(name));
  const withheld = others.some(({ spans }) => spans)
    ? undefined
    : others.map(owner).find((name) => withRanges.includes(name));
  if (withheld)
    return notOurs(
      `The port ranges of ${withheld} do not apply to ${dialled.addr}: a Node has that address, or the Nodes are not known.`,
      "Give the Service a VIP. Its Events and the agent's log say more.",
    );
  const ports = others.map(
    (other) => `${other.spans?.map(showSpan).join() ?? other.port}/${other.protocol} (${owner(other)})`,
  );
  if (ports.length > 0)
    return notOurs(
      `${dialled.addr} has only these ports: ${ports.sort().join(", ")}.`,
      "Dial the Service's port, not its targetPort.",
    );
  return notOurs(
    "No frontend has this address and port, so it is left to the kernel.",
    "See `fairlead services` for those that there are.",
  );
}

/** `twins` are the frontends that other protocols would get, and `reason` the drop reason or "none". */
export function whyNoFrontend(
  tables: Tables,
  dialled: Dialled,
  twins: readonly StoredFrontend[],
  reason: string,
): Outcome {
  if (reason === "undeclared_port") return { ...whyNotThisPort(tables, dialled, twins), verdict: "refused" };
  if (reason === "unallocated_address") {
    return {
      verdict: "dropped",
      cause: `${dialled.addr} is in a ServiceCIDR, and is no Service's ClusterIP.`,
      remedy:
        "See `fairlead services` for those that there are. If a host has it, pass --guard-service-range=false.",
    };
  }
  const near = onSomeNodeAddress(tables, dialled);
  const owner = (frontend: StoredFrontend): string => `${ownerNames(tables)(frontend.service)}`;
  if (near && (isLoopback(dialled.addr) || tables.addresses.get(dialled.addr))) {
    return notOurs(
      `Port ${dialled.port} is a ${KIND_NAMES[near.kind]} of ${owner(near)}, but those are turned off on ${dialled.addr}.`,
      "Check --nodeport-addresses, --iptables-localhost-nodeports and --localhost-hostports.",
    );
  }
  if (near) {
    return notOurs(
      `Port ${dialled.port} is a ${KIND_NAMES[near.kind]} of ${owner(near)}, but ${dialled.addr} is not this node's address.`,
      "If it is another node's, that node decides: run this command there.",
    );
  }
  if (tables.cluster_ips.get(dialled.addr) === "left_alone" && twins.length === 0) {
    return notOurs(
      `${dialled.addr} is the ClusterIP of a Service that is another proxy's, or that could not be programmed.`,
      "Check its label service.kubernetes.io/service-proxy-name, and its Events.",
    );
  }
  return whyNotThisPort(tables, dialled, twins);
}

export function whyNotEligible(backend: Backend, set: BackendSet, split: string | null): string {
  if (backend.state === "down" || backend.state === "serving") return "not ready";
  if (set === "local" && !backend.onThisNode) return "on another node, and the policy is Local";
  if (backend.state === "terminating") return "terminating, and others are ready";
  const hints = "topology hints keep it for other nodes";
  return /=0(,|$)/.test(split ?? "") ? `its Service has weight 0 in the split, or ${hints}` : hints;
}

/** The Service's own selector plays no part then. */
export function splitHasNoBackend({ name }: Port, split: string): Outcome {
  return {
    verdict: "refused",
    problem: undefined,
    cause: `${ownerOf(name)} has the split ${split}, and no target with a weight has a usable endpoint for this port.`,
    remedy: "Check the targets' names, and that their ports have the same names. Then explain each target.",
  };
}

function refusal({ name, backends, entry }: Port): Outcome {
  const [verdict, service] = ["refused", ownerOf(name)] as const;
  if (backends.length > 0) {
    const cause = `None of the endpoints of ${service} is ready.`;
    return { verdict, problem: "not_ready", cause, remedy: "Check the pods' readiness probes." };
  }
  if (entry?.podsLackPort) {
    return {
      verdict,
      problem: "no_such_port",
      cause: `${service} has pods, but none of them has the targetPort of this port.`,
      remedy:
        "Give a container's port the targetPort's name and protocol, or set the targetPort to a number.",
    };
  }
  return {
    verdict,
    problem: "no_pods",
    cause: `${service} has no endpoints: its selector matches no pod that has an address.`,
    remedy: "Compare the selector with the labels of the pods in its namespace.",
  };
}

function noLocalBackend(frontend: StoredFrontend, { name, backends }: Port): Outcome {
  const internal = frontend.kind === "cluster_ip";
  const usable = backends.filter((backend) => backend.inClusterSet || backend.state === "ready");
  const nodes = new Set(usable.map(({ node }) => node || "an unnamed node"));
  return {
    verdict: "dropped",
    cause: `${ownerOf(name)} has ${internal ? "internal" : "external"}TrafficPolicy Local and no ready pod on this node. Its pods are on ${[...nodes].join(", ")}.`,
    remedy: internal
      ? "Run it as a DaemonSet, or use Cluster."
      : "Send traffic there, run it as a DaemonSet, or use Cluster with the annotation fairlead/client-address=keep: every node then answers, and the pod still sees its client.",
  };
}

const UNREACHABLE: Readonly<Record<string, readonly [cause: string, remedy: string]>> = {
  no_route: ["this node has no route to it", "Check the CNI's routes."],
};

export function whyUnreachable(reason: string): string {
  return UNREACHABLE[reason]?.[0] ?? reason;
}

function outsideExternalRanges({ name, externalRanges }: Port, client: string | undefined): Outcome {
  const annotation = `the annotation ${SOURCE_RANGES_ANNOTATION} of ${ownerOf(name)}`;
  if (externalRanges.length > 0) {
    const cause = `${client} is not in ${annotation}: ${externalRanges.join(", ")}.`;
    return { verdict: "dropped", cause, remedy: "Add the client's range to it." };
  }
  return {
    verdict: "dropped",
    cause: `No IPv${name.ipVersion} client is admitted by ${annotation}: it has no such range, or cannot be read.`,
    remedy: "Correct it. The Service's Events say what cannot be read.",
  };
}

/** For a client whose address is not known. */
function servedToSome(frontend: StoredFrontend, port: Port): Outcome {
  if (frontend.hasExternalRanges && port.externalRanges.length === 0)
    return outsideExternalRanges(port, undefined);
  const lists = [frontend.hasSourceRanges && port.ranges, frontend.hasExternalRanges && port.externalRanges];
  const ranges = lists.flatMap((list) => (list ? list.join(", ") : [])).join(", and also in ");
  return ranges === ""
    ? SERVED
    : {
        ...SERVED,
        cause: `Only for clients in ${ranges}.`,
        remedy: "Give the client's address with --from.",
      };
}

/** `reason` is the drop reason that a new connection would get, or "none". */
export function outcomeOf(
  reason: string,
  frontend: StoredFrontend,
  port: Port,
  client: string | undefined,
): Outcome {
  const ranges = port.ranges.join(", ");
  switch (reason) {
    case "none":
      return client === undefined ? servedToSome(frontend, port) : SERVED;
    case "external_range":
      return outsideExternalRanges(port, client);
    case "source_range":
      return {
        verdict: "dropped",
        cause: `${client} is not in the loadBalancerSourceRanges of ${ownerOf(port.name)}: ${ranges}.`,
        remedy: "Add the client's range to them.",
      };
    case "no_backend":
      return refusal(port);
    case "no_local_backend":
      return noLocalBackend(frontend, port);
    default:
      return {
        verdict: "dropped",
        cause: `No backend of ${ownerOf(port.name)} can be reached: ${whyUnreachable(reason)}.`,
        remedy: UNREACHABLE[reason]?.[1] ?? null,
      };
  }
}
