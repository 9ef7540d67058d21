import type { Target } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { type NodeAddressesRecord, objectKey } from "../../model/records.ts";
import type { Store } from "../../model/store.ts";
import { MAX_NODE_NAME } from "../../plan/backends.ts";
import { hostOf, type Listener } from "./listener.ts";
import type { Outliers } from "./outliers.ts";
import type { FailoverPorts } from "./ports.ts";
import type { Prober, Reply } from "./prober.ts";
import { likeliestToAnswer, sample } from "./sample.ts";

/** The health port of Fairlead and of kube-proxy, and the kubelet's. A refusal shows life as well as an answer. */
const NODE_PORTS: readonly number[] = [10256, 10250];
const WITNESSES = 3;
const PODS_PROBED = 4;
const PODS_HEARD = 256;

export type NodeVerdict = "dead" | "alive" | "unknown";

export interface NodeCheckParts {
  readonly tables: Tables;
  readonly store: Store;
  readonly nodeName: string;
  readonly ports: FailoverPorts;
  readonly deadNodes: Outliers;
  readonly prober: Prober;
  readonly listener: Listener;
}

type Addresses = readonly string[];

/** Undefined until they are listed. Manifests have only whole Nodes. */
export function knownNodes(store: Store): ReadonlyMap<string, NodeAddressesRecord> | undefined {
  const kind = (["NodeAddresses", "NodeSummary"] as const).find((each) => store.isListed(each));
  return kind && store.all(kind);
}

function probesOf(addresses: Addresses): Target[] {
  return addresses
    .slice(0, 1)
    .flatMap((addr) => NODE_PORTS.map((port): Target => ({ addr, port, protocol: "tcp" })));
}

function showsLife(replies: ReadonlySet<Reply>): boolean {
  return replies.has("answered") || replies.has("refused");
}

/** Tells whether another node is dead, by its own address. It takes names as backends have them, cut short. */
export class NodeCheck {
  readonly #parts: NodeCheckParts;
  readonly #running = new Map<string, Promise<NodeVerdict>>();

  constructor(parts: NodeCheckParts) {
    this.#parts = parts;
  }

  /** All who ask at the same time share one check. */
  check(name: string): Promise<NodeVerdict> {
    const check = this.#running.get(name) ?? this.#check(name).finally(() => this.#running.delete(name));
    this.#running.set(name, check);
    return check;
  }

  /**
   * A firewall between the nodes may drop the probe. So some of the node's backends are probed too, nothing at all may come
   * from there meanwhile, and if the cluster has other nodes, one of them must answer the same probe.
   */
  async #check(name: string): Promise<NodeVerdict> {
    const { tables, ports, deadNodes, prober, listener } = this.#parts;
    const { addresses, others } = this.#nodes(name);
    // A dead node's address may be lost with its Node, or with the API server. Its backends can still show that it is back.
    if (addresses.length === 0 && !deadNodes.get(name)) return "unknown";
    const pods = await ports.backendsOn(name);
    const podProbes = likeliestToAnswer(
      pods.filter(({ port, protocol }) => port && protocol === "tcp"),
      PODS_PROBED,
      tables,
    );
    if (addresses.length + podProbes.length === 0) return "unknown";
    const podAddresses = [...podProbes, ...sample(pods, PODS_HEARD)].map(({ addr }) => addr);
    const hosts = Array.from(new Set([...addresses, ...podAddresses]), hostOf);
    const witnesses = sample(others, WITNESSES).flatMap(probesOf);
    return listener.during(hosts, async (heard) => {
      const [ofNode, ofPods, ofOthers] = [new Set<Reply>(), new Set<Reply>(), new Set<Reply>()];
      const lives = (): boolean => showsLife(ofNode) || ofPods.has("answered") || hosts.some(heard.served);
      await Promise.all([
        prober.ask(probesOf(addresses), ofNode, lives),
        prober.ask(podProbes, ofPods, lives),
        prober.ask(witnesses, ofOthers, () => showsLife(ofOthers) || lives()),
      ]);
      if (lives()) return "alive";
      if (ofNode.has("failed") || ofPods.has("failed")) return "unknown";
      return witnesses.length === 0 || showsLife(ofOthers) ? "dead" : "unknown";
    });
  }

  /** The addresses of the suspect, unless two Nodes fit its name, and those of each node that could be a witness. */
  #nodes(suspect: string): { addresses: Addresses; others: Addresses[] } {
    const { store, nodeName, deadNodes } = this.#parts;
    const [named, others]: [Addresses[], Addresses[]] = [[], []];
    for (const [key, { addresses }] of knownNodes(store) ?? []) {
      const name = key.slice(objectKey("", "").length);
      const short = name.slice(0, MAX_NODE_NAME);
      if (short === suspect) named.push(name === nodeName ? [] : addresses);
      else if (name !== nodeName && addresses.length > 0 && !deadNodes.get(short)) others.push(addresses);
    }
    return { addresses: (named.length === 1 && named[0]) || [], others };
  }
}
