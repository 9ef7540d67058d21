import type { Health } from "./health.ts";
import { type Handler, json, NOT_FOUND } from "./http.ts";
import type { Metrics } from "./metrics.ts";

/** An agent that waits for its first lists is alive, but must not be sent traffic. */
export function healthRoutes(health: Health): Handler {
  return (path) => {
    const currentTime = new Date();
    const times = { lastUpdated: health.lastUpdated ?? currentTime, currentTime };
    if (path === "/livez") {
      const healthy = !health.programmed || health.keepingUp;
      return json(healthy ? 200 : 503, { ...times, healthy });
    }
    if (path !== "/healthz") return NOT_FOUND;
    const { nodeEligible } = health;
    const healthy = health.programmed && health.keepingUp && nodeEligible;
    return json(healthy ? 200 : 503, { ...times, healthy, nodeEligible });
  };
}

export function metricsRoutes({ registry }: Metrics): Handler {
  return async (path) => {
    if (path !== "/metrics") return NOT_FOUND;
    return { status: 200, body: await registry.metrics(), headers: { "Content-Type": registry.contentType } };
  };
}
