import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pino } from "pino";
import { onTestFinished } from "vitest";
import { type Change, Store } from "../../../src/model/store.ts";
import type { SourceContext } from "../../../src/sources/source.ts";

export interface TestContext extends SourceContext {
  /** Warnings and errors. */
  readonly messages: string[];
  readonly changes: Change[];
  /** The port of each Service in the store, by name. */
  ports(): Record<string, number | undefined>;
  stop(): void;
}

export function testContext(): TestContext {
  const messages: string[] = [];
  const changes: Change[] = [];
  const store = new Store((change) => changes.push(change));
  const controller = new AbortController();
  onTestFinished(() => controller.abort());
  return {
    store,
    nodeName: "node-a",
    log: pino({ level: "warn" }, { write: (line: string) => messages.push(JSON.parse(line).msg) }),
    signal: controller.signal,
    messages,
    changes,
    ports: () =>
      Object.fromEntries([...store.all("Service").values()].map((s) => [s.name, s.ports[0]?.port])),
    stop: () => controller.abort(),
  };
}

export function tempFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "fairlead-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function service(name: string, port: unknown = 80, resourceVersion: string = "1"): object {
  const spec = { clusterIP: "10.96.0.10", ports: [{ port }] };
  return { apiVersion: "v1", kind: "Service", metadata: { name, resourceVersion }, spec };
}
