/** Whether the Services that answered a node before its move still do. */

import type { V1Service } from "@kubernetes/client-node";
import { Fault } from "../../fault.ts";
import { withPort } from "../../model/address.ts";
import { firstFew } from "../../model/text.ts";
import type { ClusterNode } from "../cluster.ts";
import { type Kubectl, parseAnswer } from "../kubectl.ts";

/** Runs a command in the node's privileged pod. */
export type Exec = (command: readonly string[]) => Promise<string>;
/** For each client, whether each target has answered it. */
type Answers = Record<string, Record<string, boolean>>;

const OF_EACH_KIND = 10;
/** One dead pod among a Service's endpoints is no fault of the move. */
const ATTEMPTS = 6;
const API_SERVICE = "default/kubernetes";

const nameOf = ({ metadata }: V1Service): string => `${metadata?.namespace}/${metadata?.name}`;

/** The API server's, the cluster's DNS, and some others with and without a NodePort. */
export async function sampleServices(kubectl: Kubectl): Promise<V1Service[]> {
  const { items } = await kubectl.json<{ items: V1Service[] }>(["get", "services", "--all-namespaces"]);
  const served = items.filter(({ spec }) => spec?.clusterIP && spec.clusterIP !== "None");
  const having = (test: (port: { port: number; nodePort?: number }) => unknown): V1Service[] =>
    served.filter(({ spec }) => spec?.ports?.some(test)).slice(0, OF_EACH_KIND);
  return [
    ...new Set([
      ...served.filter((service) => nameOf(service) === API_SERVICE),
      ...having(({ port }) => port === 53),
      ...having(({ nodePort }) => nodePort),
      ...having(({ nodePort }) => !nodePort),
    ]),
  ];
}

function targetsOf({ spec }: V1Service, { address }: ClusterNode): string[] {
  const tcp = spec?.ports?.find(({ protocol }) => protocol === "TCP");
  const hasDns = spec?.ports?.some(({ protocol, port }) => protocol === "UDP" && port === 53);
  return [
    ...(spec?.clusterIPs ?? []).flatMap((ip) => [
      ...(tcp ? [withPort(ip, tcp.port)] : []),
      ...(hasDns ? [`${withPort(ip, 53)}/dns`] : []),
    ]),
    ...(tcp?.nodePort && address ? [withPort(address, tcp.nodePort)] : []),
  ];
}

export class ServiceCheck {
  readonly #exec: Exec;
  /** The Service of each target. */
  readonly #names: ReadonlyMap<string, string>;
  #answered: { client: string; target: string }[] = [];

  constructor(services: readonly V1Service[], node: ClusterNode, exec: Exec) {
    this.#exec = exec;
    this.#names = new Map(
      services.flatMap((service) => targetsOf(service, node).map((each) => [each, nameOf(service)])),
    );
  }

  /** Returns whether the API server's Service has answered the node, as it must. */
  async before(): Promise<boolean> {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      this.#answered = Object.entries(await this.#dial()).flatMap(([client, answers]) =>
        Object.keys(answers).flatMap((each) => (answers[each] ? { client, target: each } : [])),
      );
      if (this.#answered.some((each) => this.#names.get(each.target) === API_SERVICE)) return true;
    }
    return false;
  }

  /** The Services that `before` got no answer from, and that `after` therefore cannot judge. */
  get silent(): string[] {
    const answered = new Set(this.#answered.map((each) => this.#names.get(each.target)));
    return [...new Set(this.#names.values())].filter((name) => !answered.has(name));
  }

  /** Gives how many Services it has checked. Throws a Fault that names those which no longer answer. */
  async after(): Promise<number> {
    let silent = this.#answered;
    for (let attempt = 0; attempt < ATTEMPTS && silent.length > 0; attempt++) {
      const answers = await this.#dial();
      silent = silent.filter((each) => answers[each.client]?.[each.target] === false);
    }
    const lost = silent.map(
      (each) => `${this.#names.get(each.target)} at ${each.target} from ${each.client}`,
    );
    if (lost.length > 0)
      throw new Fault(`These answered before the move, and do not now: ${firstFew(lost)}.`);
    return new Set(this.#answered.map((each) => this.#names.get(each.target))).size;
  }

  async #dial(): Promise<Answers> {
    return parseAnswer<Answers>(await this.#exec(["fairlead", "dial", ...this.#names.keys()]));
  }
}
