import { backendId } from "../../plan/plan.ts";
import type { Endpoint, Target } from "./layout.ts";
import type { StoredPort } from "./stored-port.ts";

export function targetOf({ name }: Pick<StoredPort, "name">, { addr, port }: Endpoint): Target {
  return { addr, port, protocol: name?.protocol ?? "any" };
}

export function targetId(target: Target): string {
  return `${backendId(target)}/${target.protocol}`;
}
