/** What --service-metrics costs. */
import { ipv4 } from "../test/lab/family.ts";
import { Lab } from "../test/lab/lab.ts";
import { FAST_PATH } from "../test/lab/network/network.ts";
import { PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { COUNTING_MEASURES, type Recorder } from "./samples.ts";
import { COUNTING } from "./targets.ts";
import { startClient, startServer } from "./tools.ts";
import { type Runner, takeTurns } from "./traffic.ts";

/** Two labs that are alike differ by about 1%, which is near what is to be measured. */
const COPIES = 3;

async function openCandidate(
  state: string,
  flags: readonly string[],
): Promise<{ lab: Lab; runners: Runner[] }> {
  const lab = await Lab.start({ cni: "routed", ipv6: false, agents: false });
  await lab.startAgent(lab.nodeA, { flags: [...flags, ...(state === "on" ? ["--service-metrics"] : [])] });
  const ports = [PORTS.greet, PORTS.echo].map((port) => ({ port, targetPort: port }));
  const web = await lab.service({ externalIPs: true, ports, backends: [lab.podOnA], serve: false });
  await startServer(lab.podOnA, "a");
  const runners = await Promise.all(
    COUNTING.paths
      .filter(({ cached }) => cached === flags.length > 0)
      .map(async ({ name, from }) => ({
        name: `${name}, ${state}`,
        client: await startClient(lab[from]),
        addresses: [web.externalIP(ipv4)],
      })),
  );
  return { lab, runners };
}

export async function measureCounting(rounds: number, record: Recorder): Promise<void> {
  for (const copy of range(COPIES)) {
    progress("Counting traffic", copy, COPIES);
    for (const flags of [[], FAST_PATH]) {
      const candidates = [];
      for (const state of COUNTING.states) candidates.push(await openCandidate(state, flags));
      const runners = candidates.flatMap((each) => each.runners).sort((a, b) => a.name.localeCompare(b.name));
      await takeTurns(runners, COUNTING_MEASURES, Math.ceil(rounds / COPIES), record);
      for (const { lab } of candidates) await lab.close();
    }
  }
}
