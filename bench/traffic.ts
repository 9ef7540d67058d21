/** The kinds of traffic, and how candidates take turns at them. */
import { untilIdle } from "./cpus.ts";
import { PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { KINDS, type Kind, type Measure, type Recorder, rotated } from "./samples.ts";
import type { Tool } from "./tools.ts";

export interface Runner {
  readonly name: string;
  readonly client: Tool;
  readonly addresses: readonly string[];
}

/** Short turns, so that all candidates meet the same drift of the machine. */
const TURN_MS = 15;

/** The jobs of tools/client.c. A transfer needs longer, to leave slow start behind. */
const JOBS: Readonly<Record<Kind, { job: string; port: number; turns: number }>> = {
  connect: { job: "connect", port: PORTS.greet, turns: 1 },
  tcp: { job: "tcp", port: PORTS.echo, turns: 1 },
  throughput: { job: "bulk", port: PORTS.sink, turns: 3 },
  udp: { job: "udp", port: PORTS.echo, turns: 1 },
  lookup: { job: "lookup", port: PORTS.echo, turns: 1 },
};

export function takeTurn({ client, addresses }: Runner, kind: Kind): Promise<number> {
  const { job, port, turns } = JOBS[kind];
  return client.tell(job, turns * TURN_MS, port, ...addresses).number();
}

/** `measures` says which kinds to run, and what to record each as. */
export async function takeTurns(
  runners: readonly Runner[],
  measures: Partial<Record<Kind, Measure>>,
  rounds: number,
  record: Recorder,
): Promise<void> {
  await untilIdle();
  for (const kind of KINDS) {
    const measure = measures[kind];
    if (!measure) continue;
    progress(`Traffic: ${measure}`);
    for (const runner of runners) await takeTurn(runner, kind);
    for (const round of range(Math.ceil(rounds / JOBS[kind].turns))) {
      for (const runner of rotated(runners, round))
        record(measure, runner.name, await takeTurn(runner, kind));
    }
  }
}
