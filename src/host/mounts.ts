import { readFileSync, statfsSync } from "node:fs";
import { codeOf, Fault } from "../fault.ts";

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

/** The configured folder, or else a mount of that filesystem, preferring the usual mount point. */
export function locate(filesystem: Filesystem, configured: string | undefined): string {
  const { type, usual, flag } = filesystem;
  const candidates = configured === undefined ? [usual, ...mountPoints(type)] : [configured];
  const found = candidates.find((path) => isOfType(path, filesystem));
  if (found !== undefined) return found;
  throw new Fault(
    configured === undefined
      ? `No ${type} filesystem is mounted. Mount one (mount -t ${type} ${type} DIR) and, if it is not found, name it with ${flag}.`
      : `${flag} ${configured} is not a folder in a ${type} filesystem. Name one (findmnt -t ${type} lists them), or leave the flag out.`,
  );
}
