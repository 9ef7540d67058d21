import { join } from "node:path";
import { Agent, type AgentOptions } from "./agent.ts";
import { type Family, families, familyOf, ipv4, type Pair } from "./family.ts";
import { Host } from "./host.ts";
import { baseSettings } from "./network/links.ts";
import { buildNetwork, hostSpec, type Network, type Wiring } from "./network/network.ts";
import type { Node, Pod } from "./network/node.ts";
import { nodeObject } from "./objects/build.ts";
import { HostPort, type HostPortOptions } from "./objects/host-port.ts";
import { Manifests } from "./objects/manifests.ts";
import { Service, type ServiceOptions } from "./objects/service.ts";
import type { ApiObject, Store } from "./objects/store.ts";
import { Writer } from "./objects/writer.ts";
import { Sandbox } from "./sandbox.ts";

export interface LabOptions extends Wiring {
  /** False disables IPv6 on the nodes and in their pods. */
  readonly ipv6?: boolean;
  /** An `ApiServer`, which several labs may share. By default the agents read a manifests file. */
  readonly store?: Store;
  /** Options for the agent of each node, or false to start none. */
  readonly agents?: AgentOptions | false;
}

/** Two nodes with their pods and agents, a router and an outside host. See network/network.ts. */
export class Lab implements Network {
  readonly router: Host;
  readonly outside: Host;
  readonly nodeA: Node;
  readonly nodeB: Node;
  readonly podOnA: Pod;
  readonly podOnB: Pod;
  /** A second pod on node-a, to dial from. */
  readonly client: Pod;
  readonly nodes: readonly Node[];
  readonly families: readonly Family[];
  /** For a test's own files. It goes with the lab. */
  readonly folder: string;
  readonly #agents = new Map<Node, Agent>();
  readonly #writer: Writer;

  private constructor(
    private readonly sandbox: Sandbox,
    network: Network,
    readonly store: Store,
    private readonly agentOptions: AgentOptions,
  ) {
    this.router = network.router;
    this.outside = network.outside;
    this.nodeA = network.nodeA;
    this.nodeB = network.nodeB;
    this.podOnA = network.podOnA;
    this.podOnB = network.podOnB;
    this.client = network.client;
    this.nodes = network.nodes;
    this.families = this.nodeA.families;
    this.folder = sandbox.folder;
    this.#writer = new Writer(store, () => [...this.#agents.values()].filter((agent) => !agent.stopped));
  }

  static async start({ ipv6 = true, store, agents = {}, ...wiring }: LabOptions = {}): Promise<Lab> {
    const sandbox = new Sandbox();
    try {
      const network = await buildNetwork(sandbox, wiring, ipv6 ? families : [ipv4]);
      const lab = new Lab(
        sandbox,
        network,
        store ?? new Manifests(join(sandbox.folder, "objects.json")),
        agents || {},
      );
      await lab.store.connect(lab.router);
      await lab.#writer.write({ apply: lab.nodes.map(nodeObject) });
      if (agents) await Promise.all(lab.nodes.map((node) => lab.startAgent(node)));
      return lab;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  /** The agent that was last started on a node. */
  agent(node: Node): Agent {
    const agent = this.#agents.get(node);
    if (!agent) throw new Error(`No agent was started on ${node.name}.`);
    return agent;
  }

  /** Starts an agent, and does not wait for it. Later changes wait for it until it is stopped. */
  spawnAgent(node: Node, options: AgentOptions = {}): Agent {
    const agent = new Agent(node, { source: this.store.agentFlags, ...this.agentOptions, ...options });
    this.#agents.set(node, agent);
    return agent;
  }

  /** Starts an agent and waits for its /healthz. */
  async startAgent(node: Node, options: AgentOptions = {}): Promise<Agent> {
    const agent = this.spawnAgent(node, options);
    await agent.healthy();
    return agent;
  }

  /** Makes a Service and its slices, starts servers on its backends, and waits for the agents. */
  async service(options: ServiceOptions = {}): Promise<Service> {
    const service = new Service(this.#writer, this.store.allocator, { families: this.families, ...options });
    await service.update();
    return service;
  }

  /** Declares a hostPort for a pod, starts a server in it, and waits for the agents. */
  async hostPort(options: HostPortOptions): Promise<HostPort> {
    const hostPort = new HostPort(this.#writer, this.store.allocator, options);
    await hostPort.setPod(options.pod);
    return hostPort;
  }

  /** Makes a pod and waits for the agents. `node.addPod` does not wait. */
  async addPod(node: Node, name?: string): Promise<Pod> {
    const pod = await node.addPod(name);
    await this.#writer.sync({ pods: false });
    return pod;
  }

  /** Makes a host that no socket hook sees. The caller wires it and gives it these addresses. */
  async addHost(name: string, addresses: Pair): Promise<Host> {
    const host = new Host(await hostSpec(this.sandbox, name, addresses));
    await Promise.all([host.sysctl(baseSettings(host)), host.ip("link set lo up")]);
    return host;
  }

  /** Writes objects as they are, and waits for the agents to program Services, slices and Pods. */
  apply(...objects: ApiObject[]): Promise<void> {
    return this.#writer.change({ apply: objects });
  }

  delete(...objects: ApiObject[]): Promise<void> {
    return this.#writer.change({ delete: objects });
  }

  /** Waits for the agents after a change that was made some other way. */
  sync(): Promise<void> {
    return this.#writer.sync({ pods: true });
  }

  /** Has the router send an address to a node, as a load balancer or a BGP speaker would. */
  route(address: string, node: Node): Promise<void> {
    return this.router.ip(`route replace ${address} via ${node.address(familyOf(address))}`);
  }

  async close(): Promise<void> {
    await this.sandbox.close();
    if (!(this.store instanceof Manifests)) await this.#writer.deleteAll();
  }
}
