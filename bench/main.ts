/** `make bench`. docs/performance.md describes the method. */
import { Command, InvalidArgumentError } from "commander";
import { ApiServer } from "../test/lab/api/server.ts";
import { Candidates } from "./candidates.ts";
import { measureChurn } from "./churn.ts";
import { prepareCluster } from "./cluster.ts";
import {
  measureBusyChanges,
  measureChangeCost,
  measureHealth,
  measureIdle,
  measureStarts,
} from "./control.ts";
import { moveToFirstCpu } from "./cpus.ts";
import { measureForwarding } from "./forwarding.ts";
import { measureHoldUps } from "./hold-ups.ts";
import { measureNewPods } from "./new-pods.ts";
import { progress } from "./progress.ts";
import { describeMachine, report } from "./report.ts";
import { recordInto, type Samples } from "./samples.ts";
import { PROXIES } from "./testbed.ts";
import { measureTraffic } from "./traffic.ts";

const PARTS = [
  "start",
  "busy",
  "wide",
  "holdup",
  "veths",
  "health",
  "idle",
  "traffic",
  "forwarding",
  "churn",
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
  .parse();
const options = program.opts<{
  only: (typeof PARTS)[number][];
  sizes: (typeof SIZES)[number][];
  proxies: (typeof PROXIES)[number][];
  rounds: number;
}>();
const wants = (...parts: (typeof PARTS)[number][]): boolean =>
  parts.some((part) => options.only.includes(part));
const rounds = (usual: number): number => Math.ceil(usual * options.rounds);

const samples: Samples = {};
const record = recordInto(samples);
const candidates = new Candidates();

async function measureCluster(services: number, api: ApiServer): Promise<void> {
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
  if (small && wants("traffic", "forwarding")) await candidates.addSmall(api, services, record);
  if (services === 30_000 && wants("traffic")) await candidates.addLarge(api, services);
}

const NEEDED: Record<number, boolean> = {
  2000: wants("start", "busy", "wide", "traffic", "forwarding"),
  10000: wants("start", "health", "idle"),
  30000: wants("start", "holdup", "health", "traffic"),
};

const sizes = options.sizes.filter((size) => NEEDED[size]);
if (
  (sizes.length === 0 && !wants("churn", "veths")) ||
  (wants("traffic", "forwarding") && !sizes.includes(2000))
)
  program.error("error: those parts are not measured at those sizes. Leave out --sizes.");

const machine = await describeMachine();
const clusters = new Map<number, string>();
for (const size of sizes) clusters.set(size, await prepareCluster(size));
await moveToFirstCpu();
// What was measured before a failure is not lost.
process.on("uncaughtExceptionMonitor", () => report({ machine, samples }, { intoDocs: false }));
if (wants("churn")) await measureChurn(rounds(15), record);
if (wants("veths")) await measureNewPods(rounds(40), record);
for (const [services, saved] of clusters) {
  progress(`Starting an API server with ${services} Services`);
  const api = await ApiServer.start([], { saved });
  await measureCluster(services, api);
  await api.close();
}
if (wants("traffic")) await measureTraffic(candidates.runners, rounds(300), record);
if (wants("forwarding")) await measureForwarding(candidates.forwarders, rounds(50), record);

report({ machine, samples }, { intoDocs: process.argv.length === 2 });
// The lab's namespaces end with this process, and everything in them.
process.exit(0);
