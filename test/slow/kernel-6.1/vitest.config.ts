import { defineConfig } from "vitest/config";

/** What runs in the guest. */
export default defineConfig({
  test: {
    include: ["test/slow/kernel-6.1/guest.ts", "test/kernel/restart.test.ts"],
    testNamePattern: /^Linux 6\.1|SIGKILLs$/,
    reporters: ["verbose"],
    hideSkippedTests: true,
    cache: false,
    maxWorkers: 2,
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
