import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, it } from "vitest";
import type { AgentOptions } from "../lab/agent.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import type { Service } from "../lab/objects/service.ts";

const lab = useLab({ agents: false });
const pods = () => join(lab.nodeA.cgroup, "kubepods");
const view = () => join(lab.folder, "view");
let web: Service;

beforeAll(async () => {
  mkdirSync(join(pods(), "agent"), { recursive: true });
  mkdirSync(view());
  web = await lab.service({ backends: [lab.podOnB] });
  // This leaves a process of the node running, as a kubelet would be.
  await lab.nodeA.serve(9000);
});

/** A cgroup of its own, and private cgroup and PID namespaces. */
function inContainer(cgroupRoot: string, mount = "true"): AgentOptions {
  const unshare = "unshare --cgroup --mount --pid --fork --kill-child --mount-proc";
  return {
    wrapper: [
      ...["sh", "-ec", `echo $$ >${pods()}/agent/cgroup.procs; exec ${unshare} "$@"`, "-"],
      ...["sh", "-ec", `${mount}; exec "$@"`, "-"],
    ],
    flags: ["--cgroup-root", cgroupRoot],
  };
}

it.each<[string, () => AgentOptions, RegExp?]>([
  ["the node's cgroup", () => ({})],
  [
    "the node's cgroup, mounted into a container",
    () => inContainer(view(), `mount --bind ${lab.nodeA.cgroup} ${view()}`),
  ],
  [
    "what a private cgroup namespace shows",
    () => inContainer(view(), `mount -t cgroup2 none ${view()}`),
    /does not cover this node: it is the agent's own.*mount the node's \/sys\/fs\/cgroup/,
  ],
  [
    "a cgroup beside the node's processes",
    () => ({ flags: ["--cgroup-root", pods()] }),
    /kubepods does not cover this node: it leaves out "\w+" \(\d+\).*Set --cgroup-root/,
  ],
  [
    "the pods' cgroup, from a container that sees no other process",
    () => inContainer(pods()),
    /kubepods does not cover this node: it leaves out processes beyond.*Set --cgroup-root/,
  ],
])(
  "with hooks on %s, the agent says whether they cover the node, and serves",
  async (_, options, warning) => {
    const agent = await lab.startAgent(lab.nodeA, options());
    const answer = await lab.client.dial(web.clusterIP(ipv4), web.port);
    await agent.stop("SIGKILL");
    expect(agent.complaints.map(({ msg }) => msg)).toEqual(warning ? [expect.stringMatching(warning)] : []);
    expect(answer).toMatchObject({ backend: "pod-b" });
  },
);
