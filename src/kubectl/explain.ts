import type { Explanation } from "../commands/explain/explanation.ts";
import { type Cell, heading, print, table } from "../commands/shared/output.ts";
import { agentContainer } from "./agent-pod.ts";
import { type ClusterFlags, readCluster } from "./cluster.ts";
import { askEach, groupBy, nodeList, type Reply } from "./each-node.ts";
import { flagsFrom, parseAnswer } from "./kubectl.ts";
import { exitWith, printAsJson } from "./terminal.ts";

type Answer = Explanation & { readonly findings?: readonly string[] };

interface Line {
  readonly frontend: string;
  readonly from: string;
  readonly verdict: string;
  readonly why: readonly string[];
}

/** A NodePort goes by its frontend and not by the address that was dialled, which differs on each node. */
function lineOf({ frontend, dialled, from, verdict, cause, remedy, findings = [] }: Answer): Line {
  return {
    frontend: frontend ? `${frontend.kind} ${frontend.address}` : dialled,
    from,
    verdict,
    why: [...(cause ? [cause] : []), ...(remedy ? [`> ${remedy}`] : []), ...findings],
  };
}

function render(replies: readonly Reply<Answer[]>[]): string {
  const lines = replies.flatMap(({ node: { name }, value, error }) =>
    (value?.map(lineOf) ?? [{ frontend: "-", from: "-", verdict: "unknown", why: [error ?? ""] }]).map(
      (line) => ({ name, line }),
    ),
  );
  const rows = groupBy(lines, ({ line }) => line.frontend)
    .flatMap((ofFrontend) => groupBy(ofFrontend, ({ line }) => line))
    .flatMap((group): Cell[][] => {
      const { frontend, from, verdict, why } = group[0].line;
      const nodes = nodeList([...new Set(group.map(({ name }) => name))], replies.length);
      return [
        [
          frontend,
          from,
          { text: verdict, style: verdict === "served" ? "green" : "red" },
          nodes,
          why[0] ?? "",
        ],
        ...why.slice(1).map((text) => ["", "", "", "", text]),
      ];
    });
  return table([heading(["FRONTEND", "FROM", "VERDICT", "NODES", "WHY"]), ...rows]);
}

export async function explain(
  target: string,
  flags: ClusterFlags & { readonly from?: string; readonly probe?: true },
): Promise<void> {
  const { kubectl, nodes } = await readCluster(flags);
  const { from, probe, timeout: seconds } = flags;
  const command = ["fairlead", "explain", ...flagsFrom({ output: "json", from, probe }), "--", target];
  const replies = await askEach(nodes, flags.parallel, async (node) =>
    parseAnswer<Answer[]>(
      await kubectl.text(["exec", ...agentContainer(node), "--", ...command], { seconds }),
    ),
  );
  if (replies.every(({ error }) => error !== null)) exitWith(1);
  if (flags.output === "table") return print(render(replies));
  await printAsJson(replies.map(({ node, value, error }) => ({ node: node.name, answers: value, error })));
}
