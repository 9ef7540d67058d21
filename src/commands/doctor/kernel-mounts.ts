import { release, version } from "node:os";
import { type Finding, ok, warning } from "../../model/finding.ts";

/** The first Linux 6.1 in which NFS, SMB and Ceph all connect with a copy of the address. All of 6.6 does. */
const MENDED_IN_6_1 = 59;

/** Debian's release stays at 6.1.0, and its version text has the real number. */
export function overwritesMountAddresses(releaseText: string, versionText: string): boolean {
  const number = /Debian (\d+\.\d+\.\d+)/.exec(versionText)?.[1] ?? releaseText;
  const [major = 0, minor = 0, patch = 0] = number.split(".").map((part) => Number.parseInt(part, 10));
  if (major !== 6) return major < 6;
  return minor === 1 ? patch < MENDED_IN_6_1 : minor < 6;
}

export function kernelMounts(): Finding[] {
  if (!overwritesMountAddresses(release(), version()))
    return [ok("A mount of a Service keeps the Service's address.")];
  return [
    warning(
      `Unless it has commit 0bdf399342c5 and its sequels, Linux ${release()} makes an NFS, SMB or Ceph mount of a Service remember the first backend, and hang once that is gone.`,
      `If this node mounts a Service, upgrade to 6.1.${MENDED_IN_6_1}, or to 6.6 or later.`,
    ),
  ];
}
