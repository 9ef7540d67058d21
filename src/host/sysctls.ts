import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { codeOf, messageOf } from "../fault.ts";
import { familyOf } from "../model/address.ts";
import type { LinkAddress } from "../native.ts";

/** Values by absolute path, below /proc/sys or /sys/module. */
export type Sysctls = Readonly<Record<string, string>>;

export const CONNTRACK: string = "/proc/sys/net/netfilter/nf_conntrack_";
export const HASH_SIZE: string = "/sys/module/nf_conntrack/parameters/hashsize";

function remedy(error: unknown): string {
  if (codeOf(error) === "ENOENT")
    return "it does not exist. Load the nf_conntrack module, or drop the option";
  if (["EROFS", "EACCES", "EPERM"].includes(codeOf(error) ?? ""))
    return "it is read-only here. Set it on the host, or run the agent privileged";
  return `${messageOf(error)}. Check the value`;
}

/** Returns a warning for each that could not be set. Services do not depend on them, so none is fatal. */
export function applySysctls(sysctls: Sysctls, root: string = "/"): string[] {
  return Object.entries(sysctls).flatMap(([path, value]) => {
    try {
      const present = readFileSync(join(root, path), "utf8").trim();
      // A lower size could fall below what the table holds, and the kernel would drop new connections.
      const isSize = path === HASH_SIZE || path === `${CONNTRACK}max`;
      const enough = isSize ? Number(present) >= Number(value) : present === value;
      if (!enough) writeFileSync(join(root, path), value);
      return [];
    } catch (error) {
      return [`${path} was not set to ${value}: ${remedy(error)}.`];
    }
  });
}

const FORWARDING = { IPv4: "net.ipv4.ip_forward", IPv6: "net.ipv6.conf.all.forwarding" } as const;

/** The kernel routes no packet for us in a family that it does not forward, not even the node's own. */
export function forwardingProblems(addresses: readonly LinkAddress[]): string[] {
  const families = new Set(
    addresses.filter(({ scope }) => scope === 0).map(({ address }) => familyOf(address)),
  );
  return [...families]
    .filter(
      (family) => readFileSync(`/proc/sys/${FORWARDING[family].replaceAll(".", "/")}`, "utf8").trim() === "0",
    )
    .map(
      (family) =>
        `${family} forwarding is off, so ${family} Services reach other hosts only by TCP from this node. If you have any, run: sysctl -w ${FORWARDING[family]}=1`,
    );
}
