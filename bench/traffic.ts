/** From a pod to a pod on the same node: the shortest path, where a proxy's share is greatest. */
import { MEASURED, untilIdle } from "./cpus.ts";
import { POD_A, PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { type Measure, type Recorder, rotated } from "./samples.ts";
import type { Testbed } from "./testbed.ts";

export interface Runner {
  readonly name: string;
  readonly testbed: Testbed;
  /** The Services that lead to pod-a, or for the floor its own address. */
  readonly addresses: readonly string[];
  /** Whether to measure traffic to the pod's own address too. */
  readonly direct: boolean;
}

/** Short turns, so that all candidates meet the same drift of the machine. */
const TURN_MS = 15;

type Job = (testbed: Testbed, addresses: readonly string[]) => Promise<number>;

const loop =
  (job: string, port: number): Job =>
  (testbed, addresses) =>
    testbed.client.tell(job, TURN_MS, port, ...addresses).number();

const throughput: Job = async ({ lab }, [address = ""]) => {
  const report = await lab.client.run(...MEASURED, "iperf3", "--json", "--bytes=128M", "--client", address);
  return JSON.parse(report).end.sum_received.bits_per_second / 1e9;
};

const JOBS: readonly [through: Measure, direct: Measure, Job][] = [
  ["connect", "directConnect", loop("connect", PORTS.greet)],
  ["tcp", "directTcp", loop("tcp", PORTS.echo)],
  ["udp", "directUdp", loop("udp", PORTS.echo)],
  ["throughput", "directThroughput", throughput],
];

export async function measureTraffic(
  runners: readonly Runner[],
  rounds: number,
  record: Recorder,
): Promise<void> {
  for (const { testbed } of runners)
    testbed.lab.podOnA.spawn([...MEASURED, "iperf3", "--server", "--interval=0"]);
  await untilIdle();
  for (const [through, direct, job] of JOBS) {
    progress(`Traffic: ${through}`);
    const turns = runners.flatMap((runner) => [
      { ...runner, measure: through },
      ...(runner.direct ? [{ ...runner, measure: direct, addresses: [POD_A.address] }] : []),
    ]);
    for (const { testbed, addresses } of turns) await job(testbed, addresses);
    for (const round of range(job === throughput ? Math.ceil(rounds / 5) : rounds)) {
      for (const { name, testbed, addresses, measure } of rotated(turns, round))
        record(measure, name, await job(testbed, addresses));
    }
  }
}
