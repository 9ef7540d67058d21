import { beforeAll, describe, expect, it } from "vitest";
import { slowdown } from "../lab/wait.ts";
import { runInGuest } from "./guest/machine.ts";
import { buildStackProbes } from "./guest/stack.ts";

/** A kernel that has frozen shows as this limit. */
const LIMIT_MS = 1_200_000 * slowdown;

beforeAll(buildStackProbes);

async function expectToPassOn(series: string, tags: string, ...files: string[]): Promise<void> {
  const settings = ["NO_COLOR=1", "CI=1", `LAB_SLOWDOWN=${20 * slowdown}`, `LAB_KERNEL=${series}`];
  const tests = [
    "scripts/test.sh",
    "--config",
    "test/slow/guest/vitest.config.ts",
    `--tagsFilter=${tags}`,
    ...files,
  ];
  const only = process.env.LAB_GUEST_TESTS ? ["--testNamePattern", process.env.LAB_GUEST_TESTS] : [];
  expect(await runInGuest(series, ["env", ...settings, ...tests, ...only], LIMIT_MS)).toBe(0);
}

describe("in QEMU with 4 CPUs", { timeout: LIMIT_MS + 60_000 }, () => {
  const long = { tags: ["long"] };
  it("passes on Debian's oldest Linux 6.1", () => expectToPassOn("6.1", "!long"));
  it("passes on Debian's oldest Linux 6.12", long, () => expectToPassOn("6.12", "!long"));
  it.each(["6.1", "6.12"])("passes the long cases on Linux %s", long, (series) =>
    expectToPassOn(series, "long && !ipvs && !keep"),
  );
  it("keeps clients over tunnels on Linux 6.1", long, () => expectToPassOn("6.1", "keep", "keep.guest"));
  it("moves from IPVS mode and back on Linux 6.1", long, () => expectToPassOn("6.1", "ipvs", "ipvs.guest"));
});
