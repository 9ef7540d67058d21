import { statSync } from "node:fs";
import { Fault, messageOf } from "../../fault.ts";
import type { CgroupHook, Native } from "../../native.ts";
import type { Loaded } from "../state/load.ts";
import type { Attached, Links } from "./links.ts";

/** getpeername is attached first, so that a socket that connect() has translated always reports the frontend. */
export const SOCKET_HOOKS: readonly CgroupHook[] = ["getpeername4", "getpeername6", "connect4", "connect6"];

export const SOCK_OPS: CgroupHook = "sock_ops";

export function attachSocketHooks(
  native: Native,
  links: Links,
  loaded: Loaded,
  cgroup: string,
  hooks: readonly CgroupHook[],
): Attached[] {
  return hooks.map((hook) => {
    try {
      const program = loaded.program(`fl_${hook}`);
      // A cgroup's id is its folder's inode number.
      return links.ensure(hook, program, statSync(cgroup).ino, () =>
        native.linkCgroup(program, cgroup, hook),
      );
    } catch (error) {
      throw new Fault(
        `Cannot attach to the cgroup ${cgroup}: ${messageOf(error)}. Check --cgroup-root, and that no program holds its ${hook} hook exclusively.`,
      );
    }
  });
}
