import type { Allocator } from "../addresses.ts";
import { type Protocol, protocols } from "../family.ts";
import type { Pod } from "../network/node.ts";
import { podObject } from "./build.ts";
import { TARGET_PORT } from "./service.ts";
import type { ApiObject } from "./store.ts";
import type { Writer } from "./writer.ts";

export interface HostPortOptions {
  readonly pod: Pod;
  /** An unused one by default. */
  readonly hostPort?: number;
  readonly hostIP?: string;
  readonly containerPort?: number;
  /** TCP and UDP by default. */
  readonly protocol?: Protocol | "SCTP";
  /** False leaves it to the test to start a server in the pod. */
  readonly serve?: boolean;
}

/** A Pod object that declares a hostPort. Each change resolves once every running agent has programmed it. */
export class HostPort {
  readonly port: number;
  #object: ApiObject | undefined;

  constructor(
    private readonly writer: Writer,
    private readonly allocator: Allocator,
    private readonly options: HostPortOptions,
  ) {
    this.port = options.hostPort ?? allocator.hostPort();
  }

  /** Replaces the Pod object by a new one, as a DaemonSet's rollout does. */
  async setPod(pod: Pod): Promise<void> {
    const { hostIP, containerPort = TARGET_PORT, protocol, serve = true } = this.options;
    if (serve) await pod.backendServer(containerPort);
    const mapping = { hostIP, hostPort: this.port, containerPort };
    const ports = (protocol ? [protocol] : protocols).map((each) => ({ ...mapping, protocol: each }));
    const addresses = pod.families.map((family) => pod.address(family));
    const old = this.#object;
    this.#object = podObject(`${pod.name}-${this.allocator.serial()}`, pod.nodeName, addresses, ports);
    await this.writer.change({ delete: old ? [old] : [], apply: [this.#object] });
  }

  async delete(): Promise<void> {
    if (this.#object) await this.writer.change({ delete: [this.#object] });
    this.#object = undefined;
  }
}
