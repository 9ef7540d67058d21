import type { Notice, Plan } from "./plan.ts";

/** Tells of the annotations that only --packet-path=legacy honours. The Service is served without them. */
export function legacyFeatureNotices({ ports: [port] }: Plan): Notice[] {
  if (!port) return [];
  const { clientAddress, algorithm, failover } = port.settings;
  const asked = [
    clientAddress === "keep" && "fairlead/client-address=keep",
    algorithm !== "default" && algorithm !== "random" && `fairlead/algorithm=${algorithm}`,
    failover === "true" && "fairlead/failover=true",
  ];
  return asked.flatMap((annotation) =>
    annotation
      ? {
          reason: "InvalidAnnotation",
          message: `the annotation ${annotation} is ignored: it needs an agent with --packet-path=legacy.`,
        }
      : [],
  );
}
