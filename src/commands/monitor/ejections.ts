import { dateOf } from "../../clock.ts";
import type { Layout } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { backendKeyId, currentEjections } from "../../features/failover/ejections.ts";
import { backendId } from "../../plan/plan.ts";
import { ownerOf } from "../shared/ports.ts";
import type { EjectionChange } from "./line.ts";

const EVERY_MS = 200;

function ejectionFrom(
  tables: Tables,
  [{ service, endpoint }, { cause, since }]: Layout["ejected"],
): EjectionChange {
  const name = tables.names.get(service);
  return {
    time: new Date().toISOString(),
    type: "eject",
    service: name ? ownerOf(name) : null,
    protocol: name?.protocol ?? null,
    origin: null,
    client: null,
    frontend: null,
    backend: backendId(endpoint),
    reason: cause,
    since: dateOf(since).toISOString(),
  };
}

/** Each call tells what has changed. The first tells of all backends that are out. */
export function watchEjections(tables: Tables): () => EjectionChange[] {
  let out = new Map<string, EjectionChange>();
  let readAt = -Infinity;
  return () => {
    if (performance.now() - readAt < EVERY_MS) return [];
    readAt = performance.now();
    const before = out;
    out = new Map(
      currentEjections(tables).map((entry) => {
        const id = backendKeyId(entry[0]);
        return [id, before.get(id) ?? ejectionFrom(tables, entry)];
      }),
    );
    const time = new Date().toISOString();
    const returned = [...before].filter(([id]) => !out.has(id));
    return [
      ...returned.map(([, was]): EjectionChange => ({ ...was, time, type: "return" })),
      ...[...out].filter(([id]) => !before.has(id)).map(([, ejected]) => ejected),
    ];
  };
}
