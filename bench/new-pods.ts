/** How soon a new veth has its hooks, on a node with few others and on one with many. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Lab } from "../test/lab/lab.ts";
import { until } from "../test/lab/wait.ts";
import { MEASURED, nowMs, untilIdle } from "./cpus.ts";
import { range } from "./objects.ts";
import { progress } from "./progress.ts";
import { at, type Recorder, rotated } from "./samples.ts";

const VETHS = [10, 1000] as const;
const FIRST_NEW_INDEX = 100_000;

const addVeth = (lab: Lab, name: string, index: number): string =>
  `link add ${name} index ${index} up type veth peer name p${name} netns ${lab.outside.namespace}`;

/** Pinned links need Linux 6.6. */
const isHooked = (lab: Lab, index: number): boolean =>
  existsSync(join(lab.nodeA.bpffs, `fairlead/links/ingress-${index}`));

async function nodeWith(veths: number): Promise<Lab> {
  const lab = await Lab.start({ cni: "routed", agents: false });
  await lab.startAgent(lab.nodeA, { wrapper: MEASURED, flags: ["--iptables-sync-period=1h"] });
  await lab.nodeA.ip(...range(veths).map((i) => addVeth(lab, `old${i}`, 1000 + i)));
  await until("the hooks", () => range(veths).every((i) => isHooked(lab, 1000 + i)), 300_000);
  return lab;
}

export async function measureNewPods(rounds: number, record: Recorder): Promise<void> {
  progress("New pods among 10 and 1,000 veths");
  const nodes: [veths: number, lab: Lab][] = [];
  for (const veths of VETHS) nodes.push([veths, await nodeWith(veths)]);
  for (const round of range(rounds)) {
    for (const [veths, lab] of rotated(nodes, round)) {
      await untilIdle();
      const [index, started] = [FIRST_NEW_INDEX + round, nowMs()];
      const added = lab.nodeA.ip(addVeth(lab, "new", index));
      while (!isHooked(lab, index) && nowMs() - started < 30_000) await sleep(1);
      record("newPod", at("veths", veths), nowMs() - started);
      await added;
      await lab.nodeA.ip("link delete new");
    }
  }
  for (const [, lab] of nodes) await lab.close();
}
