import { readFileSync } from "node:fs";
import { Fault } from "../fault.ts";

const CAPABILITIES = { CAP_NET_ADMIN: 12n, CAP_SYS_ADMIN: 21n, CAP_PERFMON: 38n, CAP_BPF: 39n } as const;

export function missingCapabilities(): string[] {
  const effective = BigInt(
    `0x${/^CapEff:\s*(\w+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? 0}`,
  );
  const has = (name: keyof typeof CAPABILITIES): boolean => ((effective >> CAPABILITIES[name]) & 1n) === 1n;
  const needed = has("CAP_SYS_ADMIN")
    ? (["CAP_NET_ADMIN"] as const)
    : (["CAP_BPF", "CAP_NET_ADMIN", "CAP_PERFMON"] as const);
  return needed.filter((name) => !has(name));
}

export function requirePrivileges(): void {
  const missing = missingCapabilities();
  if (missing.length === 0) return;
  throw new Fault(
    `This process lacks ${missing.join(", ")}. Run it as root, or add these capabilities to its container.`,
  );
}
