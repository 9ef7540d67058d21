import { connectionCounter } from "../../datapath/counts.ts";
import { cidrOf } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { targetOf } from "../../datapath/maps/target.ts";
import { openConnections } from "../../features/algorithms/maps.ts";
import { describeEjection, type EjectionView, ejectionOf } from "../../features/failover/view.ts";
import { storedSplit } from "../../features/split/maps.ts";
import { algorithmOf, type Backend } from "../../plan/plan.ts";
import { type Cell, heading, type OutputFlags, percent, print, printJson, table } from "../shared/output.ts";
import {
  KIND_NAMES,
  ownerOf,
  type Port,
  portsNamed,
  readPorts,
  showBackend,
  showFrontend,
} from "../shared/ports.ts";
import { sharesOf, usualSet } from "../shared/shares.ts";
import { openState } from "../shared/state.ts";
import { readTrackedFlows } from "../shared/tracked-flows.ts";

interface BackendView {
  readonly address: string;
  readonly node: string;
  readonly state: string;
  readonly sets: string[];
  /** Its part of the new connections of clients in the cluster, from 0 to 1. */
  readonly share: number;
  /** The same for outside clients under externalTrafficPolicy Local. Null without that. */
  readonly localShare: number | null;
  readonly flows: number;
  /** This node's open connections on both paths. Null unless the algorithm is least-connections. */
  readonly open: number | null;
  readonly ejected: EjectionView | null;
}

interface PortView {
  readonly service: string;
  readonly kind: "Service" | "Pod";
  readonly id: number;
  readonly port: string;
  readonly protocol: string;
  readonly family: string;
  readonly affinitySeconds: number;
  /** What the Service's annotations set, or "default". */
  readonly clientAddress: string;
  readonly socketLb: string;
  readonly algorithm: string;
  readonly failover: string;
  readonly split: string | null;
  readonly drainTimeoutSeconds: number | null;
  readonly sourceRanges: readonly string[];
  /** From the annotation. Null if no frontend has it, and empty if it admits nobody. */
  readonly externalSourceRanges: readonly string[] | null;
  /** How many clients this node has given a backend, on both paths. */
  readonly connections: number;
  readonly frontends: { kind: string; address: string; policy: string }[];
  readonly backends: BackendView[];
}

function setsOf(backend: Backend): string[] {
  return [...(backend.inClusterSet ? ["cluster"] : []), ...(backend.inLocalSet ? ["local"] : [])];
}

function viewOf(
  tables: Tables,
  port: Port,
  flows: ReadonlyMap<string, number>,
  connections: number,
): PortView {
  const { id, name } = port;
  const counts = algorithmOf(port.entry, tables.settings.get(0)?.algorithm) === "least-connections";
  const shareOf = sharesOf(tables, port, usualSet(port));
  const isLocal = port.frontends.some(({ inside, outside }) => outside === "local" && inside !== "local");
  const localShareOf = isLocal ? sharesOf(tables, port, "local") : undefined;
  return {
    service: ownerOf(name),
    kind: name.owner === "pod" ? "Pod" : "Service",
    id,
    port: name.port,
    protocol: name.protocol,
    family: `IPv${name.ipVersion}`,
    affinitySeconds: port.entry?.affinitySeconds ?? 0,
    clientAddress: port.entry?.clientAddress ?? "default",
    socketLb: port.entry?.socketLb ?? "default",
    algorithm: port.entry?.algorithm ?? "default",
    failover: port.entry?.failover ?? "default",
    split: name.owner === "service" ? storedSplit(tables, ownerOf(name)) : null,
    drainTimeoutSeconds: port.entry?.drainMs ? port.entry.drainMs / 1000 : null,
    sourceRanges: port.ranges,
    externalSourceRanges: port.frontends.some((each) => each.hasExternalRanges) ? port.externalRanges : null,
    connections,
    frontends: port.frontends.map((frontend) => ({
      kind: KIND_NAMES[frontend.kind],
      address: showFrontend(frontend),
      policy: frontend.outside === "local" ? "Local" : "Cluster",
    })),
    backends: port.backends.map((backend) => ({
      address: showBackend(backend),
      node: backend.node,
      state: backend.state,
      sets: setsOf(backend),
      share: shareOf(backend),
      localShare: localShareOf?.(backend) ?? null,
      flows: flows.get(`${id} ${showBackend(backend)}`) ?? 0,
      open: counts ? openConnections(tables, { ...targetOf(port, backend), pod: backend.pod ?? 0 }) : null,
      ejected: ejectionOf(tables, { service: id, endpoint: backend }),
    })),
  };
}

function summary(views: readonly PortView[]): string {
  const rows = views.flatMap(({ service, frontends, backends, connections }) => {
    const ready = backends.filter(({ state }) => state === "ready").length;
    const out = backends.filter(({ ejected }) => ejected).length;
    const text = `${ready}/${backends.length}${out > 0 ? ` (${out} out)` : ""}`;
    const count: Cell = { text, style: ready > 0 && out === 0 ? "green" : "red" };
    return frontends.map(({ kind, address, policy }, i) => [
      service,
      kind,
      address,
      policy,
      count,
      i === 0 ? connections : "",
    ]);
  });
  return table([heading(["SERVICE", "KIND", "FRONTEND", "POLICY", "READY", "CONNECTIONS"]), ...rows]);
}

function serviceRange(tables: Tables): string {
  const cidrs = Array.from(tables.svc_cidrs.entries(), ([key]) => cidrOf(key)).sort();
  return cidrs.length > 0 ? `\nService range: ${cidrs.join(" ")}\n` : "";
}

function backendRows(backends: readonly BackendView[]): Cell[][] {
  const counts = backends.some(({ open }) => open !== null);
  const local = backends.some(({ localShare }) => localShare !== null) ? ["LOCAL SHARE"] : [];
  const notes = backends.some(({ ejected }) => ejected) ? ["FAILOVER"] : [];
  return [
    heading([
      "BACKEND",
      "NODE",
      "STATE",
      "SETS",
      "FLOWS",
      ...(counts ? ["OPEN"] : []),
      "SHARE",
      ...local,
      ...notes,
    ]),
    ...backends.map(({ address, node, state, sets, flows, open, share, localShare, ejected }) => [
      ...[address, node || "-", state, sets.join() || "-", flows],
      ...(open === null ? [] : [open]),
      percent(share),
      ...(localShare === null ? [] : [percent(localShare)]),
      ...(ejected ? [describeEjection(ejected)] : []),
    ]),
  ];
}

function detail(view: PortView): string {
  const facts = [
    `connections ${view.connections}`,
    ...(view.affinitySeconds ? [`affinity ${view.affinitySeconds}s`] : []),
    ...(view.clientAddress === "default" ? [] : [`client-address ${view.clientAddress}`]),
    ...(view.socketLb === "default" ? [] : [`socket-lb ${view.socketLb}`]),
    ...(view.algorithm === "default" ? [] : [`algorithm ${view.algorithm}`]),
    ...(view.failover === "default" ? [] : [`failover ${view.failover}`]),
    ...(view.split ? [`split ${view.split.replaceAll(",", "")}`] : []),
    ...(view.drainTimeoutSeconds ? [`drain-timeout ${view.drainTimeoutSeconds}s`] : []),
    ...(view.sourceRanges.length > 0 ? [`source ranges ${view.sourceRanges.join(" ")}`] : []),
    ...(view.externalSourceRanges
      ? [`external frontends admit ${view.externalSourceRanges.join(" ") || "nobody"}`]
      : []),
  ];
  const title = [view.service, view.port, view.protocol, view.family].filter(Boolean).join(" ");
  const indented = (rows: Cell[][]): string => table(rows.map((cells) => ["", ...cells]));
  return [
    table([[{ text: title, style: "bold" }, `id ${view.id}, ${facts.join(", ")}`]]),
    indented([
      heading(["FRONTEND", "KIND", "POLICY"]),
      ...view.frontends.map((f) => [f.address, f.kind, f.policy]),
    ]),
    indented(backendRows(view.backends)),
  ].join("");
}

export async function services(name: string | undefined, { bpfRoot, output }: OutputFlags): Promise<void> {
  const pinned = openState(bpfRoot);
  const { tables } = pinned;
  const ports = name === undefined ? readPorts(tables, () => true) : portsNamed(tables, name);
  const flows = new Map<string, number>();
  for (const { serviceId, backend, state } of name === undefined && output === "table"
    ? []
    : readTrackedFlows(pinned)) {
    if (serviceId === 0 || state === "closed") continue;
    for (const key of [`${serviceId} ${backend}`, `${serviceId} ${backend.replace(/\d+$/, "*")}`])
      flows.set(key, (flows.get(key) ?? 0) + 1);
  }
  const connectionsOf = connectionCounter(tables, pinned.nftables);
  const views = ports.map((port) => viewOf(tables, port, flows, connectionsOf(port.id)));
  if (output === "json") return printJson(views);
  await print(name === undefined ? summary(views) + serviceRange(tables) : views.map(detail).join("\n"));
}
