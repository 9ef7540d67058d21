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
  "test/kernel/flows/{expiry,eviction,nat-ports,resize}.test.ts",
  "test/kernel/keep/{paths,packets,moves}.test.ts",
  "test/kernel/sharing/{devices,foreign-flows,one-port}.test.ts",
  "test/kernel/semantics/{claims,port-ranges,selection,service-range,source-ranges}.test.ts",
];

/** These run with --packet-path=legacy. All others run on the conntrack path. */
const LEGACY = [
  // What only the legacy path has.
  "test/kernel/{failover,fast-path,flows,keep}/*.test.ts",
  "test/kernel/{flow-ports,packet-bursts,packet-properties,sctp-packets,xdp}.test.ts",
  "test/kernel/semantics/{algorithms,maglev}.test.ts",
  "test/cluster/{failover,keep,refusals}.test.ts",
  "test/cluster/migration/legacy-drain.test.ts",
  // What has not been moved yet.
  "test/cluster/agent.test.ts",
  "test/cluster/api-server.test.ts",
  "test/cluster/changes.test.ts",
  "test/cluster/external-addresses.test.ts",
  "test/cluster/health.test.ts",
  "test/cluster/metrics.test.ts",
  "test/cluster/optional-watches.test.ts",
  "test/cluster/sockets.test.ts",
  "test/cluster/wiring/devices.test.ts",
  "test/cluster/wiring/node-as-client.test.ts",
  "test/cluster/wiring/pod-networks.test.ts",
  "test/cluster/wiring/tc-policy.test.ts",
  "test/kernel/config.test.ts",
  "test/kernel/coverage.test.ts",
  "test/kernel/device-events.test.ts",
  "test/kernel/full-maps.test.ts",
  "test/kernel/inspect/bpftool.test.ts",
  "test/kernel/inspect/commands.test.ts",
  "test/kernel/inspect/explain.test.ts",
  "test/kernel/log-output.test.ts",
  "test/kernel/packet-errors.test.ts",
  "test/kernel/packet-sizes.test.ts",
  "test/kernel/restart.test.ts",
  "test/kernel/rounds.test.ts",
  "test/kernel/semantics/claims.test.ts",
  "test/kernel/semantics/options.test.ts",
  "test/kernel/semantics/port-ranges.test.ts",
  "test/kernel/semantics/selection.test.ts",
  "test/kernel/semantics/service-range.test.ts",
  "test/kernel/semantics/source-ranges.test.ts",
  "test/kernel/service-limits.test.ts",
  "test/kernel/sharing/devices.test.ts",
  "test/kernel/sharing/foreign-flows.test.ts",
  "test/kernel/sharing/localhost.test.ts",
  "test/kernel/sharing/one-port.test.ts",
  "test/kernel/sharing/pods.test.ts",
  "test/kernel/start-up.test.ts",
  "test/kernel/tcp-flows.test.ts",
  "test/kernel/udp-flows.test.ts",
  "test/kernel/upstream/affinity-switch.test.ts",
  "test/kernel/upstream/half-closed.test.ts",
  "test/kernel/upstream/health-check-port.test.ts",
  "test/kernel/upstream/node-address.test.ts",
  "test/kernel/upstream/open-udp-flows.test.ts",
  "test/kernel/upstream/port-changes.test.ts",
  "test/kernel/upstream/service-fields.test.ts",
  "test/kernel/upstream/shared-host-port.test.ts",
  "test/kernel/upstream/without-netfilter.test.ts",
  "test/kernel/version.test.ts",
  "test/kernel/write-order.test.ts",
];

/** Set it to try a file of that list on the conntrack path. */
const onConntrack = process.env.LAB_PACKET_PATH === "conntrack";

export default defineConfig({
  test: {
    // Tests run as root, and a cache would leave root's files in the work tree.
    cache: false,
    // A lab mostly waits for the processes in it, so use both cores of a small machine.
    maxWorkers: 2,
    projects: [
      project("unit", 20_000),
      project("kernel", 60_000, { exclude: onConntrack ? [] : LEGACY }),
      project("cluster", 60_000, { exclude: onConntrack ? [] : LEGACY }),
      project("legacy", 60_000, { include: LEGACY, env: { LAB_PACKET_PATH: "legacy" } }),
      project("xdp", 60_000, { include: OUTSIDE_CLIENTS, env: { LAB_PACKET_PATH: "legacy", LAB_XDP: "1" } }),
      project("fast-path", 60_000, {
        include: ["test/{kernel,cluster}/**/*.test.ts"],
        exclude: [
          "**/fast-path/**",
          "**/node-rules/**",
          "**/uplinks.test.ts",
          "**/migration/{by-hand,hand-back,take-over}.test.ts",
        ],
        env: { LAB_PACKET_PATH: "legacy", LAB_FAST_PATH: "1" },
      }),
      // Each of these can fill the machine, so they run last and one at a time.
      project("slow", 300_000, {
        env: { LAB_PACKET_PATH: "legacy" },
        maxWorkers: 1,
        sequence: { groupOrder: 1 },
      }),
    ],
  },
});
