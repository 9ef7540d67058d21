import { join } from "node:path";
import { cycle, inPodRange } from "../addresses.ts";
import { Host, type HostSpec } from "../host.ts";
import { removeCgroup } from "../sandbox.ts";
import type { Cni } from "./cni.ts";
import { baseSettings } from "./links.ts";

export class Node extends Host {
  readonly pods = new Set<Pod>();
  readonly #nextSlot = cycle(2, 254);

  constructor(
    spec: HostSpec,
    /** 1 for node-a, 2 for node-b. */
    readonly index: number,
    readonly bpffs: string,
    private readonly cni: Cni,
  ) {
    super(spec);
  }

  override get nodeName(): string {
    return this.name;
  }

  /**
   * Makes a pod's namespace and veth. It does not wait for an agent to hook that veth.
   * `beforeAttach` runs while the pod has only its loopback device.
   */
  async addPod(name?: string, beforeAttach?: (pod: Pod) => Promise<unknown>): Promise<Pod> {
    const slot = this.#freeSlot();
    const unique = `pod-${this.index}-${slot}`;
    const spec = {
      name: name ?? unique,
      sandbox: this.sandbox,
      namespace: await this.sandbox.addNamespace(unique),
      cgroup: join(this.cgroup, unique),
      addresses: inPodRange(this.index, slot),
      families: this.families,
    };
    const pod = new Pod(spec, this, slot);
    this.pods.add(pod);
    await Promise.all([pod.sysctl(baseSettings(pod)), pod.ip("link set lo up")]);
    await beforeAttach?.(pod);
    await this.cni.attach(pod);
    return pod;
  }

  #freeSlot(): number {
    const taken = new Set([...this.pods].map((pod) => pod.slot));
    if (taken.size >= 253) throw new Error(`${this.name} has no pod address left. Remove some pods.`);
    for (;;) {
      const slot = this.#nextSlot();
      if (!taken.has(slot)) return slot;
    }
  }
}

export class Pod extends Host {
  /** The node's end of the pod's veth pair. */
  readonly veth: string;
  /** It follows from the address, so that a reused address meets no stale neighbour entry. */
  readonly mac: string;

  constructor(
    spec: HostSpec,
    readonly node: Node,
    readonly slot: number,
  ) {
    super(spec);
    this.veth = `veth${slot}`;
    this.mac = `02:00:00:01:${[node.index, slot].map((n) => n.toString(16).padStart(2, "0")).join(":")}`;
  }

  override get nodeName(): string {
    return this.node.name;
  }

  /** The veth goes first, so the pod vanishes without a FIN or a reset. */
  async remove(): Promise<void> {
    if (!this.node.pods.has(this)) return;
    await this.node.ip(`link delete ${this.veth}`);
    await removeCgroup(this.cgroup);
    await this.sandbox.removeNamespace(this.namespace);
    this.node.pods.delete(this);
  }
}
