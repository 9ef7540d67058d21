/** `make bench`. README.md describes its parts. */
import { Command, InvalidArgumentError } from "commander";
import { ApiServer } from "../test/lab/api/server.ts";
import { openForwarders } from "./candidates.ts";
import { measureChurn } from "./churn.ts";
import { prepareCluster } from "./cluster.ts";
import {
  measureBusyChanges,
  measureChangeCost,
  measureHealth,
  measureIdle,
  measureStarts,
} from "./control.ts";
import { measureCounting } from "./counting.ts";
import { moveToFirstCpu } from "./cpus.ts";
import { measureDeadNode, measureFailoverCost } from "./failover.ts";
import { measureForwarding } from "./forwarding.ts";
import { measureHoldUps } from "./hold-ups.ts";
import { measureKeep } from "./keep.ts";
import { measureNewPods } from "./new-pods.ts";
import { measurePaths, openPairs } from "./paths.ts";
import { measurePrograms } from "./programs.ts";
import { progress } from "./progress.ts";
import { describeMachine, report, withSaved } from "./report.ts";
import { recordInto, type Samples } from "./samples.ts";
import { measureScale } from "./scale.ts";
import { measureSlowBackend } from "./slow-backend.ts";
import { PROXIES } from "./testbed.ts";

const PARTS = [
  "start",
  "busy",
  "wide",
  "holdup",
  "veths",
  "health",
  "idle",
  "traffic",
  "programs",
  "scale",
  "forwarding",
  "churn",
  "keep",
  "failover",
  "slow",
  "counting",
] as const;
/** kube-proxy gets only the first: at 10,000 one call of nft can lock up a CPU. */
const SIZES = [2000, 10_000, 30_000] as const;

const someOf =
  <T>(all: readonly T[]) =>
  (text: string): T[] => {
    const words = text.split(",");
    if (!words.every((word) => all.map(String).includes(word)))
      throw new InvalidArgumentError(`Choose from ${all.join(",")}.`);
    return all.filter((each) => words.includes(String(each)));
  };

function factor(text: string): number {
  if (!(Number(text) > 0 && Number(text) <= 3))
    throw new InvalidArgumentError("It must be above 0 and at most 3.");
  return Number(text);
}

const program = new Command("scripts/bench.sh")
  .description("With no option, measures everything and rewrites the figures in the docs.")
  .option("--only <parts>", "what to measure", someOf(PARTS), [...PARTS])
  .option("--sizes <services>", "the clusters to use", someOf(SIZES), [...SIZES])
  .option("--proxies <names>", "whose start to measure", someOf(PROXIES), [...PROXIES])
  .option("--rounds <factor>", "multiplies the number of rounds", factor, 1)
  .option("--save", "replaces the figures of what was measured in the docs, and keeps the others")
  .parse();
const options = program.opts<{
  only: (typeof PARTS)[number][];
  sizes: (typeof SIZES)[number][];
  proxies: (typeof PROXIES)[number][];
  rounds: number;
  save?: true;
}>();
const wants = (...parts: (typeof PARTS)[number][]): boolean =>
  parts.some((part) => options.only.includes(part));
const rounds = (usual: number): number => Math.ceil(usual * options.rounds);

const samples: Samples = {};
const record = recordInto(samples);

async function measurePackets(services: number, api: ApiServer): Promise<void> {
  if (services === 30_000 && wants("scale")) await measureScale(api, services, rounds(300), record);
  if (services !== 2000) return;
  if (wants("forwarding")) await measureForwarding(await openForwarders(api, services), rounds(50), record);
  if (!wants("traffic", "programs")) return;
  const pairs = await openPairs(api);
  if (wants("traffic")) await measurePaths(pairs, rounds(150), record);
  if (wants("programs")) await measurePrograms(pairs, rounds(9), record);
  for (const { lab } of pairs) await lab.close();
}

async function measureControl(services: number, api: ApiServer): Promise<void> {
  const trial = (usual: number) => ({ api, services, rounds: rounds(usual), record });
  const small = services === 2000;
  if (wants("start"))
    await measureStarts(
      trial(5),
      options.proxies.filter((name) => small || name === "Fairlead"),
    );
  if (small && wants("busy")) await measureBusyChanges(trial(3));
  if (small && wants("wide")) await measureChangeCost(trial(7));
  if (!small && wants("health")) await measureHealth(trial(3));
  if (services === 30_000 && wants("holdup")) await measureHoldUps(trial(3));
  if (services === 10_000 && wants("idle")) await measureIdle(trial(3));
}

const NEEDED: Record<number, boolean> = {
  2000: wants("start", "busy", "wide", "traffic", "programs", "forwarding"),
  10000: wants("start", "health", "idle"),
  30000: wants("start", "holdup", "health", "scale"),
};

const sizes = options.sizes.filter((size) => NEEDED[size]);
if (
  (sizes.length === 0 && !wants("churn", "veths", "keep", "failover", "slow", "counting")) ||
  (wants("traffic", "programs", "forwarding") && !sizes.includes(2000))
)
  program.error("error: those parts are not measured at those sizes. Leave out --sizes.");

const machine = await describeMachine();
const clusters = new Map<number, string>();
for (const size of sizes) clusters.set(size, await prepareCluster(size));
await moveToFirstCpu();
// What was measured before a failure is not lost.
process.on("uncaughtExceptionMonitor", () => report({ machine, samples }, { intoDocs: false }));
if (wants("churn")) await measureChurn(rounds(15), record);
if (wants("keep")) await measureKeep(rounds(300), record);
if (wants("failover", "slow")) {
  const api = await ApiServer.start();
  if (wants("failover")) await measureDeadNode(api, rounds(5), record);
  if (wants("slow")) await measureSlowBackend(api, rounds(5), record);
  await api.close();
}
if (wants("failover")) await measureFailoverCost(rounds(600), record);
if (wants("counting")) await measureCounting(rounds(300), record);
if (wants("veths")) await measureNewPods(rounds(40), record);
for (const [services, saved] of clusters) {
  progress(`Starting an API server with ${services} Services`);
  const api = await ApiServer.start([], { saved });
  await measureControl(services, api);
  await measurePackets(services, api);
  await api.close();
}

if (options.save) report(withSaved({ machine, samples }), { intoDocs: true });
else report({ machine, samples }, { intoDocs: process.argv.length === 2 });
// The lab's namespaces end with this process, and everything in them.
process.exit(0);
