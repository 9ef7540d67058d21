import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { podRange } from "./addresses.ts";
import { bareEnv } from "./host.ts";
import { FAST_PATH, withFastPath, withXdp, XDP } from "./network/network.ts";
import type { Node } from "./network/node.ts";
import type { HttpResponse } from "./probe/types.ts";
import type { Outcome, Process } from "./process.ts";
import { until } from "./wait.ts";

/** The command of a build, as its first line starts it, but with no need for a PATH. */
export function commandOf(checkout: URL): string[] {
  const main = fileURLToPath(new URL("dist/cli/main.js", checkout));
  const nodeOptions = /^#!.*/.exec(readFileSync(main, "utf8"))?.[0].match(/--\S+/g) ?? [];
  return [process.execPath, ...nodeOptions, main];
}

export const fairlead = commandOf(new URL("../../", import.meta.url));

export type Release = "0.1.0" | "0.2.0";

/** Where scripts/build-release.sh puts a released commit. */
export const releaseOf = (version: Release) => new URL(`../../.tools/release-${version}/`, import.meta.url);

export interface AgentOptions {
  /** Come after the lab's own, and so override them. */
  readonly flags?: readonly string[];
  /** Replaces the flags that name the lab's store. */
  readonly source?: readonly string[];
  /** This checkout's by default. */
  readonly build?: readonly string[];
  /** "run" by default. */
  readonly command?: "run" | "hand-back";
  readonly env?: NodeJS.ProcessEnv;
  /** A command that ends by executing its arguments. */
  readonly wrapper?: readonly string[];
}

export interface LogEntry {
  readonly level: string | number;
  readonly msg: string;
  readonly [field: string]: unknown;
}

/** One run of `fairlead run` on a node, hooked to that node's cgroup and bpffs. */
export class Agent {
  readonly process: Process;
  #stopped = false;

  constructor(
    readonly node: Node,
    { flags = [], source = [], env, wrapper = [], build = fairlead, command = "run" }: AgentOptions,
  ) {
    const own = {
      "--hostname-override": node.name,
      "--cluster-cidr": node.families.map((family) => podRange[family.name]).join(","),
      "--cgroup-root": node.cgroup,
      "--bpf-root": node.bpffs,
      // The size belongs to the whole machine.
      "--conntrack-max-per-core": "0",
    };
    const fast = build === fairlead ? [...(withFastPath ? FAST_PATH : []), ...(withXdp ? XDP : [])] : [];
    const words = [
      ...wrapper,
      ...build,
      command,
      ...Object.entries(own).flat(),
      ...fast,
      ...source,
      ...flags,
    ];
    this.process = node.spawn(words, { env: { ...bareEnv(), ...env } });
  }

  /** False once `stop` was called. An agent that died by itself fails whatever waits for it. */
  get running(): boolean {
    if (!this.#stopped) this.process.assertRunning(`The agent of ${this.node.name}`);
    return !this.#stopped;
  }

  get output(): string {
    return this.process.stdout + this.process.stderr;
  }

  /** Throws on a line that is not JSON. */
  get logs(): LogEntry[] {
    const lines = [this.process.stdout, this.process.stderr].flatMap((text) => text.split("\n").slice(0, -1));
    return lines.map((line) => JSON.parse(line));
  }

  /** The entries at warning level and above. */
  get complaints(): LogEntry[] {
    return this.logs.filter(({ level }) =>
      typeof level === "number" ? level >= 40 : /warn|error|fatal/i.test(level),
    );
  }

  /** Waits for an entry whose JSON matches. */
  logged(pattern: RegExp): Promise<LogEntry> {
    return until(`${pattern} in the log of ${this.node.name}`, () =>
      this.logs.find((entry) => pattern.test(JSON.stringify(entry))),
    );
  }

  health(path = "/healthz"): Promise<HttpResponse> {
    return this.node.fetch(`http://127.0.0.1:10256${path}`);
  }

  /** Each sample, by its name and labels as /metrics prints them. */
  async metrics(): Promise<Map<string, number>> {
    const { body } = await this.node.fetch("http://127.0.0.1:10249/metrics");
    return new Map(
      [...body.matchAll(/^([^#\n].*) (\S+)$/gm)].map(([, name = "", value]) => [name, Number(value)]),
    );
  }

  async healthy(): Promise<void> {
    const check = async () => !this.running || (await this.health()).status === 200;
    await until(`/healthz of ${this.node.name}`, check, 30_000).catch((error) => {
      throw new Error(`${error.message}\n${this.output.slice(-4000)}`);
    });
  }

  /** Waits until everything that the agent has seen is in the maps. */
  async idle(): Promise<void> {
    await until(
      `the pending updates of ${this.node.name}`,
      async () => !this.running || (await this.metrics()).get("fairlead_pending_updates") === 0,
    );
  }

  stop(signal: "SIGTERM" | "SIGKILL" = "SIGTERM"): Promise<Outcome> {
    this.#stopped = true;
    return this.process.stop(signal);
  }

  get stopped(): boolean {
    return this.#stopped;
  }
}
