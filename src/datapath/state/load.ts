import { mkdirSync } from "node:fs";
import { codeOf, Fault, messageOf } from "../../fault.ts";
import { type BpfMap, type BpfObject, type BpfProgram, type Native, OBJECT_PATH } from "../../native.ts";
import { beginSmall, GrowingMap } from "../maps/growing.ts";
import { flagFor, type Limits, resizeMaps } from "../maps/sizes.ts";
import { dropReasonsOf, openTables, type Tables } from "../maps/tables.ts";
import { HISTORY } from "./layouts.ts";
import { conversionsFor, copyEntries, type History, needsCopy, sizeFor } from "./migrate.ts";
import { addObject, type Handles, loadIntoKernel, named } from "./objects.ts";
import type { Pins } from "./pins.ts";
import { Upgrade } from "./upgrade.ts";

export interface Loaded {
  readonly tables: Tables;
  readonly dropReasons: readonly string[];
  /** How many entries were copied from each of an earlier run's maps that could not be reused. */
  readonly copied: Readonly<Record<string, number>>;
  readonly warnings: readonly string[];
  readonly upgrade: Upgrade;
  map(name: string): BpfMap;
  program(name: string): BpfProgram;
  /**
   * Loads a feature's own object on these maps. Its programs and further maps then count as these do. If the kernel
   * refuses, those that a more privileged process has pinned will do.
   */
  addObject(path: string): Promise<Tables>;
  /** Pins again whatever has lost its pin, and returns how many that was. */
  repin(): number;
  /** Lets go of the maps and programs, which then live only by their pins and hooks. */
  close(): void;
}

/** The kernel releases the lock when the process ends, also on SIGKILL. */
export function lockState(native: Native, pins: Pins, tries: number = 4): { close(): void } {
  try {
    mkdirSync(pins.root, { recursive: true, mode: 0o700 });
    return native.lock(pins.root);
  } catch (error) {
    if (codeOf(error) === "EAGAIN") {
      // `fairlead status` holds it for an instant, to see whether an agent runs.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 25);
      if (tries > 1) return lockState(native, pins, tries - 1);
      throw new Fault(`Another Fairlead agent is running on ${pins.root}. Stop it first.`);
    }
    throw new Fault(
      `Cannot use ${pins.root}: ${messageOf(error)}. Mount bpffs writable, or pass another --bpf-root.`,
    );
  }
}

export function refuseNewerLayout(pins: Pins, known: number = HISTORY.version): void {
  const version = pins.version() ?? known;
  if (version <= known) return;
  throw new Fault(
    `The state in ${pins.root} has layout ${version}, and this build knows only up to ${known}. Nothing was changed. Run the newer Fairlead again, or remove its state with \`fairlead cleanup\`.`,
  );
}

/** An agent in the wrong network namespace would replace the node's devices and addresses in the maps with its own. */
export function refuseOtherNamespace(native: Native, pins: Pins): void {
  if (!pins.has("maps", "fl_settings")) return;
  // The namespace is the first field in every layout.
  const owner = native.openMap(pins.path("maps", "fl_settings")).lookup(Buffer.alloc(4))?.readBigUInt64LE();
  if (!owner || owner === native.netnsCookie()) return;
  throw new Fault(
    `The state in ${pins.root} belongs to another network namespace. Nothing was changed. Run this in the node's (hostNetwork: true), or use another --bpf-root.`,
  );
}

interface Inherited {
  readonly toCopy: Map<string, BpfMap>;
  readonly warnings: string[];
  /** The maps that are created anew, whether empty or filled by a copy. */
  readonly fresh: ReadonlySet<string>;
}

/** Gives the object each pinned map that it can use as it is. */
function inherit(
  native: Native,
  object: BpfObject,
  pins: Pins,
  converts: (map: string) => boolean,
): Inherited {
  const toCopy = new Map<string, BpfMap>();
  const warnings: string[] = [];
  const shapes = object.maps();
  const fresh = new Set(shapes.map(({ name }) => name));
  for (const shape of shapes.filter(({ name }) => pins.has("maps", name))) {
    const old = native.openMap(pins.path("maps", shape.name));
    const maxEntries = sizeFor(old, shape);
    if (maxEntries !== shape.maxEntries) {
      object.resize(shape.name, maxEntries);
      warnings.push(
        `The map ${shape.name} keeps its size of ${maxEntries}: it holds more than ${shape.maxEntries} entries. Raise ${flagFor(shape.name)}.`,
      );
    }
    if (needsCopy(old, { ...shape, maxEntries }, converts(shape.name))) {
      toCopy.set(shape.name, old);
      continue;
    }
    object.reuse(shape.name, old);
    fresh.delete(shape.name);
    old.close();
  }
  return { toCopy, warnings, fresh };
}

function pinAll(pins: Pins, { maps, programs }: Handles, version: number, hasNewMaps: boolean): void {
  if (hasNewMaps || pins.version() !== version) {
    // A feature's own programs would go on using the old maps.
    for (const name of pins.list("programs")) if (!programs.has(name)) pins.remove("programs", name);
    pins.replaceMaps(maps, version);
  }
  for (const [name, handle] of programs) pins.put("programs", name, handle);
}

/** Loads the programs on top of an earlier run's maps, and pins what is new. Attaches nothing. */
export async function loadDatapath(
  native: Native,
  pins: Pins,
  limits: Limits,
  history: History = HISTORY,
): Promise<Loaded> {
  refuseNewerLayout(pins, history.version);
  pins.recover();
  const stored = pins.version() ?? history.version;
  const object = native.openObject(OBJECT_PATH);
  const cpus = native.possibleCpus();
  // Only an upgrade needs fl_second, and the verifier takes its time.
  const upgrades = (["maps", ...pins.retired()] as const).some((folder) => pins.has(folder, "fl_flows"));
  const skipped = upgrades ? [] : ["fl_second"];
  for (const name of skipped) object.skip(name);
  resizeMaps(object, limits, cpus);
  const fullSizes = beginSmall(native, pins, object);
  const converts = (map: string): boolean => conversionsFor(map, stored, history).length > 0;
  const { toCopy, warnings, fresh } = inherit(native, object, pins, converts);
  await loadIntoKernel(object);

  const maps = new Map(object.maps().map(({ name }) => [name, object.map(name)]));
  const loaded = object.programs().filter((name) => !skipped.includes(name));
  const programs = new Map(loaded.map((name) => [name, object.program(name)]));
  const map = (name: string): BpfMap => named(maps, name);
  const program = (name: string): BpfProgram => named(programs, name);
  const tables = openTables(object, cpus, map);
  const dropReasons = dropReasonsOf(object);
  object.close();

  const copied: Record<string, number> = {};
  for (const [name, old] of toCopy) {
    copied[name] = copyEntries(old, map(name), conversionsFor(name, stored, history));
    old.close();
  }
  for (const [name, size] of fullSizes) maps.set(name, new GrowingMap(name, size, pins, map));
  // A feature's own maps are good for the whole layout.
  for (const name of stored !== history.version ? [] : pins.list("maps"))
    if (!maps.has(name)) maps.set(name, native.openMap(pins.path("maps", name)));
  for (const name of skipped) pins.remove("programs", name);
  pinAll(pins, { maps, programs }, history.version, fresh.size > 0);

  return {
    tables,
    dropReasons,
    copied,
    warnings,
    upgrade: new Upgrade(native, pins),
    map,
    program,
    addObject: (path) => addObject(native, pins, { maps, programs }, path),
    repin(): number {
      pins.note("", `layout-${history.version}`);
      return pins.restore("maps", maps) + pins.restore("programs", programs);
    },
    close(): void {
      for (const handle of [...maps.values(), ...programs.values()]) handle.close();
    },
  };
}
