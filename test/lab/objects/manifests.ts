import { renameSync, writeFileSync } from "node:fs";
import { Allocator } from "../addresses.ts";
import { type ApiObject, keyOf, type Store } from "./store.ts";

/** Keeps every object in one file for `--manifests`. */
export class Manifests implements Store {
  readonly allocator = new Allocator();
  readonly agentFlags: readonly string[];
  readonly #objects = new Map<string, ApiObject>();

  constructor(readonly file: string) {
    this.agentFlags = ["--manifests", file];
    this.#write();
  }

  async connect(): Promise<void> {}

  async apply(...objects: ApiObject[]): Promise<void> {
    for (const object of objects) this.#objects.set(keyOf(object), object);
    this.#write();
  }

  async delete(...objects: ApiObject[]): Promise<void> {
    for (const object of objects) this.#objects.delete(keyOf(object));
    this.#write();
  }

  #write(): void {
    const list = { apiVersion: "v1", kind: "List", items: [...this.#objects.values()] };
    writeFileSync(`${this.file}.new`, JSON.stringify(list));
    renameSync(`${this.file}.new`, this.file);
  }
}
