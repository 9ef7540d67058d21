/** Where features join the agent. src/features/index.ts lists them, so the core names none. */
import type { Registry } from "prom-client";
import type { StoredPort } from "../datapath/maps/stored-port.ts";
import type { Tables } from "../datapath/maps/tables.ts";
import type { Pins } from "../datapath/state/pins.ts";
import type { Finding } from "../model/finding.ts";
import type { Annotation } from "../plan/annotations.ts";
import type { DevicePlan, Network } from "../plan/devices.ts";
import type { Notice, Subject } from "../plan/plan.ts";
import type { Context } from "./context.ts";
import type { Controller } from "./controller.ts";
import type { Metric } from "./metric.ts";
import type { DeviceNeeds } from "./node/devices.ts";
import type { Refinement } from "./planner.ts";
import type { TableSync } from "./table/table.ts";

/** What features need of the process around the agent. */
export interface Surroundings {
  readonly registry: Registry;
  /** Undefined if no file was named. It gives undefined while the key is being made. */
  readonly readKeys: (() => readonly string[] | undefined) | undefined;
  /** Logs, and writes an Event. Repeats are held back. */
  report(subject: Subject, notice: Notice): void;
  writeEvent(subject: Subject, notice: Notice): void;
}

export interface FeatureContext extends Context, Surroundings {
  readonly table: TableSync;
  /** Has `planDevices` called, and resolves once the hooks have followed. Not for `adopt`. */
  replanDevices(): Promise<void>;
}

export interface FeatureController extends Controller {
  /** Hears of each port that is found in the maps, before `adopt`, and of each change to its entry or backends. */
  followPort?(port: StoredPort): void;
  /** Changes each Service's plan, in the order of the features. The event `replan` asks for a new one. */
  readonly refinePlan?: Refinement;
  /** Sees each plan of the devices before any hook changes. */
  planDevices?(devices: readonly DevicePlan[], network: Network): DeviceNeeds;
  /** While this holds, no Service is written. */
  readonly holdsServices?: boolean;
}

export interface Feature {
  readonly annotations?: readonly Annotation[];
  start?(context: FeatureContext): FeatureController[];
  /** The metrics that `start` registers, for the reference. */
  readonly metrics?: readonly Metric<never>[];
  /** For `fairlead doctor` on a node that has Fairlead, by the check's name. */
  readonly checks?: Readonly<Record<string, (node: { tables: Tables; pins: Pins }) => Finding[]>>;
}
