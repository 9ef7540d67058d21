/** Writes a run's results: as JSON, as charts, and as tables into the marked places of the docs. */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { cpus, release, totalmem } from "node:os";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { run } from "../test/lab/process.ts";
import { chartsOf } from "./chart.ts";
import { progress } from "./progress.ts";
import type { Samples } from "./samples.ts";
import { markdown, tablesOf } from "./tables.ts";

export interface Results {
  readonly machine: Readonly<Record<string, string>>;
  readonly samples: Samples;
}

export const RESULTS = "docs/performance/results.json";
export const inProject = (path: string): string => fileURLToPath(new URL(`../${path}`, import.meta.url));

export async function describeMachine(): Promise<Results["machine"]> {
  const version = async (program: string): Promise<string> =>
    /\d+(\.\d+)+/.exec(await run(program, ["--version"]))?.[0] ?? "";
  const virtual = /\bhypervisor\b/.test(readFileSync("/proc/cpuinfo", "utf8")) ? "virtual " : "";
  return {
    CPU: `${cpus().length} ${virtual}cores of ${cpus()[0]?.model}`,
    memory: `${Math.round(totalmem() / 2 ** 30)} GiB`,
    Linux: /^[\d.]+/.exec(release())?.[0] ?? "",
    "Node.js": process.versions.node,
    "kube-proxy": await version("kube-proxy"),
    nft: await version("nft"),
    iptables: await version("iptables"),
  };
}

/** Replaces what stands between `<!-- bench NAME -->` and `<!-- end -->`. */
function filledIn(page: string, tables: Readonly<Record<string, string>>): string {
  return readFileSync(inProject(page), "utf8").replace(
    /(<!-- bench (\w+) -->\n).*?(<!-- end -->)/gs,
    (_, start, name, end) => `${start}${tables[name]}${end}`,
  );
}

/** What the docs' files should hold, by their paths. */
export function docsOf({ machine, samples }: Results): Record<string, string> {
  const tables = { ...tablesOf(samples), machine: markdown(Object.keys(machine), [Object.values(machine)]) };
  return Object.fromEntries([
    ...["README.md", "docs/performance.md"].map((page) => [page, filledIn(page, tables)]),
    ...Object.entries(chartsOf(samples)).map(([name, svg]) => [`docs/performance/${name}`, svg]),
  ]);
}

/** Each ratio is within one measure, and so still from one run. */
export function withSaved({ machine, samples }: Results): Results {
  const saved: Results = JSON.parse(readFileSync(inProject(RESULTS), "utf8"));
  if (saved.machine.CPU !== machine.CPU)
    throw new Error("The saved figures are from another CPU. Measure everything.");
  return { machine: saved.machine, samples: { ...saved.samples, ...samples } };
}

export function report(results: Results, { intoDocs }: { intoDocs: boolean }): void {
  const json = `${JSON.stringify(results).replaceAll("],", "],\n")}\n`;
  const files = intoDocs ? { [RESULTS]: json, ...docsOf(results) } : { ".tools/bench/results.json": json };
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(inProject(path)), { recursive: true });
    writeFileSync(inProject(path), content);
  }
  const { headline, agent, features, ...tables } = tablesOf(results.samples);
  console.log(Object.values(tables).filter(Boolean).join("\n"));
  progress(`Wrote ${Object.keys(files).join(", ")}`);
}
