import type { Probed } from "../commands/explain/explanation.ts";
import { type Cell, heading, print, table } from "../commands/shared/output.ts";
import { agentContainer } from "./agent-pod.ts";
import { type Cluster, readCluster } from "./cluster.ts";
import { askEach, groupBy, nodeList, type Reply } from "./each-node.ts";
import { readDiagnosis } from "./explain-endpoints.ts";
import { findClientPod } from "./explain-pod.ts";
import { chooseImage } from "./image.ts";
import { flagsFrom, type Kubectl, parseAnswer } from "./kubectl.ts";
import { watchPodNames } from "./pod-names.ts";
import { type PodFlags, PrivilegedPods } from "./privileged-pods.ts";
import { exitWith, printAsJson } from "./terminal.ts";

interface Line {
  readonly frontend: string;
  readonly from: string;
  readonly verdict: string;
  readonly why: readonly string[];
}

/** A NodePort goes by its frontend and not by the address that was dialled, which differs on each node. */
function lineOf({ frontend, dialled, from, verdict, cause, remedy, findings = [] }: Probed): Line {
  return {
    frontend: frontend ? `${frontend.kind} ${frontend.address}` : dialled,
    from,
    verdict,
    why: [...(cause ? [cause] : []), ...(remedy ? [`> ${remedy}`] : []), ...findings],
  };
}

function render(replies: readonly Reply<Probed[]>[]): string {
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

interface ExplainFlags extends PodFlags {
  readonly from?: string;
  readonly probe?: true;
}

async function askNodes(cluster: Cluster, target: string, flags: ExplainFlags): Promise<Reply<Probed[]>[]> {
  const { from, probe, timeout: seconds, parallel } = flags;
  const pod = from?.startsWith("pod/")
    ? await findClientPod(
        cluster,
        from.slice("pod/".length),
        /^([a-z0-9-]+)\/[a-z]/.exec(target)?.[1] ?? "default",
      )
    : undefined;
  const words = [
    ...flagsFrom({ output: "json", probe }),
    ...(pod?.flags ?? flagsFrom({ from })),
    "--",
    target,
  ];
  const ask = async (container: string[]): Promise<Probed[]> =>
    parseAnswer(
      await cluster.kubectl.text(["exec", ...container, "--", "fairlead", "explain", ...words], { seconds }),
    );
  // The agent's container cannot enter a pod's network namespace.
  const pods =
    probe &&
    pod?.hasOwnNetwork &&
    new PrivilegedPods(cluster, flags, await chooseImage(cluster, flags), seconds);
  return askEach(pod ? [pod.node] : cluster.nodes, parallel, (node) =>
    pods ? pods.on(node, ask) : ask(agentContainer(node)),
  );
}

/** Adds what only the API server knows: why there is no endpoint, and the name of each pod that a probe speaks of. */
async function withObjects(kubectl: Kubectl, replies: Reply<Probed[]>[]): Promise<Reply<Probed[]>[]> {
  const answers = replies.flatMap(({ value }) => value ?? []);
  const refused = answers.find(({ problem }) => problem)?.frontend?.service;
  const probed = answers.find(({ findings }) => findings?.length)?.frontend?.service;
  const [diagnosis, podAt] = await Promise.all([
    refused ? readDiagnosis(kubectl, refused) : undefined,
    probed ? watchPodNames(kubectl, probed.split("/")[0]) : undefined,
  ]);
  const named = (text: string): string =>
    text.replace(/(\[[\da-f:]+\]|[\d.]{7,}):\d+/g, (backend) =>
      podAt?.(backend) ? `${podAt(backend)} (${backend})` : backend,
    );
  const improved = (answer: Probed): Probed => ({
    ...answer,
    ...(answer.problem && diagnosis?.(answer)),
    ...(answer.findings && { findings: answer.findings.map(named) }),
  });
  return replies.map((reply) => (reply.value ? { ...reply, value: reply.value.map(improved) } : reply));
}

export async function explain(target: string, flags: ExplainFlags): Promise<void> {
  const cluster = await readCluster(flags);
  const replies = await withObjects(cluster.kubectl, await askNodes(cluster, target, flags));
  if (replies.every(({ error }) => error !== null)) exitWith(1);
  if (flags.output === "table") return print(render(replies));
  await printAsJson(replies.map(({ node, value, error }) => ({ node: node.name, answers: value, error })));
}
