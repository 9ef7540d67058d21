import { type SpawnOptions, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "./capture.ts";
import type { Family, Pair } from "./family.ts";
import { Channel, probeProgram } from "./probe/channel.ts";
import type {
  DialOptions,
  HttpResponse,
  OpenOptions,
  Result,
  ServeOptions,
  Server,
  Socket,
} from "./probe/types.ts";
import { Process, run } from "./process.ts";
import type { Sandbox } from "./sandbox.ts";
import { slowdown } from "./wait.ts";

/** Just short of TCP's first retransmission, which would hide a lost packet. */
const timeout = 950 * slowdown;

export interface HostSpec {
  readonly name: string;
  readonly sandbox: Sandbox;
  readonly namespace: string;
  readonly cgroup: string;
  readonly addresses: Pair;
  readonly families: readonly Family[];
}

/** A network namespace and a cgroup: a node, a pod, the router or the outside host. */
export class Host {
  readonly name: string;
  /** As `ip netns` knows it. */
  readonly namespace: string;
  readonly cgroup: string;
  readonly addresses: Pair;
  readonly families: readonly Family[];
  protected readonly sandbox: Sandbox;
  readonly #backendPorts = new Map<number, Promise<Server>>();
  #channel: Channel | undefined;

  constructor(spec: HostSpec) {
    this.name = spec.name;
    this.namespace = spec.namespace;
    this.cgroup = spec.cgroup;
    this.addresses = spec.addresses;
    this.families = spec.families;
    this.sandbox = spec.sandbox;
    mkdirSync(this.cgroup, { recursive: true });
  }

  /** The node that an EndpointSlice names for this host. */
  get nodeName(): string | undefined {
    return undefined;
  }

  address(family: Family): string {
    return this.addresses[family.name];
  }

  /** Starts a program in this host's namespace and cgroup. */
  spawn(command: readonly string[], options: SpawnOptions = {}): Process {
    // `ip netns exec` would mount a new /sys, and takes longer.
    const enter = 'echo $$ >"$0/cgroup.procs" && exec nsenter "$@"';
    return new Process(spawn("sh", ["-c", enter, this.cgroup, this.#netFlag, ...command], options));
  }

  /** Gives a program's output, and throws if it fails. */
  run(...command: string[]): Promise<string> {
    return this.spawn(command).output();
  }

  sh(script: string): Promise<string> {
    return this.run("sh", "-ec", script);
  }

  /** Stops every process of the host, or lets them go on. */
  setFrozen(frozen: boolean): void {
    writeFileSync(join(this.cgroup, "cgroup.freeze"), String(Number(frozen)));
  }

  /** Runs `ip` commands, given without the "ip", in one batch. */
  async ip(...commands: string[]): Promise<void> {
    await this.#configure(["ip", "-batch", "-"], `${commands.join("\n")}\n`);
  }

  async nft(ruleset: string): Promise<void> {
    await this.#configure(["nft", "-f", "-"], ruleset);
  }

  /** Keys are paths below /proc/sys/net, the only settings that belong to a namespace. */
  async sysctl(settings: Readonly<Record<string, number | string>>): Promise<void> {
    const writes = Object.entries(settings).map(([key, value]) => `echo '${value}' >/proc/sys/net/${key}`);
    await this.#configure(["sh", "-ec", writes.join("\n")]);
  }

  /** Opens a socket, asks once and closes it. Nothing is tried twice. */
  dial(address: string, port: number, options: DialOptions = {}): Promise<Result> {
    return this.#probe.call("dial", { timeout, ...options, address, port });
  }

  /** Opens a socket that stays open, and throws if that fails. */
  async open(address: string, port: number, options: OpenOptions = {}): Promise<Socket> {
    const probe = this.#probe;
    type Opened = { handle: number; local: Socket["local"]; error?: string };
    const { handle, local, error } = await probe.call<Opened>("open", { timeout, ...options, address, port });
    if (error) throw new Error(`${this.name} could not connect to ${address} port ${port}: ${error}`);
    return {
      local,
      ask: (question) => probe.invoke(handle, "ask", { timeout, ...question }),
      send: (message) => probe.invoke(handle, "send", message),
      halfClose: () => probe.invoke(handle, "halfClose"),
      reset: () => probe.invoke(handle, "reset"),
      close: () => probe.invoke(handle, "close"),
    };
  }

  async serve(port: number, { address, protocol, ...options }: ServeOptions = {}): Promise<Server> {
    const probe = this.#probe;
    // A UDP socket on the wildcard answers from the route's address, not from the one dialled.
    const udp = address
      ? [address]
      : this.families.flatMap((family) => [this.address(family), family.loopback]);
    const tcp = address ? [address] : this.families.map((family) => family.unspecified);
    const { handle } = await probe.call<{ handle: number }>("serve", {
      name: this.name,
      ...options,
      port,
      tcp: protocol === "UDP" ? [] : tcp,
      udp: protocol === "TCP" ? [] : udp,
    });
    return { received: () => probe.invoke(handle, "received"), close: () => probe.invoke(handle, "close") };
  }

  /** The server that all Services with this target port share. It starts on first use. */
  backendServer(port: number): Promise<Server> {
    const server = this.#backendPorts.get(port) ?? this.serve(port);
    this.#backendPorts.set(port, server);
    return server;
  }

  fetch(url: string): Promise<HttpResponse> {
    return this.#probe.call("fetch", { url, timeout: 5000 * slowdown });
  }

  /** Gives the path of a Unix socket that leads to a TCP port, as dialled from this host. */
  async relay(address: string, port: number): Promise<string> {
    const path = join(this.sandbox.folder, `${randomUUID()}.sock`);
    await this.#probe.call("relay", { path, address, port });
    return path;
  }

  /** Resolves once tcpdump is listening. */
  capture(filter = "", device = "any"): Promise<Capture> {
    const file = join(this.sandbox.folder, `${randomUUID()}.pcap`);
    return Capture.watch(this.spawn(Capture.command(device, filter, file)), file);
  }

  /** Skips the cgroup: joining one waits for an RCU grace period, and these open no connection. */
  #configure(command: readonly string[], input?: string): Promise<string> {
    return run("nsenter", [this.#netFlag, ...command], input);
  }

  get #netFlag(): string {
    return `--net=/run/netns/${this.namespace}`;
  }

  get #probe(): Channel {
    this.#channel ??= new Channel(
      this.name,
      this.spawn([process.execPath, probeProgram], {
        stdio: ["ignore", "ignore", "pipe", "ipc"],
        env: bareEnv(),
      }),
    );
    return this.#channel;
  }
}

/** Keeps the caller's proxies, kubeconfig and Node options from the lab's programs. */
export function bareEnv(): NodeJS.ProcessEnv {
  return { PATH: process.env.PATH };
}
