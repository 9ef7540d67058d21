import { existsSync, readFileSync } from "node:fs";

/** The rows of a table in /proc/net, split into fields. The IPv6 ones are missing on a kernel without IPv6. */
export function procNetRows(name: string): string[][] {
  const path = `/proc/self/net/${name}`;
  const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n") : [];
  return lines.filter(Boolean).map((line) => line.trim().split(/\s+/));
}
