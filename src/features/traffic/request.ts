/** How a command has the agent count traffic. A request lapses, so one that is killed leaves nothing on. */
import { setTimeout as sleep } from "node:timers/promises";
import { now, SECOND } from "../../clock.ts";
import type { Tables } from "../../datapath/maps/tables.ts";

/** A busy agent looks less often. */
const START_MS = 5000;

export function renewRequest({ traffic_till }: Tables, seconds: number): void {
  const until = now() + BigInt(Math.ceil(seconds)) * SECOND;
  if (until > (traffic_till.get(0) ?? 0n)) traffic_till.set(0, until);
}

/** Resolves to false if the agent does not begin in time. */
export async function requestCounts(tables: Tables, seconds: number): Promise<boolean> {
  for (const end = performance.now() + START_MS; performance.now() < end; await sleep(25)) {
    renewRequest(tables, seconds);
    if (tables.traffic_on.get(0)) return true;
  }
  return false;
}
