import { expect, it } from "vitest";
import { slowdown } from "../lab/wait.ts";
import { runInGuest } from "./kernel-6.1/machine.ts";

const LIMIT_MS = 900_000 * slowdown;

it("passes on Debian's Linux 6.1 in QEMU", { timeout: LIMIT_MS + 60_000 }, async () => {
  // Each kill costs one emulated start of the agent.
  const settings = ["NO_COLOR=1", "CI=1", `LAB_SLOWDOWN=${20 * slowdown}`, "LAB_KILLS=4"];
  const tests = ["scripts/test.sh", "--config", "test/slow/kernel-6.1/vitest.config.ts"];
  expect(await runInGuest(["env", ...settings, ...tests], LIMIT_MS)).toBe(0);
});
