/** Dials that reach the node's rules with the frontend's address, and checks of many such dials at once. */
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { hold, ip, transports } from "../../kernel/sharing/support.ts";
import { cycle } from "../../lab/addresses.ts";
import type { Cluster } from "../../lab/both-proxies.ts";
import type { Family, Protocol } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import { REPEATS } from "../../lab/network/network.ts";
import type { Service, ServiceOptions } from "../../lab/objects/service.ts";
import type { Result, Socket } from "../../lab/probe/types.ts";
import type { Process } from "../../lab/process.ts";
import { type Path, servicePaths } from "../../lab/table.ts";
import { slowdown, until } from "../../lab/wait.ts";

export interface Dial {
  readonly name: string;
  readonly from: Host;
  readonly family: Family;
  readonly protocol: Protocol;
  readonly address: string;
  readonly port: number;
  /** Whether the socket binds a port before it connects. */
  readonly bound: boolean;
  readonly backend: Host;
}

/** One backend behind two Services. */
export interface Published {
  readonly backend: Host;
  readonly plain: Service;
  /** With fairlead/socket-lb=host. */
  readonly annotated: Service;
}

/** The paths on which node-a picks the backend. kube-proxy serves nothing on localhost. */
export const throughNodeA = (...origins: ("pod" | "node" | "outside")[]) =>
  servicePaths.filter(
    ({ name, origin }) => origins.some((each) => each === origin) && !name.includes("node-b"),
  );

/** The same frontends, dialled by another client. */
export const dialledBy = (client: Host, paths: readonly Path<Service>[]): Path<Service>[] =>
  paths.map((path) => ({
    ...path,
    name: path.name.replace(/ from .*/, ` from ${client.name}`),
    from: () => client,
  }));

/** By default the backends are a local pod and a remote one. */
export function publish(
  cluster: Cluster,
  backends: readonly Host[] = [cluster.lab.podOnA, cluster.lab.podOnB],
  options: ServiceOptions = {},
): Promise<Published[]> {
  const annotations = { "fairlead/socket-lb": "host" };
  return Promise.all(
    backends.map(async (backend) => {
      const [plain, annotated] = await Promise.all([
        cluster.service({ ...options, backends: [backend] }),
        cluster.service({ ...options, backends: [backend], annotations }),
      ]);
      return { backend, plain, annotated };
    }),
  );
}

/**
 * Each path in both families, by TCP and UDP. TCP that is resolved in connect() is a plain connection to the backend,
 * so pods and the node dial from bound sockets. Pods also dial the annotated Service from ordinary ones.
 */
export function dialsOf(
  { lab }: Cluster,
  published: readonly Published[],
  paths: readonly Path<Service>[],
): Dial[] {
  return published.flatMap(({ backend, plain, annotated }) =>
    paths.flatMap((path) =>
      transports.flatMap(({ name, family, protocol }) => {
        const dial = (service: Service, bound: boolean, suffix = ""): Dial => {
          const [address, port] = path.to(lab, service, family);
          const label = `${path.name} to ${backend.name}, ${name}${suffix}`;
          return { name: label, from: path.from(lab), family, protocol, address, port, bound, backend };
        };
        if (protocol === "UDP" || path.origin === "outside") return [dial(plain, false)];
        const bound = dial(plain, true, ", bound");
        return path.origin === "pod" ? [bound, dial(annotated, false, ", socket-lb=host")] : [bound];
      }),
    ),
  );
}

/** Above the ports of the lab's servers, and below the NodePorts. */
const nextSourcePort = cycle(22000, 29999);

const optionsOf = ({ protocol, bound, family }: Dial) => ({
  protocol,
  ...(bound && { bind: family.unspecified, bindPort: nextSourcePort() }),
});

export interface Connection extends Dial {
  readonly socket: Socket;
}

/** Opens a socket for each dial until the test ends, and throws unless each is answered. The cache, if it is on, learns them. */
export async function connect(dials: readonly Dial[]): Promise<Connection[]> {
  const connections = await Promise.all(
    dials.map(async (dial) => ({
      ...dial,
      socket: await hold(dial.from, dial.address, dial.port, optionsOf(dial)),
    })),
  );
  for (let i = 0; i < REPEATS; i++) await unserved(connections);
  const faults = await unserved(connections);
  if (faults.length > 0) throw new Error(`New connections were not answered:\n${faults.join("\n")}`);
  return connections;
}

/** Asks on an open connection, or else on a new one. */
export function ask(dial: Dial | Connection, limit: { timeout?: number } = {}): Promise<Result> {
  if ("socket" in dial) return dial.socket.ask(limit);
  return dial.from.dial(dial.address, dial.port, { ...optionsOf(dial), ...limit });
}

/** Asks all at once, and gives a line for each result that `isRight` turns down. */
export async function faultsOf(
  dials: readonly Dial[],
  isRight: (result: Result, dial: Dial) => boolean,
  limit: { timeout?: number } = {},
): Promise<string[]> {
  if (dials.length === 0) throw new Error("There is nothing to dial.");
  const lines = await Promise.all(
    dials.map(async (dial) => {
      const result = await ask(dial, limit);
      const state = "socket" in dial ? "open" : "new";
      return isRight(result, dial)
        ? []
        : [`${dial.name}, ${state}: ${result.error ?? JSON.stringify(result)}`];
    }),
  );
  return lines.flat();
}

export const isServed = ({ backend, peer, peerPort }: Result, dial: Dial) =>
  backend === dial.backend.name && peer === dial.address && peerPort === dial.port;

/** The dials that their backend does not answer from the dialled address. */
export const unserved = (dials: readonly Dial[]) => faultsOf(dials, isServed);

/** The dials that get any answer. */
export async function answered(dials: readonly Dial[]): Promise<string[]> {
  // The cache has a second to follow a new rule.
  if (REPEATS > 0 && dials.some((dial) => "socket" in dial)) await sleep(1000);
  return faultsOf(dials, ({ error }) => error !== undefined, { timeout: 400 * slowdown });
}

/** An nftables match for the frontend of a dial. */
export const toFrontend = ({ family, address, protocol, port }: Dial) =>
  `${ip(family)} daddr ${address} ${protocol.toLowerCase()} dport ${port}`;

/** Puts rules, given as "CHAIN MATCH -j TARGET", first in their iptables chains until the test ends. */
export async function addIptablesRules(
  host: Host,
  table: string,
  rules: (family: Family) => readonly string[],
  backend: "nft" | "legacy" = "nft",
): Promise<void> {
  const change = async (action: "-I" | "-D") => {
    for (const family of host.families) {
      const lines = rules(family).map((rule) => `${action} ${rule}`);
      await host
        .spawn([`${ip(family)}tables-${backend}-restore`, "--noflush"])
        .output([`*${table}`, ...lines.reverse(), "COMMIT\n"].join("\n"));
    }
  };
  await change("-I");
  onTestFinished(() => change("-D"));
}

/** The command that runs a Python program of this folder. */
export const python = (file: string, ...words: (string | number)[]) => [
  "python3",
  "-ISu",
  fileURLToPath(new URL(file, import.meta.url)),
  ...words.map(String),
];

/** Starts a program, and waits until it prints that it is ready. */
export async function startProgram(host: Host, command: readonly string[]): Promise<Process> {
  const program = host.spawn(command);
  const name = `${command.join(" ")} on ${host.name}`;
  await until(name, () => program.assertRunning(name) ?? program.stdout.startsWith("ready"));
  return program;
}
