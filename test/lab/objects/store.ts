import type { Allocator } from "../addresses.ts";
import type { Host } from "../host.ts";

export interface ApiObject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: {
    readonly name: string;
    readonly namespace?: string;
    readonly [field: string]: unknown;
  };
  readonly status?: unknown;
  readonly [field: string]: unknown;
}

/** Where agents read their objects from: a manifests file or an API server. */
export interface Store {
  readonly allocator: Allocator;
  /** The flags that point an agent here. */
  readonly agentFlags: readonly string[];
  /** Lets the nodes behind this router reach the store. */
  connect(router: Host): Promise<void>;
  /** Creates or replaces objects, status included. */
  apply(...objects: ApiObject[]): Promise<void>;
  /** Deletes objects at once. Those that are already gone are no error. */
  delete(...objects: ApiObject[]): Promise<void>;
}

export function keyOf({ kind, metadata }: ApiObject): string {
  return `${kind}/${metadata.namespace ?? ""}/${metadata.name}`;
}
