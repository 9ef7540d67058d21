/** Where features join the agent. src/features/index.ts lists them, so the core names none. */
import type { Logger } from "pino";
import type { Datapath } from "../datapath/datapath.ts";
import type { StoredPort } from "../datapath/maps/stored-port.ts";
import type { Store } from "../model/store.ts";
import type { Hook, Native } from "../native.ts";
import type { DevicePlan, Network } from "../plan/devices.ts";
import type { SyncEvents } from "./events.ts";
import type { SyncOptions } from "./options.ts";
import type { TableSync } from "./table/controller.ts";

export type Programs = Readonly<Record<Hook, string>>;

export interface DeviceNeeds {
  /** The indexes of the devices that are to have the egress program. */
  readonly egress: readonly number[];
  /** In place of the usual ones, on every device. */
  readonly programs?: Programs;
  /** Has the last word on a device's programs, and so can run ahead of them. */
  readonly wrap?: (device: DevicePlan, programs: Partial<Programs>) => Partial<Programs>;
}

/** What the agent gives a feature. */
export interface Seams {
  readonly options: SyncOptions;
  readonly native: Native;
  readonly datapath: Datapath;
  readonly store: Store;
  readonly events: SyncEvents;
  readonly log: Logger;
  readonly table: TableSync;
  /** Has the feature's `step` called soon. */
  wake(): void;
  /** Has `planDevices` called, and resolves once the hooks have followed. Not for `adopt`. */
  replanDevices(): Promise<void>;
}

/** What a feature gives the agent. */
export interface Feature {
  /** Hears of each port that is found in the maps, or whose entry, slots or backends may have changed. */
  followPort?(port: StoredPort): void;
  /** Goes on with what an earlier run left. Its ports have been followed, and no device's hook has changed yet. */
  adopt?(): Promise<void>;
  /** The body of the feature's own loop. Returns how long that may sleep. */
  step?(): Promise<number>;
  /** Puts right what others have changed, and returns how many entries that were. */
  audit?(): Generator<void, number>;
  /** Sees each plan of the devices before any hook changes. */
  planDevices?(devices: readonly DevicePlan[], network: Network): DeviceNeeds;
  /** Whether it has something left to write. */
  readonly pending?: boolean;
  /** While this holds, no Service is written. */
  readonly holdsServices?: boolean;
  stop?(): Promise<void>;
}

export type StartFeature = (seams: Seams) => Feature;
