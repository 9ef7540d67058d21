/** A socket that connect() stops has no address yet, so only its cgroup tells whose it is. */
import { statSync } from "node:fs";
import { CGROUP2, locate } from "../../host/mounts.ts";
import { cgroupTree, ifReadable } from "../../host/processes.ts";

const RELIST_MS = 1000;

/** The kubelet names a pod's cgroup by its UID, under systemd with underscores. */
function podUidIn(path: string): string | null {
  return /pod([\da-f_-]{36})/.exec(path)?.[1]?.replaceAll("_", "-") ?? null;
}

export function podUidsByCgroup(): (cgroup: bigint) => string | null {
  const uids = new Map<bigint | undefined, string | null>();
  let listedAt = -Infinity;
  return (cgroup) => {
    if (cgroup !== 0n && !uids.has(cgroup) && performance.now() - listedAt > RELIST_MS) {
      listedAt = performance.now();
      // A cgroup's id is its folder's inode number.
      for (const path of cgroupTree(locate(CGROUP2, undefined)))
        uids.set(
          ifReadable(() => statSync(path, { bigint: true }).ino),
          podUidIn(path),
        );
    }
    return uids.get(cgroup) ?? null;
  };
}
