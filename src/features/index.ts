import type { Feature } from "../agent/feature.ts";

/** Every feature, one to a line. Each joins the agent by the seams of agent/feature.ts, so the core names none. */
export const FEATURES: readonly Feature[] = [
  (await import("./algorithms/index.ts")).algorithms,
  // Each of these three goes on from the plan that the one before it has made.
  (await import("./split/index.ts")).split,
  (await import("./failover/index.ts")).failover,
  (await import("./slow-start/index.ts")).slowStart,
  (await import("./drain/index.ts")).drain,
  (await import("./keep/index.ts")).keep,
  (await import("./reply-path/index.ts")).replyPath,
  (await import("./cache/index.ts")).cache,
  (await import("./traffic/index.ts")).traffic,
];
