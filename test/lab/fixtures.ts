/** The only part of the lab that knows vitest. */
import { afterAll, beforeAll } from "vitest";
import { ApiServer } from "./api/server.ts";
import { Lab, type LabOptions } from "./lab.ts";

/** Gives a stand-in that tests can use as the object itself, which exists only while its suite runs. */
function use<T extends { close(): Promise<void> }>(start: () => Promise<T>): T {
  let started: T | undefined;
  beforeAll(async () => {
    started = await start();
  });
  afterAll(() => started?.close());
  return new Proxy({} as T, {
    get(_, key) {
      if (!started)
        throw new Error(`${String(key)} was read before its suite began. Read it in a test or a hook.`);
      const value = Reflect.get(started, key);
      return typeof value === "function" ? value.bind(started) : value;
    },
  });
}

/** A lab for the enclosing `describe`, or for the file. */
export function useLab(options: LabOptions = {}): Lab {
  return use(() => Lab.start(options));
}

/** An API server for the enclosing `describe`, or for the file. It takes seconds to start, so share it. */
export function useApiServer(flags: readonly string[] = []): ApiServer {
  return use(() => ApiServer.start(flags));
}
