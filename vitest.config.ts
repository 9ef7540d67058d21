import { defineConfig } from "vitest/config";

const tags = [
  { name: "ci", description: "Left to make test-ci." },
  { name: "long", description: "Left to make test-full." },
];

const project = (name: string, testTimeout: number, options = {}) => ({
  test: { name, include: [`test/${name}/**/*.test.ts`], testTimeout, hookTimeout: 120_000, tags, ...options },
});

/** The files whose clients come from outside, to a backend on another node. They run again with XDP. */
const OUTSIDE_CLIENTS = [
  "test/cluster/{external-addresses,reachability,sockets}.test.ts",
  "test/cluster/wiring/replies.test.ts",
  "test/kernel/{packet-errors,packet-sizes,restart,tcp-flows,udp-flows}.test.ts",
  "test/kernel/keep/{paths,packets,moves}.test.ts",
  "test/kernel/sharing/{devices,foreign-flows,one-port}.test.ts",
  "test/kernel/semantics/{claims,port-ranges,selection,service-range,source-ranges}.test.ts",
];

export default defineConfig({
  test: {
    // Tests run as root, and a cache would leave root's files in the work tree.
    cache: false,
    // A lab mostly waits for the processes in it, so use both cores of a small machine.
    maxWorkers: 2,
    projects: [
      project("unit", 20_000),
      project("kernel", 60_000),
      project("cluster", 60_000),
      project("xdp", 60_000, { include: OUTSIDE_CLIENTS, env: { LAB_XDP: "1" } }),
      project("fast-path", 60_000, {
        include: ["test/{kernel,cluster}/**/*.test.ts"],
        exclude: ["**/fast-path/**", "**/xdp.test.ts"],
        env: { LAB_FAST_PATH: "1" },
      }),
      // Each of these can fill the machine, so they run last and one at a time.
      project("slow", 300_000, {
        maxWorkers: 1,
        sequence: { groupOrder: 1 },
      }),
    ],
  },
});
