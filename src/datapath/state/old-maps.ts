/** All that reads or writes the flow table of layouts 1 and 2. Those are released, so their offsets never change. */
import { codeOf } from "../../fault.ts";
import type { BpfMap, Native } from "../../native.ts";
import type { CtTuple } from "../../native-conntrack.ts";
import { address } from "../maps/codec.ts";
import { rawEntries } from "../maps/table.ts";
import type { Folder, Pins } from "./pins.ts";

/** The packets that one entry matches. */
export interface OldKey extends CtTuple {
  readonly hook: "ingress" | "egress";
}

/** One direction of a flow. */
export interface OldEntry {
  /** What its packets become. Reversed, this is the key of the other direction. */
  readonly to: OldKey;
  /** 0 for a flow to no frontend. */
  readonly service: number;
  readonly fromClient: boolean;
  /** Whether conntrack sees a packet after the translation. */
  readonly entersStack: boolean;
  /** For a client whose address is kept: this is the entry node, or the backend's. */
  readonly sendsNotes: boolean;
  readonly restored: boolean;
  readonly phase: (typeof PHASES)[number];
  readonly seen: bigint;
}

const PHASES = ["silent", "opening", "open", "finished", "reset"] as const;
const PROTOCOLS = { tcp: 6, udp: 17, sctp: 132 } as const;
const KEY = { src: 0, dst: 16, sport: 32, dport: 34, protocol: 36, hook: 37, size: 40 } as const;
/** An entry begins with its `to`. */
const ENTRY = { service: 40, exit: 60, side: 61 } as const;
const LAYOUT_1 = { size: 112, phase: 68, started: 72, seen: 80, checked: 88 } as const;
const LAYOUT_2 = { size: 152, sendsNotes: 88, phase: 96, started: 112, seen: 120, checked: 128 } as const;
const [EXIT_STACK, EXIT_RESTORE] = [0, 5];
const FIRST_INDEX = Buffer.alloc(4);

function readKey(bytes: Buffer): OldKey {
  const number = bytes[KEY.protocol];
  return {
    protocol: number === PROTOCOLS.tcp ? "tcp" : number === PROTOCOLS.udp ? "udp" : "sctp",
    src: address.read(bytes, KEY.src),
    dst: address.read(bytes, KEY.dst),
    sport: bytes.readUInt16LE(KEY.sport),
    dport: bytes.readUInt16LE(KEY.dport),
    hook: bytes[KEY.hook] ? "egress" : "ingress",
  };
}

function bytesOfKey({ protocol, src, dst, sport, dport, hook }: OldKey): Buffer {
  const bytes = Buffer.alloc(KEY.size);
  address.write(bytes, KEY.src, src);
  address.write(bytes, KEY.dst, dst);
  bytes.writeUInt16LE(sport, KEY.sport);
  bytes.writeUInt16LE(dport, KEY.dport);
  bytes[KEY.protocol] = PROTOCOLS[protocol];
  bytes[KEY.hook] = Number(hook === "egress");
  return bytes;
}

/** The maps of programs that may still be attached. */
export class OldMaps {
  readonly #open: (name: string) => BpfMap | undefined;
  readonly #flows: BpfMap;
  readonly #at: typeof LAYOUT_1 | typeof LAYOUT_2;

  constructor(native: Native, pins: Pins, folder: Folder) {
    this.#open = (name) => (pins.has(folder, name) ? native.openMap(pins.path(folder, name)) : undefined);
    this.#flows = native.openMap(pins.path(folder, "fl_flows"));
    this.#at = this.#flows.info().valueSize === LAYOUT_1.size ? LAYOUT_1 : LAYOUT_2;
  }

  /** The key of each flow's client. */
  *clients(): Generator<OldKey> {
    for (const [key, value] of rawEntries(this.#flows)) if (value[ENTRY.side] === 0) yield readKey(key);
  }

  /** An entry that never started was moved to another table. */
  get(key: OldKey): OldEntry | undefined {
    const value = this.#flows.lookup(bytesOfKey(key));
    if (!value?.readBigUInt64LE(this.#at.started)) return undefined;
    return {
      to: readKey(value),
      service: value.readUInt32LE(ENTRY.service),
      fromClient: value[ENTRY.side] === 0,
      entersStack: value[ENTRY.exit] === EXIT_STACK || value[ENTRY.exit] === EXIT_RESTORE,
      sendsNotes: "sendsNotes" in this.#at && value[this.#at.sendsNotes] === 1,
      restored: value[ENTRY.exit] === EXIT_RESTORE,
      phase: PHASES[value[this.#at.phase] ?? 0] ?? "silent",
      seen: value.readBigUInt64LE(this.#at.seen),
    };
  }

  /** Prepares the deletes, so that they follow other calls as closely as they can. */
  deleter(keys: readonly OldKey[]): () => void {
    const all = keys.map(bytesOfKey);
    return () => {
      for (const key of all) this.#flows.delete(key);
    };
  }

  /**
   * The old programs end a UDP flow whose frontend has gone, unless it was checked at the present fl_version. This marks
   * every flow so, and gives the keys of those that were not.
   */
  *markUdpChecked(): Generator<OldKey> {
    const version = this.#version();
    for (const [key, value] of rawEntries(this.#flows)) {
      const checked = value.subarray(this.#at.checked, this.#at.checked + version.length);
      if (key[KEY.protocol] !== PROTOCOLS.udp || value[ENTRY.side] !== 0 || checked.equals(version)) continue;
      version.copy(checked);
      try {
        this.#flows.update(key, value, "replace");
        yield readKey(key);
      } catch (error) {
        if (codeOf(error) !== "ENOENT") throw error;
      }
    }
  }

  /** Afterwards the old programs open no flow to a frontend, and refuse none. */
  *removeFrontends(): Generator<void> {
    const bounds = this.#open("fl_svc_bounds");
    bounds?.update(FIRST_INDEX, Buffer.alloc(bounds.info().valueSize));
    bounds?.close();
    for (const map of ["fl_frontends", "fl_port_ranges"].flatMap((name) => this.#open(name) ?? [])) {
      for (const [key] of [...rawEntries(map)]) yield void map.delete(key);
      map.close();
    }
  }

  close(): void {
    this.#flows.close();
  }

  /** An agent that died in the middle of a change has left 0, which no flow matches. */
  #version(): Buffer {
    const map = this.#open("fl_version");
    const version = map?.lookup(FIRST_INDEX) ?? Buffer.alloc(8);
    if (version.readBigUInt64LE() === 0n) map?.update(FIRST_INDEX, version.fill(1));
    map?.close();
    return version;
  }
}
