/** Whether the twins agree on a path, but for the differences that docs/kube-proxy.md lists. */
import { nodeOf, type Path } from "./paths.ts";
import { type BackendName, backendHosts } from "./states.ts";
import type { Outcomes } from "./twins.ts";

export interface Seen {
  readonly fairlead: Outcomes;
  readonly kubeProxy: Outcomes;
  /** kube-proxy at the path's `reference`. */
  readonly reference: Outcomes;
}

interface Outcome {
  readonly text: string;
  /** With its port. */
  readonly backend: string | undefined;
  readonly host: BackendName | undefined;
  readonly client: string | undefined;
}

export function parse(text: string): Outcome {
  const [, backend, host, client] = /^((.+):\d+) sees (.+)$/.exec(text) ?? [];
  return { text, backend, host: host as BackendName | undefined, client };
}

const isNode = (name: string | undefined) => name === "node-a" || name === "node-b";

/** Whether the client is a pod or a process of the node that picks the backend. */
const isInside = ({ dial, via }: Path) => dial.origin !== "outside" && nodeOf(dial.origin) === via;

/** Who the client is to the node that picks. On the way to another node, the CNI masquerades a pod. */
function arrivesAs(path: Path): string {
  const { origin } = path.dial;
  return origin === "outside" || isInside(path) ? origin : nodeOf(origin);
}

export const LOCALHOST = "localhost serves NodePorts";

/**
 * When an outcome of Fairlead's may stand for another of kube-proxy's. LOCALHOST is in `compare`.
 * The other two differences are allowed nothing:
 * - UDP flows recover after endpoints go 1, 0, 1: each probe is a new flow.
 * - A host process keeps the address that it listens on: none listens on a frontend.
 */
export const differences: Record<string, (path: Path, ours: Outcome, theirs: Outcome) => boolean> = {
  "the client's address is kept": (path, ours, theirs) => {
    if (!ours.host || ours.backend !== theirs.backend) return false;
    const pod = isInside(path) && !isNode(path.dial.origin);
    const replyReturns = pod || (!isInside(path) && backendHosts[ours.host].node === path.via);
    return replyReturns && ours.client === arrivesAs(path) && theirs.client === path.via;
  },

  "connect() fails at once in place of a drop": (path, ours, theirs) =>
    path.dial.protocol === "TCP" &&
    isInside(path) &&
    ours.text === "EHOSTUNREACH" &&
    theirs.text === "dropped",

  "another proxy's ClusterIP is passed on": ({ lacks }, ours, theirs) =>
    lacks === "this proxy" && ours.text === "passed on" && theirs.text === "dropped",
};

/** The names of the differences that it takes to explain what was seen, or undefined if they cannot. */
export function compare(path: Path, seen: Seen): Set<string> | undefined {
  const used = new Set<string>();
  const ours = [...seen.fairlead].map(parse);
  const theirs = [...seen.reference].map(parse);
  const matches = (our: Outcome, their: Outcome) => {
    if (our.text === their.text) return true;
    const name = Object.keys(differences).find((each) => differences[each]?.(path, our, their));
    if (name) used.add(name);
    return name !== undefined;
  };

  if (path.localhost) {
    if ([...seen.kubeProxy].join() !== "refused") return undefined;
    if (ours.some(({ backend }) => backend)) used.add(LOCALHOST);
  }
  if (ours.length === 0 || !ours.every((our) => theirs.some((their) => matches(our, their))))
    return undefined;
  // With affinity each keeps to one backend, but they need not pick the same.
  const complete = path.state.affinity
    ? ours.length === 1 && seen.kubeProxy.size === 1
    : theirs.every((their) => ours.some((our) => matches(our, their)));
  return complete ? used : undefined;
}
