import { expect } from "vitest";
import { until } from "../../lab/wait.ts";
import { type AnyCluster, doctor, IMAGE, leftBehind, namesOf, plugin, statusOf } from "./plugin.ts";

/** Fairlead has never been on any node, and each has a pod with a network of its own. `flags` are doctor's. */
export async function expectDoctorBeforeInstall(cluster: AnyCluster, ...flags: string[]): Promise<void> {
  const all = namesOf(cluster);
  expect((await statusOf(cluster)).rows).toMatchObject(all.map((node) => ({ node, state: "no agent" })));
  expect(await plugin(cluster, "doctor").ended).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("Name it with --image"),
  });

  const { code, checks, stderr } = await doctor(cluster, IMAGE, ...flags);
  expect(code, JSON.stringify(checks)).toBe(0);
  expect(stderr).toContain(`0 of ${all.length} nodes done`);
  expect(checks.filter(({ check }) => check === "kernel")).toMatchObject([
    { result: "ok", detail: expect.stringContaining("loads the programs"), nodes: all },
  ]);
  for (const name of ["kube-proxy", "kube-proxy-rules", "portmap", "cri-o", "cgroup", "pod-networks"]) {
    const ran = checks.filter(({ check, result }) => check === name && result !== "not checked");
    expect(ran.flatMap(({ nodes }) => nodes).sort(), name).toEqual(all);
  }
  // kube-proxy has another pid on each node.
  expect(checks.filter(({ check }) => check === "kube-proxy")).toMatchObject([{ nodes: all }]);
  expect(await leftBehind(cluster)).toEqual([]);
}

/** Works with or without an install. */
export async function expectNoPodLeftBehind(cluster: AnyCluster): Promise<void> {
  const started = async (...flags: string[]) => {
    const run = plugin(cluster, "doctor", IMAGE, ...flags);
    await until(
      "a pod",
      async () =>
        run.assertRunning("doctor") ?? (await leftBehind(cluster)).some((name) => /^pod/.test(name)),
      60_000,
    );
    return run;
  };
  for (const [signal, code] of [
    ["SIGINT", 130],
    ["SIGTERM", 143],
  ] as const) {
    expect(await (await started()).stop(signal)).toMatchObject({ code });
    // The garbage collector takes a pod that was still being created.
    await expect.poll(() => leftBehind(cluster), { timeout: 10_000, interval: 500 }).toEqual([]);
  }

  const { code, checks } = await doctor(cluster, "--image=localhost/absent:lab");
  expect(code).toBe(1);
  for (const check of checks)
    expect(check).toMatchObject({ check: "node", remedy: expect.stringMatching(/Image.*--image/) });
  expect(checks.flatMap(({ nodes }) => nodes).sort()).toEqual(namesOf(cluster));
  expect(await leftBehind(cluster)).toEqual([]);

  await (await started("--timeout=5", "--start-timeout=5")).stop("SIGKILL");
  expect(await leftBehind(cluster)).not.toEqual([]);
  await expect.poll(() => leftBehind(cluster), { timeout: 60_000, interval: 2000 }).toEqual([]);
}
