import { qualified } from "../commands/shared/names.ts";
import type { Totals } from "../commands/top/rates.ts";
import { type Reading, showTop, type TopFlags } from "../commands/top/screen.ts";
import { Fault } from "../fault.ts";
import { agentContainer } from "./agent-pod.ts";
import { type ClusterFlags, type ClusterNode, readCluster } from "./cluster.ts";
import { askEach } from "./each-node.ts";
import { parseAnswer } from "./kubectl.ts";
import { watchPodNames } from "./pod-names.ts";

/** Agents come and go, and a list of them is dear in a large cluster. */
const RELIST_MS = 30_000;

/** Each refresh asks every node once, so a large cluster takes longer, and no more memory. */
export async function top(name: string | undefined, flags: ClusterFlags & TopFlags): Promise<void> {
  let [cluster, listedAt] = [await readCluster(flags), performance.now()];
  const { kubectl } = cluster;
  const podAt =
    name === undefined ? (): null => null : await watchPodNames(kubectl, qualified(name).split("/")[0]);
  const ask = async (node: ClusterNode, seconds: number): Promise<Totals> => {
    const command = [
      "fairlead",
      "top",
      `--totals=${Math.ceil(seconds)}`,
      ...(name === undefined ? [] : ["--", name]),
    ];
    const text = await kubectl
      .text(["exec", ...agentContainer(node), "--", ...command], { seconds: flags.timeout })
      .catch((error) => {
        throw /"top" is not a command/.test(String(error))
          ? new Fault("The agent is older than this command. Upgrade it.")
          : error;
      });
    return parseAnswer<Totals>(text);
  };
  const read = async (seconds: number): Promise<Reading[]> => {
    if (performance.now() - listedAt > RELIST_MS)
      [cluster, listedAt] = [await readCluster(flags).catch(() => cluster), performance.now()];
    const nodes = cluster.nodes.filter(({ isLinux }) => isLinux);
    // The first node must still count when its turn comes again, which takes about a second for each batch.
    const request = Math.max(seconds, (flags.for ?? 0) + (2 * nodes.length) / flags.parallel);
    const replies = await askEach(nodes, flags.parallel, (node) => ask(node, request), { quiet: true });
    return replies.map(({ node, value, error }) => ({ node: node.name, totals: value, error }));
  };
  await showTop({ read, podAt }, name !== undefined, flags);
}
