import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { ApiServer } from "../../lab/api/server.ts";
import { hooksOf } from "../../lab/hooks.ts";
import { KubeProxy, type KubeProxyOptions } from "../../lab/kube-proxy.ts";
import type { Lab } from "../../lab/lab.ts";
import { run } from "../../lab/process.ts";
import { startTraffic } from "../../lab/traffic.ts";
import { slowdown, until } from "../../lab/wait.ts";
import { holdConnections, isReady, PROBES, rulesOf, says, startHandBack, startTakeOver } from "./support.ts";

/** The kubelet's, and a CNI's whose names begin like kube-proxy's. */
const FOREIGN_CHAINS = ["KUBE-KUBELET-CANARY", "KUBE-ROUTER-FORWARD"];
/** Short enough that some request is on its way at each step. An emulated machine cannot keep that rate. */
const PAUSE_MS = slowdown > 1 ? 25 * slowdown : 2;
/** Below the ephemeral ports, for some of which conntrack still has kube-proxy's translation. */
const UNUSED_PORT = 5300;

/** Makes kube-proxy find the legacy iptables first. */
export async function withLegacyIptables(lab: Lab): Promise<string[]> {
  const folder = join(lab.folder, "legacy");
  mkdirSync(folder);
  const multi = (await run("which", ["xtables-legacy-multi"])).trim();
  for (const name of ["iptables", "ip6tables"])
    for (const suffix of ["", "-save", "-restore"]) symlinkSync(multi, join(folder, name + suffix));
  return ["env", `PATH=${folder}:${process.env.PATH}`];
}

/** From kube-proxy to Fairlead and back on node-a, under new TCP and UDP connections and with open ones. */
export async function expectRoundTrip(
  lab: Lab,
  api: ApiServer,
  options: KubeProxyOptions,
  afterTakeOver = async () => {},
): Promise<void> {
  const { nodeA } = lab;
  const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
  for (const chain of FOREIGN_CHAINS) await nodeA.run("iptables", "-N", chain);
  const proxy = await KubeProxy.start(nodeA, api, options);
  await proxy.sync();
  const stopTraffic = await startTraffic(lab, web, { lasting: false, localhost: false, pauseMs: PAUSE_MS });
  const underKubeProxy = await holdConnections(lab, web);

  const agent = lab.spawnAgent(nodeA, { flags: [PROBES] });
  const takeOver = startTakeOver(lab, "--drain-time=1h");
  await until("the agent", () => agent.running && isReady(lab), 30_000);
  await says(takeOver, /Waiting for kube-proxy to stop/);
  const before = await rulesOf(lab);
  expect(before).toMatch(/kube-proxy|KUBE-SERVICES/);

  await proxy.stop();
  // IPVS itself carries its connections, so it has to stay for them.
  await says(takeOver, options.mode === "ipvs" ? /"draining"/ : /"done"/);
  expect(await underKubeProxy.broken()).toEqual([]);
  await underKubeProxy.close();
  await says(takeOver, /"done"/);
  const left = new Set((await rulesOf(lab)).match(/KUBE-[\w-]+|kube-[\w-]+|fairlead[\w-]*/g));
  const ofKubelet = before.includes("KUBE-FIREWALL") ? ["KUBE-FIREWALL"] : [];
  expect([...left].sort()).toEqual([...ofKubelet, ...FOREIGN_CHAINS, "fairlead"]);
  expect(await nodeA.run("nft", "list", "table", "inet", "cni")).toContain("masquerade");
  await afterTakeOver();

  // Stale rules would still send the node's UDP to the old backend.
  await until("the agent to have its ports", async () => (await agent.health()).status === 200);
  await web.setBackends([lab.podOnA]);
  for (const family of lab.families)
    expect(
      await nodeA.dial(web.clusterIP(family), web.port, { protocol: "UDP", bindPort: UNUSED_PORT }),
    ).toMatchObject({ backend: "pod-a" });
  await web.setBackends([lab.podOnB]);
  const underFairlead = await holdConnections(lab, web);
  const streams = await holdConnections(lab, web, "UDP");
  expect(await streams.broken()).toEqual([]);

  await Promise.all([agent.stop(), takeOver.stop()]);
  const handBack = startHandBack(lab);
  await says(handBack.process, /"waiting".*kube-proxy does not run on this node/);
  expect(await isReady(lab)).toBe(false);
  const back = new KubeProxy(nodeA, api, options);
  await says(handBack.process, /"clean"/);
  expect(await isReady(lab)).toBe(true);
  expect(await hooksOf(nodeA)).toEqual([]);
  expect(await underFairlead.broken()).toEqual([]);
  expect(await streams.broken()).toEqual([]);
  await until("kube-proxy to have its health port", async () => (await back.health()).status === 200);

  const { requests, faults } = await stopTraffic();
  // The logs have the time of each step.
  const logs = [agent.process, takeOver, handBack.process].map(({ stdout }) => stdout).join("");
  expect(faults, logs).toEqual([]);
  expect(requests).toBeGreaterThan(200);
  await back.stop();
}
