/** How long one Service's change waits while the agent has other work. */
import { setTimeout as sleep } from "node:timers/promises";
import { tablesOf } from "../test/lab/maps.ts";
import { largeService } from "../test/lab/objects/bulk.ts";
import { until } from "../test/lab/wait.ts";
import type { Trial } from "./control.ts";
import { untilIdle } from "./cpus.ts";
import { range } from "./objects.ts";
import { progress } from "./progress.ts";
import { withTestbed } from "./testbed.ts";

const SYNC_PERIOD_MS = 5000;

const LARGE: Readonly<Record<string, Parameters<typeof largeService>[0]>> = {
  "100 ports with 1,000 source ranges": { ports: 100, sourceRanges: 1000 },
  "100 ports with 1,000 endpoints": { ports: 100, endpoints: 1000 },
  "100 ports with 900 externalIPs": { ports: 100, externalIPs: 900 },
  "10,000 source ranges": { sourceRanges: 10_000 },
  "10,000 ports": { ports: 10_000 },
  "10,000 endpoints": { endpoints: 10_000 },
};

export function measureHoldUps({ api, rounds, record }: Trial): Promise<void> {
  return withTestbed(api, async (testbed) => {
    await testbed.start("Fairlead", api, [`--iptables-sync-period=${SYNC_PERIOD_MS}ms`]);
    const agent = testbed.lab.agent(testbed.lab.nodeA);
    const { backends } = tablesOf(testbed.lab.nodeA);
    let turn = 0;

    /** Changes one Service again and again until `work` is done. */
    const during = async (name: string, work: () => Promise<unknown>): Promise<void> => {
      let working = true;
      const done = work().finally(() => {
        working = false;
      });
      let slowest = 0;
      while (working) {
        const { asked, served } = await testbed.switchPod(api, ++turn);
        slowest = Math.max(slowest, served - asked);
        await sleep(20);
      }
      await done;
      record("holdUp", name, slowest);
    };
    /** The first pause lets the change reach the agent. Each scrape counts every map, which adds to the load. */
    const untilWritten = async (): Promise<void> => {
      do await sleep(1000);
      while (((await agent.metrics()).get("fairlead_pending_updates") ?? 0) > 0);
    };
    const damageAndRepair = async (): Promise<void> => {
      const [[key] = []] = backends.entries();
      if (!key) throw new Error("There is no backend to delete.");
      backends.delete(key);
      await until("the repair", () => backends.get(key), 10 * SYNC_PERIOD_MS);
      await sleep(SYNC_PERIOD_MS / 2);
    };

    for (const round of range(rounds)) {
      progress("Changes beside large Services and checks", round, rounds);
      await untilIdle();
      await during("the periodic check", () => sleep(SYNC_PERIOD_MS * 1.5));
      await during("a check that repairs an entry", damageAndRepair);
      for (const [name, size] of Object.entries(LARGE)) {
        const objects = largeService(size);
        await during(name, async () => {
          // One at a time, or the API server itself would hold up the timed changes.
          for (const object of objects) await api.client.create(object);
          await untilWritten();
          for (const object of objects) await api.delete(object);
          await untilWritten();
        });
      }
    }
  });
}
