import { setTimeout as sleep } from "node:timers/promises";
import { currentEjections } from "../../../src/features/failover/ejections.ts";
import { backendId } from "../../../src/plan/plan.ts";
import { type Family, ipv4, type Protocol } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Node } from "../../lab/network/node.ts";
import { sliceObject } from "../../lab/objects/build.ts";
import type { Service, ServiceOptions } from "../../lab/objects/service.ts";
import type { Result } from "../../lab/probe/types.ts";
import { slowdown, until } from "../../lab/wait.ts";

export const FAILOVER = { "fairlead/failover": "true" };

let nextPort = 9000;
/** The programs know a backend by its address and port, so each test has ports of its own. */
export const freshPort = () => nextPort++;

export interface Made {
  readonly web: Service;
  readonly port: number;
  /** Dials the ClusterIP, or from outside node-a's NodePort. */
  dial(from: Host): Promise<Result>;
}

/** A Service with failover and one port. It starts no server. */
export async function serviceOn(
  lab: Lab,
  backends: ServiceOptions["backends"],
  {
    protocol = "TCP",
    family = ipv4,
    annotations,
    ...options
  }: ServiceOptions & { protocol?: Protocol; family?: Family } = {},
): Promise<Made> {
  const port = freshPort();
  const web = await lab.service({
    type: "NodePort",
    annotations: { ...FAILOVER, ...annotations },
    families: [family],
    ports: [{ port: 80, protocol, targetPort: port }],
    backends,
    serve: false,
    ...options,
  });
  const dial = (from: Host) =>
    from === lab.outside
      ? from.dial(lab.nodeA.address(family), web.nodePort, { protocol })
      : from.dial(web.clusterIP(family), 80, { protocol });
  return { web, port, dial };
}

/** Gives a Service more backends that serve, as further ports of the hosts in turn. */
export async function addBackends(
  lab: Lab,
  web: Service,
  family: Family,
  hosts: readonly Host[],
  count: number,
): Promise<void> {
  const [{ name, protocol } = { name: "", protocol: "TCP" }] = web.ports;
  const slices = Array.from({ length: count }, async (_, i) => {
    const [host, port] = [hosts[i % hosts.length] as Host, freshPort()];
    await host.serve(port);
    const endpoint = {
      addresses: [host.address(family)],
      nodeName: host.nodeName,
      conditions: { ready: true },
    };
    const slice = sliceObject(web.name, family, [{ name, protocol, port }], [endpoint]);
    return { ...slice, metadata: { ...slice.metadata, name: `${web.name}-${port}` } };
  });
  await lab.apply(...(await Promise.all(slices)));
}

/** Adds rules for what comes to a TCP port of the host. Gives what takes them away again. */
export async function filterPort(host: Host, port: number, ...rules: string[]): Promise<() => Promise<void>> {
  const lines = rules.map((rule) => `tcp dport ${port} ${rule}`).join("\n");
  await host.nft(
    `table inet port${port} {\nchain input {\ntype filter hook input priority 0\n${lines}\n}\n}`,
  );
  return () => host.nft(`delete table inet port${port}`);
}

/** As if its cable were pulled. Gives what plugs it in again. */
export async function cutOff(lab: Lab, node: Node): Promise<() => Promise<void>> {
  await lab.router.ip(`link set ${node.name} nomaster`);
  return () => lab.router.ip(`link set ${node.name} master lan`);
}

/** The cause for each backend of the Service that a node has taken out. */
export function ejectedOn(node: Node, web: Service): Record<string, string> {
  const tables = tablesOf(node);
  const ours = currentEjections(tables).filter(
    ([{ service }]) => tables.names.get(service)?.name === web.name,
  );
  return Object.fromEntries(ours.map(([{ endpoint }, { cause }]) => [backendId(endpoint), cause]));
}

export const countEjected = (node: Node, web: Service) => Object.keys(ejectedOn(node, web)).length;

export const nameOf = (host: Host, port: number, family: Family = ipv4) =>
  backendId({ addr: host.address(family), port });

export async function probesOf(lab: Lab, node: Node = lab.nodeA): Promise<number> {
  return (await lab.agent(node).metrics()).get("fairlead_probes_total") ?? Number.NaN;
}

export type Dialled = Result & { readonly at: number };

/** Dials at a steady rate, whatever becomes of each, for as long as `during` runs and at most for a minute. */
export async function dialWhile(
  dial: () => Promise<Result>,
  perSecond: number,
  during: () => Promise<unknown>,
): Promise<Dialled[]> {
  const dials: Promise<Dialled>[] = [];
  const timer = setInterval(() => {
    const at = performance.now();
    if (dials.length < 60 * perSecond) dials.push(dial().then((result) => ({ ...result, at })));
  }, 1000 / perSecond);
  try {
    await during();
  } finally {
    clearInterval(timer);
    await Promise.allSettled(dials);
  }
  return Promise.all(dials);
}

export interface Outcome {
  /** From the start of the third dial that failed. */
  readonly msToEject: number;
  readonly laterFailures: Dialled[];
}

/** Dials until node-a has taken `count` backends out, and for a second more. */
export async function dialUntilEjected(
  lab: Lab,
  web: Service,
  dial: () => Promise<Result>,
  { perSecond = 10, count = 1 } = {},
): Promise<Outcome> {
  let outAt = 0;
  const dials = await dialWhile(dial, perSecond, async () => {
    await until(`${count} out of ${web.name}`, () => countEjected(lab.nodeA, web) >= count, 30_000);
    outAt = performance.now();
    await sleep(1000);
  });
  const failed = dials.filter(({ error }) => error);
  return {
    msToEject: outAt - (failed[2]?.at ?? outAt),
    laterFailures: failed.filter(({ at }) => at > outAt),
  };
}

export const TWO_SECONDS = 2000 * slowdown;
