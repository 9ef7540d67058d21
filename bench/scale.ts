/** Whether traffic gets slower with the number of Services. */
import type { ApiServer } from "../test/lab/api/server.ts";
import { programmed } from "./candidates.ts";
import { type Live, liveService, TO_POD_A } from "./objects.ts";
import { at, type Recorder, SCALE_MEASURES } from "./samples.ts";
import { Testbed } from "./testbed.ts";
import { type Runner, takeTurns } from "./traffic.ts";

function runnerOf({ client }: Testbed, size: number, services: readonly Live[]): Runner {
  return { name: at("Fairlead", size), client, addresses: services.map(({ clusterIP }) => clusterIP.IPv4) };
}

/** A node with one Service, and one with all of the cluster's. */
export async function measureScale(
  api: ApiServer,
  services: number,
  rounds: number,
  record: Recorder,
): Promise<void> {
  const [small, only] = [await Testbed.open(), TO_POD_A.slice(0, 1)];
  await small.lab.store.apply(...only.flatMap(liveService));
  await small.lab.startAgent(small.lab.nodeA);
  record("leastMapMemory", at("Fairlead", 1), await small.mapMegabytes());
  const large = await programmed("Fairlead", api);
  const runners = [runnerOf(small, 1, only), runnerOf(large, services, TO_POD_A)];
  await takeTurns(runners, SCALE_MEASURES, rounds, record);
  for (const { lab } of [small, large]) await lab.close();
}
