import { statSync } from "node:fs";
import { defaultDevices } from "../../datapath/default-routes.ts";
import { Pins } from "../../datapath/state/pins.ts";
import { Fault } from "../../fault.ts";
import { BPFFS, locate } from "../../host/mounts.ts";
import { type Process, readProcesses, showsNode } from "../../host/processes.ts";
import { type Link, loadNative } from "../../native.ts";
import type { DevicePlan } from "../../plan/devices.ts";
import { type NodePlan, planNode } from "../../plan/node.ts";
import { openState, type State } from "../shared/state.ts";
import { type Ruleset, readRuleset } from "./ruleset.ts";

/** The bridges of Docker, Podman, LXC and libvirt look like a CNI's. */
export const NOT_FOR_PODS: RegExp = /^(docker|br-|podman|lx[cd]br|virbr)/;

export type Guards = Readonly<Record<string, string | undefined>>;

export interface DoctorOptions {
  readonly bpfRoot: string | undefined;
  readonly cgroupRoot: string | undefined;
  readonly socketLb: string | undefined;
  readonly cniConfDir: string;
  /** The arguments that the DaemonSet gives the agent, if the kubectl plugin has said. */
  readonly agentArgs: readonly string[] | undefined;
}

/** The node under examination. Each part is read once, and one that cannot be read throws every time. */
export interface NodeUnderCheck extends DoctorOptions {
  /** Undefined before an install. */
  state(): State | undefined;
  /** The devices that the agent hooks, or would. */
  devices(): readonly DevicePlan[];
  /** The devices that the agent cannot serve. */
  unserved(): readonly Link[];
  /** `seesNode` is false in a pod with its own PID namespace. */
  processes(): { all: readonly Process[]; seesNode: boolean };
  ruleset(): Promise<Ruleset>;
}

function once<T>(read: () => T): () => T {
  let kept: { value: T } | undefined;
  return () => {
    kept ??= { value: read() };
    return kept.value;
  };
}

function installedState(bpfRoot: string | undefined): State | undefined {
  let pins: Pins;
  try {
    pins = new Pins(locate(BPFFS, bpfRoot));
  } catch (error) {
    if (error instanceof Fault && bpfRoot === undefined) return undefined;
    throw error;
  }
  // Unlike existsSync, this does not take a folder that we may not read for one that is missing.
  return statSync(pins.path("", "maps"), { throwIfNoEntry: false }) && openState(bpfRoot);
}

function plan(): NodePlan {
  const native = loadNative();
  const network = {
    links: native.links(),
    addresses: native.addresses(),
    defaultDevices: defaultDevices(native),
  };
  return planNode(network, undefined, {
    podDetection: { by: "device" },
    nodePortAddresses: [],
    localhostNodePorts: true,
    localhostHostPorts: true,
  });
}

export function nodeUnderCheck(options: DoctorOptions): NodeUnderCheck {
  const planned = once(plan);
  return {
    ...options,
    state: once(() => installedState(options.bpfRoot)),
    devices: () => planned().devices,
    unserved: () => planned().unserved,
    processes: once(() => {
      const all = readProcesses();
      return { all, seesNode: showsNode(all) };
    }),
    ruleset: once(readRuleset),
  };
}
