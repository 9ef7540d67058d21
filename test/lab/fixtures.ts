/** The only part of the lab that knows vitest. */
import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { Pins } from "../../src/datapath/state/pins.ts";
import { ApiServer } from "./api/server.ts";
import { Lab, type LabOptions } from "./lab.ts";
import { tablesOf } from "./maps.ts";
import { withFastPath, withXdp } from "./network/network.ts";

/** Gives a stand-in that tests can use as the object itself, which exists only while its suite runs. */
export function use<T extends { close(): Promise<void> }>(start: () => Promise<T>): T {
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

/** Fails the suite unless node-a's counter shows that the feature has had a part in it. */
function expectToCount(lab: Lab, counter: "xdp_packets" | "fast_packets"): void {
  let packets = 0;
  afterEach(() => {
    // A test may have removed the maps.
    if (!new Pins(lab.nodeA.bpffs).has("maps", `fl_${counter}`)) return;
    packets = Math.max(packets, Number(tablesOf(lab.nodeA)[counter].get(0)));
  });
  afterAll(() => expect(packets, counter).toBeGreaterThan(0));
}

/** These have flows that are busy enough for the cache. Many other files send one packet, or none through a node. */
const BUSY_FLOWS = /(?<!migration)\/(tcp-flows|udp-flows|packet-sizes|reachability)\.test\.ts$/;

/** A lab for the enclosing `describe`, or for the file. */
export function useLab(options: LabOptions = {}): Lab {
  const lab = use(() => Lab.start(options));
  if (options.agents === false) return lab;
  if ((withXdp || withFastPath) && BUSY_FLOWS.test(expect.getState().testPath ?? ""))
    expectToCount(lab, withXdp ? "xdp_packets" : "fast_packets");
  return lab;
}

/** An API server for the enclosing `describe`, or for the file. It takes seconds to start, so share it. */
export function useApiServer(flags: readonly string[] = []): ApiServer {
  return use(() => ApiServer.start(flags));
}
