import { defineConfig } from "vitest/config";

/** What runs in the guest. */
export default defineConfig({
  test: {
    include: ["test/slow/guest/*.guest.ts"],
    tags: [
      { name: "long" },
      { name: "ipvs", description: "Takes so long that it has a boot of its own." },
      { name: "keep", description: "Has a boot of its own too." },
      { name: "full-conntrack", description: "Needs a boot with a small conntrack table." },
    ],
    maxWorkers: 1,
    reporters: ["verbose"],
    cache: false,
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
