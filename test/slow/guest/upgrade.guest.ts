/** Runs in the guest that guest.test.ts boots, where four CPUs race, and a kernel may freeze. */
import { describe, it } from "vitest";
import { commandOf, releaseOf } from "../../lab/agent.ts";
import { useLab } from "../../lab/fixtures.ts";
import { expectToUpgrade, LONG_TIMEOUTS } from "../release/upgrade.ts";

describe("the release", { tags: ["long"] }, () => {
  const flags = [...LONG_TIMEOUTS, "--socket-lb=host"];
  const lab = useLab({ agents: { build: commandOf(releaseOf("0.2.0")), flags } });

  it("is upgraded with every flow, though the new agent is killed", () =>
    expectToUpgrade(lab, { killed: true, few: true, flags }));
});
