import { statSync } from "node:fs";
import { Fault, messageOf } from "../../fault.ts";
import type { CgroupHook, Native } from "../../native.ts";
import type { Loaded } from "../state/load.ts";
import type { Attached, Links } from "./links.ts";

/** getpeername is attached first, so that a socket that connect() has translated always reports the frontend. */
export const SOCKET_HOOKS: readonly CgroupHook[] = ["getpeername4", "getpeername6", "connect4", "connect6"];

export function attachSocketHooks(native: Native, links: Links, loaded: Loaded, cgroup: string): Attached[] {
  try {
    // A cgroup's id is its folder's inode number.
    const id = statSync(cgroup).ino;
    return SOCKET_HOOKS.map((hook) => {
      const program = loaded.program(`fl_${hook}`);
      return links.ensure(hook, program, id, () => native.linkCgroup(program, cgroup, hook));
    });
  } catch (error) {
    throw new Fault(
      `Cannot attach to the cgroup ${cgroup}: ${messageOf(error)}. Check --cgroup-root, and that no program holds its hooks exclusively.`,
    );
  }
}
