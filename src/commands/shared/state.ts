import { existsSync } from "node:fs";
import { openTables, type Tables } from "../../datapath/maps/tables.ts";
import { HISTORY } from "../../datapath/state/layouts.ts";
import { refuseNewerLayout } from "../../datapath/state/load.ts";
import { Pins } from "../../datapath/state/pins.ts";
import { Upgrade } from "../../datapath/state/upgrade.ts";
import { codeOf, Fault, messageOf } from "../../fault.ts";
import { BPFFS, locate } from "../../host/mounts.ts";
import {
  type BpfMap,
  type BpfObject,
  type BpfProgram,
  loadNative,
  type Native,
  OBJECT_PATH,
} from "../../native.ts";
import type { Nftables } from "../../native-nftables.ts";

/** The pinned state, opened for reading. It needs no agent. */
export interface State {
  readonly native: Native;
  readonly pins: Pins;
  readonly object: BpfObject;
  readonly tables: Tables;
  readonly nftables: Nftables;
  openMap(name: string): BpfMap;
  openProgram(name: string): BpfProgram;
}

function opened<T>(open: () => T): T {
  try {
    return open();
  } catch (error) {
    const denied = codeOf(error) === "EACCES" || codeOf(error) === "EPERM";
    throw new Fault(
      `${messageOf(error)}. ${denied ? "Run this as root." : "Start this build's agent first."}`,
    );
  }
}

export function openState(bpfRoot: string | undefined): State {
  const pins = new Pins(locate(BPFFS, bpfRoot));
  const native = loadNative();
  if (!existsSync(pins.root)) {
    throw new Fault(
      `Fairlead has no state in ${pins.root}. Start the agent, or name its bpffs with --bpf-root.`,
    );
  }
  const openMap = (name: string): BpfMap => opened(() => native.openMap(pins.path("maps", name)));
  const openProgram = (name: string): BpfProgram =>
    opened(() => native.openProgram(pins.path("programs", name)));
  refuseNewerLayout(pins);
  if ((pins.version() ?? HISTORY.version) < HISTORY.version) {
    throw new Fault(
      `The state in ${pins.root} has layout ${pins.version()}, of an older Fairlead. Use that release's command, or upgrade the agent first.`,
    );
  }
  const object = native.openObject(OBJECT_PATH);
  return {
    native,
    pins,
    object,
    nftables: native.openNftables(),
    tables: openTables(object, native.possibleCpus(), openMap),
    openMap,
    openProgram,
  };
}

export function agentIsRunning({ native, pins }: Pick<State, "native" | "pins">): boolean {
  try {
    native.lock(pins.root).close();
    return false;
  } catch (error) {
    return codeOf(error) === "EAGAIN";
  }
}

/** While this holds, flows may still be in the old table, where no command sees them. */
export function isMovingFlows({ native, pins }: State): boolean {
  return new Upgrade(native, pins).unfinished;
}
