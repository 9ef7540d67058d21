import type { Target } from "../../datapath/maps/layout.ts";
import { each, runInSlices } from "../../time-slices.ts";
import { type TrackedPorts, targetOf } from "./ports.ts";

const FRESH_MS = 1000;

type Index = Map<string, Target[]>;

/** Which backends of the Services with failover each node has. That takes a walk of all, so it may be a second old. */
export class BackendsByNode {
  readonly #ports: TrackedPorts;
  #index: Promise<Index> | undefined;
  #builtAt = 0;
  #changed = false;

  constructor(ports: TrackedPorts) {
    this.#ports = ports;
  }

  portChanged(): void {
    this.#changed = true;
  }

  async on(node: string): Promise<readonly Target[]> {
    if (!this.#index || (this.#changed && performance.now() - this.#builtAt > FRESH_MS)) {
      [this.#changed, this.#builtAt] = [false, performance.now()];
      this.#index = runInSlices(this.#build());
    }
    return (await this.#index).get(node) ?? [];
  }

  *#build(): Generator<void, Index> {
    const index: Index = new Map();
    for (const port of this.#ports.withFailover.values()) {
      yield* each(port.backends.values(), (backend) => {
        if (backend.state === "down") return;
        const target = targetOf(port, backend);
        if (!index.get(backend.node)?.push(target)) index.set(backend.node, [target]);
      });
      yield;
    }
    return index;
  }
}
