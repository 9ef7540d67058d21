import type { Agent } from "../agent.ts";
import type { Node } from "../network/node.ts";
import { Marker } from "./marker.ts";
import { type ApiObject, keyOf, type Store } from "./store.ts";

export interface Change {
  readonly apply?: readonly ApiObject[];
  readonly delete?: readonly ApiObject[];
}

/** Writes one lab's objects to a store, and waits for that lab's agents. */
export class Writer {
  readonly #written = new Map<string, ApiObject>();
  readonly #markers = new Map<Node, Marker>();
  #podsChanged = false;
  #lastSync: Promise<unknown> = Promise.resolve();
  #nextSync: Promise<void> | undefined;

  constructor(
    private readonly store: Store,
    private readonly agents: () => readonly Agent[],
  ) {}

  /** Writes, and does not wait for the agents. */
  async write({ apply = [], delete: remove = [] }: Change): Promise<void> {
    const changed = apply.filter(
      (object) => JSON.stringify(this.#written.get(keyOf(object))) !== JSON.stringify(object),
    );
    for (const object of remove) this.#written.delete(keyOf(object));
    for (const object of apply) this.#written.set(keyOf(object), structuredClone(object));
    if (remove.length > 0) await this.store.delete(...remove);
    const again = apply.filter((object) => remove.some((removed) => keyOf(removed) === keyOf(object)));
    if (changed.length + again.length > 0) await this.store.apply(...new Set([...changed, ...again]));
  }

  async change(change: Change): Promise<void> {
    await this.write(change);
    const objects = [...(change.apply ?? []), ...(change.delete ?? [])];
    await this.sync({ pods: objects.some((object) => object.kind === "Pod") });
  }

  /** Callers that come while one round of markers is under way share the next. */
  sync({ pods }: { pods: boolean }): Promise<void> {
    this.#podsChanged ||= pods;
    if (!this.#nextSync) {
      this.#nextSync = this.#lastSync.then(() => this.#passMarkers());
      this.#lastSync = this.#nextSync.catch(() => {});
    }
    return this.#nextSync;
  }

  /** Deletes everything that was written, but not the Nodes, which twin labs share. */
  deleteAll(): Promise<void> {
    return this.write({ delete: [...this.#written.values()].filter((object) => object.kind !== "Node") });
  }

  async #passMarkers(): Promise<void> {
    const pods = this.#podsChanged;
    this.#podsChanged = false;
    this.#nextSync = undefined;
    await Promise.all(this.agents().map((agent) => this.#marker(agent.node).pass(agent, { pods })));
  }

  #marker(node: Node): Marker {
    const marker = this.#markers.get(node) ?? new Marker(node, this, this.store.allocator);
    this.#markers.set(node, marker);
    return marker;
  }
}
