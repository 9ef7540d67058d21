import { beforeAll, describe, expect, it } from "vitest";
import { slowdown } from "../lab/wait.ts";
import { runInGuest } from "./guest/machine.ts";
import { buildStackProbe } from "./guest/stack.ts";

/** A kernel that has frozen shows as this limit. */
const LIMIT_MS = 1_200_000 * slowdown;

beforeAll(buildStackProbe);

function testCommand(series: string, tags: string, ...files: string[]): string[] {
  const settings = ["NO_COLOR=1", "CI=1", `LAB_SLOWDOWN=${20 * slowdown}`, `LAB_KERNEL=${series}`];
  const tests = [
    "scripts/test.sh",
    "--config",
    "test/slow/guest/vitest.config.ts",
    `--tagsFilter=${tags}`,
    ...files,
  ];
  const only = process.env.LAB_GUEST_TESTS ? ["--testNamePattern", process.env.LAB_GUEST_TESTS] : [];
  return ["env", ...settings, ...tests, ...only];
}

async function expectToPassOn(series: string, tags: string, ...files: string[]): Promise<void> {
  expect(await runInGuest(series, testCommand(series, tags, ...files), LIMIT_MS)).toBe(0);
}

/** Only the guest's first network namespace may set the size, so this comes before the lab. */
const WITH_SMALL_CONNTRACK = [
  "sh",
  "-ec",
  'modprobe nf_conntrack; echo 1000 >/proc/sys/net/netfilter/nf_conntrack_max; exec "$@"',
  "-",
];

describe("in QEMU with 4 CPUs", { timeout: LIMIT_MS + 60_000 }, () => {
  const long = { tags: ["long"] };
  it("passes on Debian's oldest Linux 6.1", () => expectToPassOn("6.1", "!long"));
  it("passes on Debian's oldest Linux 6.12", long, () => expectToPassOn("6.12", "!long"));
  it.each(["6.1", "6.12"])("passes the long cases on Linux %s", long, (series) =>
    expectToPassOn(series, "long && !ipvs && !keep && !full-conntrack"),
  );
  it("keeps clients over tunnels on Linux 6.1", long, () => expectToPassOn("6.1", "keep", "keep.guest"));
  it("moves from IPVS mode and back on Linux 6.1", long, () => expectToPassOn("6.1", "ipvs", "ipvs.guest"));
  it("recovers from a full conntrack table on Linux 6.1", long, async () => {
    const tests = testCommand("6.1", "full-conntrack", "full-conntrack.guest");
    expect(await runInGuest("6.1", [...WITH_SMALL_CONNTRACK, ...tests], LIMIT_MS)).toBe(0);
  });
});
