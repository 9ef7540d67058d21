import { type Family, families, type Protocol, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { DialOptions, Result } from "../../lab/probe/types.ts";

/** From a pod or the node, TCP takes the socket path and UDP the packet path. */
export const transports = families.flatMap((family) => protocols.map((protocol) => ({ family, protocol })));

export type Target = (family: Family) => readonly [address: string, port: number];

export const clusterIP =
  (service: Service, port = service.port): Target =>
  (f) => [service.clusterIP(f), port];
export const externalIP =
  (service: Service): Target =>
  (f) => [service.externalIP(f), service.port];
export const balancer =
  (service: Service): Target =>
  (f) => [service.loadBalancerIP(f), service.port];
export const onNode =
  (node: Host, port: number): Target =>
  (f) => [node.address(f), port];
export const localhost =
  (port: number): Target =>
  (f) => [f.loopback, port];

const OUTCOMES: Readonly<Record<string, string>> = {
  ECONNREFUSED: "refused",
  EHOSTUNREACH: "dropped",
  // A datagram that the node drops in its own output hook.
  EPERM: "dropped",
  timeout: "dropped",
};

/** The backend's name or the error, with "timeout" for a drop of any kind. */
export const heard = ({ backend, error }: Result) => backend ?? (error === "EPERM" ? "timeout" : error);

/** For a dial that should get no answer. Each use also shows an answer from the same frontend. */
export const SILENT = { timeout: 150 };

/** The backend's name, "refused" or "dropped". */
export async function outcome(
  client: Host,
  [address, port]: ReturnType<Target>,
  options: DialOptions = {},
): Promise<string> {
  const result = await client.dial(address, port, options);
  return result.error === undefined ? result.backend : (OUTCOMES[result.error] ?? result.error);
}

/** What a client gets on every transport: one word if they agree, and otherwise each of them. */
export async function answers(client: Host, target: Target, options: DialOptions = {}): Promise<string> {
  const each = await Promise.all(
    transports.map(({ family, protocol }) => outcome(client, target(family), { protocol, ...options })),
  );
  const [first = ""] = each;
  if (each.every((one) => one === first)) return first;
  return transports.map(({ family, protocol }, i) => `${family.name} ${protocol}: ${each[i]}`).join(", ");
}

/** How often each outcome came of so many new connections. */
export async function tally(
  client: Host,
  to: ReturnType<Target>,
  protocol: Protocol,
  times: number,
): Promise<Record<string, number>> {
  const counts: Record<string, number> = {};
  for (let i = 0; i < times; i++) {
    const name = await outcome(client, to, { protocol });
    counts[name] = (counts[name] ?? 0) + 1;
  }
  return counts;
}

/** A lab in which only node-a has an agent. The function starts it again with other flags. */
export function useOneAgent(): [Lab, (...flags: string[]) => Promise<void>] {
  const lab = useLab({ agents: false });
  let running: string | undefined;
  const runWith = async (...flags: string[]) => {
    if (running === flags.join(" ")) return;
    if (running !== undefined) await lab.agent(lab.nodeA).stop();
    running = flags.join(" ");
    await lab.startAgent(lab.nodeA, { flags });
    await lab.sync();
  };
  return [lab, runWith];
}
