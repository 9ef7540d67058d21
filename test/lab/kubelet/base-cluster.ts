import { bareEnv, type Host } from "../host.ts";
import type { Process } from "../process.ts";
import type { Sandbox } from "../sandbox.ts";
import type { KubeletNode } from "./node.ts";

/** For every helm install. The size of conntrack's table belongs to the whole machine. */
export const KEEP_CONNTRACK_SIZE = "--set=config.conntrack.maxPerCore=0";

export interface ClusterParts {
  readonly sandbox: Sandbox;
  readonly nodes: readonly KubeletNode[];
  readonly outside: Host;
  /** Where the administrator's programs run. */
  readonly workstation: Host;
  readonly kubeconfig: string;
}

/** A cluster of real kubelets, as its administrator sees it. */
export class BaseCluster {
  readonly nodes: readonly KubeletNode[];
  readonly outside: Host;

  constructor(protected readonly parts: ClusterParts) {
    this.nodes = parts.nodes;
    this.outside = parts.outside;
  }

  get nodeA(): KubeletNode {
    return this.node("node-a");
  }

  get nodeB(): KubeletNode {
    return this.node("node-b");
  }

  node(name: string): KubeletNode {
    const node = this.nodes.find((candidate) => candidate.name === name);
    if (!node) throw new Error(`This cluster has no ${name}.`);
    return node;
  }

  /** Starts a program with the administrator's kubeconfig. */
  spawn(...command: string[]): Process {
    const { sandbox, workstation, kubeconfig } = this.parts;
    return workstation.spawn(command, {
      env: { ...bareEnv(), HOME: sandbox.folder, KUBECONFIG: kubeconfig },
    });
  }

  kubectl(...args: string[]): Promise<string> {
    return this.spawn("kubectl", ...args).output();
  }

  helm(...args: string[]): Promise<string> {
    return this.spawn("helm", "--namespace=kube-system", ...args).output();
  }

  async apply(...objects: object[]): Promise<void> {
    const stream = objects.map((object) => JSON.stringify(object)).join("\n");
    await this.spawn("kubectl", "apply", "--filename=-").output(stream);
  }

  /** What a person would look at first after a failure. */
  async describe(): Promise<string> {
    const logs = "logs -n kube-system -l app.kubernetes.io/name=fairlead --all-containers --prefix --tail=20";
    const asked = ["get pods -A -o wide", "events -A --types=Warning", logs];
    const answers = [
      ...asked.map((line) => this.kubectl(...line.split(" "))),
      ...this.nodes.map((node) => node.complaints()),
    ];
    return (await Promise.all(answers.map((answer) => answer.catch(String)))).join("\n");
  }

  close(): Promise<void> {
    return this.parts.sandbox.close();
  }
}
