import { Counter, type Registry } from "prom-client";
import type { Health } from "../agent/health.ts";
import { FAMILIES } from "../model/address.ts";
import { type Answer, type Handler, json, NOT_FOUND, text } from "./server.ts";

/** As in kube-proxy, `healthy` is about the proxy alone, and the Node's state shows only in the status code. */
function report(health: Health, healthy: boolean, nodeEligible?: boolean): Answer {
  const currentTime = new Date();
  const lastUpdated = health.lastUpdated ?? currentTime;
  const status = Object.fromEntries(FAMILIES.map((family) => [family, { lastUpdated, healthy }]));
  return json(healthy && nodeEligible !== false ? 200 : 503, {
    lastUpdated,
    currentTime,
    nodeEligible,
    healthy,
    status,
  });
}

export function healthRoutes(health: Health, registry: Registry): Handler {
  const counted = (name: string, answer: () => Answer): [string, () => Answer] => {
    const options = {
      name: `kubeproxy_proxy_${name}_total`,
      help: `Answers to /${name}`,
      labelNames: ["code"],
    };
    const counter = new Counter({ ...options, registers: [registry] });
    return [
      `/${name}`,
      (): Answer => {
        const response = answer();
        counter.inc({ code: response.status });
        return response;
      },
    ];
  };
  const routes = new Map([
    counted("healthz", () => report(health, health.healthy, health.nodeEligible)),
    counted("livez", () => report(health, health.alive)),
  ]);
  return ({ path }) => routes.get(path)?.() ?? NOT_FOUND;
}

export function metricsRoutes(registry: Registry): Handler {
  return async ({ path }) => {
    if (path === "/proxyMode") return text(200, "fairlead");
    if (path === "/healthz") return text(200, "ok");
    if (path !== "/metrics") return NOT_FOUND;
    return { status: 200, body: await registry.metrics(), headers: { "Content-Type": registry.contentType } };
  };
}
