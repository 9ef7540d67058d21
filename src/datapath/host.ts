import { readFileSync, statfsSync } from "node:fs";
import { codeOf, Fault } from "../fault.ts";
import { familyOf } from "../model/address.ts";
import type { LinkAddress } from "../native.ts";

/** What the agent needs of the machine, checked before anything is changed. */

export interface Filesystem {
  readonly type: string;
  readonly magic: number;
  readonly usual: string;
  readonly flag: string;
}

export const BPFFS: Filesystem = { type: "bpf", magic: 0xcafe4a11, usual: "/sys/fs/bpf", flag: "--bpf-root" };
export const CGROUP2: Filesystem = {
  type: "cgroup2",
  magic: 0x63677270,
  usual: "/sys/fs/cgroup",
  flag: "--cgroup-root",
};

const CAPABILITIES = { CAP_NET_ADMIN: 12n, CAP_SYS_ADMIN: 21n, CAP_PERFMON: 38n, CAP_BPF: 39n } as const;

function isOfType(path: string, filesystem: Filesystem): boolean {
  try {
    return statfsSync(path).type === filesystem.magic;
  } catch (error) {
    if (codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR" || codeOf(error) === "EACCES") return false;
    throw error;
  }
}

function mountPoints(type: string): string[] {
  return readFileSync("/proc/self/mounts", "utf8")
    .split("\n")
    .map((line) => line.split(" "))
    .filter((fields) => fields[2] === type)
    .map(([, path = ""]) =>
      path.replace(/\\([0-7]{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8))),
    );
}

/** The folder that was given, or else a mount of that filesystem, the usual one first. */
export function locate(filesystem: Filesystem, given: string | undefined): string {
  const { type, usual, flag } = filesystem;
  const candidates = given === undefined ? [usual, ...mountPoints(type)] : [given];
  const found = candidates.find((path) => isOfType(path, filesystem));
  if (found !== undefined) return found;
  throw new Fault(
    given === undefined
      ? `No ${type} filesystem is mounted. Mount one (mount -t ${type} ${type} DIR) and, if it is not found, name it with ${flag}.`
      : `${flag} ${given} is not a folder in a ${type} filesystem. Name one (findmnt -t ${type} lists them), or leave the flag out.`,
  );
}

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
