import { expect } from "vitest";
import type { AgentOptions } from "./agent.ts";
import { cTool } from "./c-tool.ts";
import type { Lab } from "./lab.ts";

/** Starts an agent on node-a, which must die at this step of kill-at.c. */
export async function startAndKill(lab: Lab, at: string, options: AgentOptions = {}): Promise<void> {
  const shim = await cTool(new URL("kill-at.c", import.meta.url), "-shared", "-fPIC", "-lbpf", "-lmnl");
  const agent = lab.spawnAgent(lab.nodeA, { ...options, env: { LD_PRELOAD: shim, KILL_AT: at } });
  const survived = agent.logged(/"programmed"/).catch(() => agent.process.ended);
  expect(await Promise.race([agent.process.ended, survived]), at).toMatchObject({ signal: "SIGKILL" });
  await agent.stop();
}
