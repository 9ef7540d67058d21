/** What --service-metrics costs. */
import { ipv4 } from "../test/lab/family.ts";
import { Lab } from "../test/lab/lab.ts";
import { FAST_PATH } from "../test/lab/network/network.ts";
import { PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { COUNTING_MEASURES, type Recorder, rotated } from "./samples.ts";
import { COUNTING } from "./targets.ts";
import { startClient, startServer } from "./tools.ts";
import { type Runner, takeTurns } from "./traffic.ts";

/** Each start of an agent lays its programs out anew, which alone changes a time by some tenths of a percent. */
const TURNS = 4 * COUNTING.states.length;

interface Candidate {
  readonly lab: Lab;
  readonly flags: readonly string[];
  readonly runners: readonly Runner[];
}

async function openCandidate(flags: readonly string[]): Promise<Candidate> {
  const lab = await Lab.start({ cni: "routed", ipv6: false, agents: false });
  await lab.startAgent(lab.nodeA, { flags });
  const ports = [PORTS.greet, PORTS.echo].map((port) => ({ port, targetPort: port }));
  const web = await lab.service({ externalIPs: true, ports, backends: [lab.podOnA], serve: false });
  await startServer(lab.podOnA, "a");
  const runners = await Promise.all(
    COUNTING.paths
      .filter(({ cached }) => cached === flags.length > 0)
      .map(async ({ name, from }) => ({
        name,
        client: await startClient(lab[from]),
        addresses: [web.externalIP(ipv4)],
      })),
  );
  return { lab, flags, runners };
}

/** The first candidate takes the first state, and so on. */
async function putInStates(candidates: readonly Candidate[]): Promise<Runner[]> {
  const all: Runner[] = [];
  for (const [i, { lab, flags, runners }] of candidates.entries()) {
    const state = COUNTING.states[i];
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA, { flags: [...flags, ...(state === "on" ? ["--service-metrics"] : [])] });
    all.push(...runners.map((runner) => ({ ...runner, name: `${runner.name}, ${state}` })));
  }
  return all.sort((a, b) => a.name.localeCompare(b.name));
}

/** Two labs that are alike differ by up to 1%, which is near what is to be measured. So each takes each state in turn. */
export async function measureCounting(rounds: number, record: Recorder): Promise<void> {
  for (const flags of [[], FAST_PATH]) {
    const candidates: Candidate[] = [];
    while (candidates.length < COUNTING.states.length) candidates.push(await openCandidate(flags));
    for (const turn of range(TURNS)) {
      progress("Counting traffic", turn, TURNS);
      const runners = await putInStates(rotated(candidates, turn));
      await takeTurns(runners, COUNTING_MEASURES, Math.ceil(rounds / TURNS), record);
    }
    for (const { lab } of candidates) await lab.close();
  }
}
