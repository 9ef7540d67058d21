import { type Allocator, cycle } from "../addresses.ts";
import type { Agent } from "../agent.ts";
import { ipv4 } from "../family.ts";
import type { Node } from "../network/node.ts";
import { slowdown, until } from "../wait.ts";
import { podObject, serviceObject, sliceObject } from "./build.ts";
import type { ApiObject } from "./store.ts";

const PORT = 80;

/** What a marker writes through. */
interface Sink {
  write(change: { apply: ApiObject[]; delete: ApiObject[] }): Promise<void>;
}

/**
 * Tells when one node's agent has caught up. Each kind of object arrives in order, so an agent that
 * serves a marker written after a change has seen the change too. The marker's backend is the node
 * itself, at a new port and under a new name each time.
 */
export class Marker {
  readonly #name: string;
  readonly #clusterIP: string;
  readonly #nextPort = cycle(20000, 20999);
  #pod: ApiObject[] = [];

  constructor(
    private readonly node: Node,
    private readonly sink: Sink,
    private readonly allocator: Allocator,
  ) {
    this.#name = `marker-${allocator.serial()}`;
    this.#clusterIP = allocator.clusterIP().IPv4;
  }

  async pass(agent: Agent, { pods }: { pods: boolean }): Promise<void> {
    const { node } = this;
    const address = node.address(ipv4);
    const port = this.#nextPort();
    const name = `m${port}`;
    const server = await node.serve(port, { name, address, protocol: "TCP" });

    // Ports join by name, so this Service leads nowhere until this slice has come too.
    const apply = [
      serviceObject(this.#name, {
        clusterIP: this.#clusterIP,
        ports: [{ name, port: PORT, protocol: "TCP" }],
      }),
      sliceObject(
        this.#name,
        ipv4,
        [{ name, port, protocol: "TCP" }],
        [{ addresses: [address], nodeName: node.name }],
      ),
    ];
    const frontends = [{ address: this.#clusterIP, port: PORT }];
    const stale = pods ? this.#pod : [];
    if (pods) {
      const hostPort = this.allocator.hostPort();
      this.#pod = [
        podObject(`${this.#name}-${name}`, node.name, [address], [{ hostPort, containerPort: port }]),
      ];
      apply.push(...this.#pod);
      frontends.push({ address, port: hostPort });
    }

    try {
      await this.sink.write({ apply, delete: stale });
      for (const frontend of frontends) {
        await until(`the agent of ${node.name} to serve ${frontend.address}:${frontend.port}`, async () => {
          if (!agent.running) return true;
          return (
            (await node.dial(frontend.address, frontend.port, { timeout: 100 * slowdown })).backend === name
          );
        });
      }
      await agent.idle();
    } catch (error) {
      throw new Error(`${(error as Error).message} Its log ends:\n${agent.output.slice(-4000)}`);
    } finally {
      await server.close();
    }
  }
}
