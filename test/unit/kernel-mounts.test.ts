import { expect, it } from "vitest";
import { overwritesMountAddresses } from "../../src/commands/doctor/kernel-mounts.ts";

it.each([
  ["6.1.58", "#1 SMP", true],
  ["6.1.59", "#1 SMP", false],
  ["6.1.0-12-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.52-1 (2023-09-07)", true],
  ["6.1.0-13-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.170-1 (2026-04-30)", false],
  ["6.2.0-39-generic", "#40-Ubuntu SMP", true],
  ["6.6.0", "#1 SMP", false],
  ["7.0.1", "#1 SMP", false],
])("takes Linux %s (%s) to overwrite a mount's address: %s", (release, version, expected) => {
  expect(overwritesMountAddresses(release, version)).toBe(expected);
});
