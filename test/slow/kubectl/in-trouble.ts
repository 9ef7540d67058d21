import { expect } from "vitest";
import type { KubeletNode } from "../../lab/kubelet/node.ts";
import { type AnyCluster, doctor, leftBehind, namesOf, plugin, statusOf } from "./plugin.ts";

/** Stops the kubelet of `node` for about 20 seconds. Every node needs a ready agent. */
export async function expectSilentNodeReported(cluster: AnyCluster, node: KubeletNode): Promise<void> {
  const others = namesOf(cluster).filter((name) => name !== node.name);
  const kubelet = (await node.login("pgrep", "-x", "kubelet")).trim();
  await node.login("kill", "-STOP", kubelet);
  try {
    const began = performance.now();
    const [{ rows, code }, { checks }] = await Promise.all([
      statusOf(cluster, "--timeout=15"),
      doctor(cluster, "--timeout=15", `--node=${node.name}`),
    ]);
    expect(performance.now() - began).toBeLessThan(45_000);
    expect(code).toBe(1);
    expect(rows).toMatchObject(
      namesOf(cluster).map((name) => ({ node: name, state: others.includes(name) ? "ready" : "no answer" })),
    );
    expect(checks).toMatchObject([
      {
        check: "node",
        result: "not checked",
        nodes: [node.name],
        remedy: expect.stringContaining("No answer"),
      },
    ]);
    expect(await leftBehind(cluster)).toEqual([]);
  } finally {
    await node.login("kill", "-CONT", kubelet);
  }
}

/**
 * `node` has our programs and no agent, and no other node does. Gives the command that doctor prints.
 * With no chart installed, `flags` must hold IMAGE.
 */
export async function expectOrphanFound(
  cluster: AnyCluster,
  node: KubeletNode,
  ...flags: string[]
): Promise<string[]> {
  const { checks } = await doctor(cluster, ...flags);
  const orphans = checks.filter(({ detail }) => detail.startsWith("The agent is not running"));
  expect(orphans).toMatchObject([{ check: "agent", result: "warning", nodes: [node.name] }]);
  return orphans[0]?.remedy?.split("run: ")[1]?.split(" ") ?? [];
}

/** `node` is handing back, and comes to this state. */
export async function expectHandBackShown(
  cluster: AnyCluster,
  { name }: KubeletNode,
  state: "waiting" | "draining" | "clean",
): Promise<void> {
  const message = expect.stringContaining("kube-proxy");
  await expect
    .poll(async () => (await statusOf(cluster, `--node=${name}`)).rows, { timeout: 90_000, interval: 1000 })
    .toMatchObject([{ state: `hand-back: ${state}`, handBack: { state, message }, error: null }]);
  expect(await plugin(cluster, "status", `--node=${name}`).output()).toMatch(/hand-back: .*kube-proxy/);
}
