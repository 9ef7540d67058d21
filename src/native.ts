import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { codeOf, Fault, messageOf } from "./fault.ts";
import type { Conntrack } from "./native-conntrack.ts";
import type { Nftables } from "./native-nftables.ts";

/**
 * The addon's interface. Calls are synchronous, but for one. A failed system call throws an Error whose `code` is
 * the errno name. Wrong arguments throw ERR_INVALID_ARG_TYPE or ERR_OUT_OF_RANGE, and use after
 * `close()` throws ERR_CLOSED. `close()` is safe to repeat.
 */

/** A C type, from BTF, with typedefs and qualifiers resolved. */
export type CType =
  | { kind: "int"; name: string; size: number }
  | { kind: "enum"; name: string; size: number; values: Record<string, number> }
  | { kind: "array"; size: number; length: number; element: CType }
  | { kind: "struct"; name: string; size: number; fields: { name: string; offset: number; type: CType }[] }
  | { kind: "opaque"; size: number };

export interface MapShape {
  name: string;
  /** As libbpf names it: "hash", "percpu_hash", "array". */
  type: string;
  keySize: number;
  valueSize: number;
  maxEntries: number;
  flags: number;
}

export interface Handle {
  pin(path: string): void;
  close(): void;
}

/** The value of a per-CPU map is one copy for each possible CPU, each padded to 8 bytes. */
export interface BpfMap extends Handle {
  info(): MapShape & { id: number };
  /** For storing it in a map of maps. Valid until `close()`. */
  descriptor(): number;
  /** A new map of another size, with the same name and types. Only for one that `BpfObject.map` gave. */
  emptyCopy(maxEntries: number): BpfMap;
  lookup(key: Buffer): Buffer | undefined;
  update(key: Buffer, value: Buffer, only?: "create" | "replace"): void;
  /** Takes packed entries, as `read` gives them. If it throws, some may have been written. */
  updateAll(keys: Buffer, values: Buffer): void;
  /** False if there was no such entry. */
  delete(key: Buffer): boolean;
  /** About `limit` entries, packed. Pass `next` back for more. It is undefined at the end. */
  read(limit: number, cursor?: Buffer): { count: number; keys: Buffer; values: Buffer; next?: Buffer };
}

export interface BpfProgram extends Handle {
  info(): { id: number; name: string; tag: string; verifiedInstructions: number };
  /** For storing it in a program array. Valid until `close()`. */
  descriptor(): number;
  /** BPF_PROG_TEST_RUN. `result` is signed. */
  testRun(data: Buffer, context?: Buffer): { result: number; data: Buffer; context?: Buffer };
}

export interface BpfLink extends Handle {
  /** `target` is the cgroup's id or the device's index, and 0 once that is gone or the link is detached. */
  info(): { id: number; programId: number; target: number };
  update(program: BpfProgram): void;
  detach(): void;
}

/** One of any number of readers. Each gets the records that are written after it was opened. */
export interface BpfRing {
  /** Does not block. A reader that is half a ring behind another misses records, headers included. */
  read(): { records: Buffer[]; missedBytes: number };
  close(): void;
}

/** An ELF file. Handles that it gives out stay valid after it is closed. */
export interface BpfObject {
  maps(): (MapShape & { key?: CType; value?: CType })[];
  programs(): string[];
  struct(name: string): CType;
  resize(map: string, maxEntries: number): void;
  /** Leaves a program out of the load. */
  skip(program: string): void;
  /** Throws EINVAL if the type, key size or value size differs. The existing map's capacity and flags win. */
  reuse(map: string, existing: BpfMap): void;
  /** An error from here has the end of the verifier's and libbpf's output in its `log`. */
  load(): void;
  /** The same on another thread. Until that is done, only `close()` works. */
  loadInBackground(): Promise<void>;
  map(name: string): BpfMap;
  /** A cgroup program attaches where its section name says. */
  program(name: string): BpfProgram;
  close(): void;
}

export type Hook = "ingress" | "egress";
export type CgroupHook = "connect4" | "connect6" | "getpeername4" | "getpeername6" | "sock_ops";

export interface Link {
  index: number;
  name: string;
  /** IFLA_INFO_KIND, such as "veth" or "bridge". Empty for a physical device. */
  kind: string;
  /** A tunnel that takes its remote end from each packet's route. */
  external: boolean;
  /** Empty if it has no Ethernet address. */
  mac: string;
  mtu: number;
  /** ARPHRD_*: 1 is Ethernet, 772 is loopback. */
  hardware: number;
  /** The index of the device that it is enslaved to, or 0. */
  master: number;
  /** The kind of its root qdisc, such as "noqueue". */
  qdisc: string;
  /** The device's other end, or the device below it, is in another network namespace. */
  peerElsewhere: boolean;
  up: boolean;
}

export interface LinkAddress {
  index: number;
  address: string;
  prefixLength: number;
  /** RT_SCOPE_*: 0 is global, 253 link, 254 host. */
  scope: number;
  /** IFA_F_* */
  flags: number;
}

export interface TcFilter {
  priority: number;
  handle: number;
  kind: string;
  /** The program's name and id, for kind "bpf". */
  name?: string;
  programId?: number;
}

export interface Route {
  table: number;
  /** Empty for a default route. */
  address: string;
  prefixLength: number;
  /** The device's. */
  index: number;
  local: boolean;
  /** The preferred source, or empty. */
  source: string;
}

/** A routing rule of protocol "kernel". Zero and empty match anything. With no table and no goto, it does nothing. */
export interface Rule {
  priority: number;
  invert: boolean;
  iif: string;
  /** IPPROTO_* */
  protocol: number;
  dport: number;
  table: number;
  goto: number;
}

export interface Native {
  openObject(path: string): BpfObject;
  openMap(pinned: string): BpfMap;
  openProgram(pinned: string): BpfProgram;
  openLink(pinned: string): BpfLink;
  possibleCpus(): number;
  /** Holds a shared flock on the folder until it is closed. Waits while `lock` holds that folder. */
  openRing(map: BpfMap, folder: string): BpfRing;
  /** Whether the other end of a pipe, socket or terminal is closed. */
  hasHungUp(descriptor: number): boolean;

  linkCgroup(program: BpfProgram, cgroupPath: string, hook: CgroupHook): BpfLink;
  /** Goes before every program that is there, or with `last` after. Throws EINVAL on a kernel without TCX. */
  linkTcx(program: BpfProgram, index: number, hook: Hook, last?: boolean): BpfLink;

  /** The programs' ids, in the order in which they run. */
  tcxPrograms(index: number, hook: Hook): number[];
  /** In the driver only. Throws EBUSY or EEXIST if the device has another program. */
  linkXdp(program: BpfProgram, index: number): BpfLink;
  /** Undefined on a kernel that cannot tell. */
  transmitsXdp(index: number): boolean | undefined;

  /** The kind of the device's ingress qdisc, "clsact" or "ingress", if it has one. */
  ingressQdisc(index: number): string | undefined;
  /** Whether the hook's filters are in a block that other devices may share. */
  hasSharedBlock(index: number, hook: Hook): boolean;
  /** Throws EEXIST if the device has an ingress qdisc of either kind. */
  addClsact(index: number): void;
  /** Takes every filter on it along. */
  deleteClsact(index: number): void;
  /** Empty if the device or its qdisc is missing. */
  filters(index: number, hook: Hook): TcFilter[];
  /** Adds a direct-action filter, or replaces the program of the one at that place. */
  setFilter(program: BpfProgram, index: number, hook: Hook, at: { priority: number; handle: number }): void;
  deleteFilter(index: number, hook: Hook, at: { priority: number; handle: number }): void;

  /** With an index, only that device's: none if it is gone. */
  links(index?: number): Link[];
  /** Undefined unless the device is a port of a bridge. */
  hasHairpin(index: number): boolean | undefined;
  addresses(index?: number): LinkAddress[];
  /** Whether a device transmits with checksum and TCP segmentation offload. False if it is gone. */
  hasOffloads(name: string): boolean;
  /** The device may be gone. */
  deleteLink(index: number): void;
  /**
   * Calls back on the event loop with the devices whose link, addresses, tc filters or XDP features changed, or after
   * events were lost (an overrun). Keeps the process alive until it is closed.
   */
  watchLinks(onChange: (overrun: boolean, indexes: number[]) => void): { close(): void };

  /** In all tables: those out of one device, or without an index those of protocol "kernel". */
  routes(family: "IPv4" | "IPv6", index?: number): Route[];
  /** The route that a ping from this node would take, if there is one. */
  findRoute(address: string): Route | undefined;
  /** The indexes of the devices that the best default route leads out of. */
  defaultDevices(family: "IPv4" | "IPv6"): number[];
  deleteRoute(route: Pick<Route, "table" | "address">): void;
  rules(family: "IPv4" | "IPv6"): Rule[];
  deleteRule(family: "IPv4" | "IPv6", rule: Rule): void;

  openConntrack(): Conntrack;
  openNftables(): Nftables;
  /** The sockets of this network namespace that wait for clients. */
  listeners(protocol: "tcp" | "udp"): { addr: string; port: number }[];

  netnsCookie(): bigint;
  /** An exclusive flock on a file or directory, until close or exit. Throws EAGAIN if it is held. */
  lock(path: string): { close(): void };
}

export const OBJECT_PATH: string = fileURLToPath(new URL("../dist/fairlead.bpf.o", import.meta.url));
export const OBJECT_FOLDER: URL = new URL("../dist/", import.meta.url);

/** The Debian package of each library that the addon needs, itself or through libbpf. */
const PACKAGES: Readonly<Record<string, string>> = {
  "libbpf.so.1": "libbpf1",
  "libmnl.so.0": "libmnl0",
  "libnftnl.so.11": "libnftnl11",
  "libelf.so.1": "libelf1",
  "libz.so.1": "zlib1g",
};

const REBUILD = "npm rebuild fairlead (with -g for a global install), or make build in a checkout";

function loaderFault(message: string): Fault {
  const [, library = ""] = /^(\S+): cannot open shared object file/.exec(message) ?? [];
  const name = PACKAGES[library];
  return new Fault(
    name
      ? `The library ${library} is missing. On Debian, run: apt-get install ${name}`
      : `The addon does not load (${message}). Run ${REBUILD}.`,
  );
}

export function loadNative(): Native {
  try {
    return createRequire(import.meta.url)("../build/Release/fairlead.node") as Native;
  } catch (error) {
    if (codeOf(error) === "ERR_DLOPEN_FAILED") throw loaderFault(messageOf(error));
    if (codeOf(error) === "MODULE_NOT_FOUND")
      throw new Fault(`The addon was never built, as when npm skips install scripts. Run ${REBUILD}.`);
    throw error;
  }
}
