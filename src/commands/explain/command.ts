import type { Tables } from "../../datapath/maps/tables.ts";
import { Fault } from "../../fault.ts";
import { canonical, familyOf, isLoopback, splitHostPort, UNSPECIFIED } from "../../model/address.ts";
import { shown } from "../../model/text.ts";
import { loadNative } from "../../native.ts";
import {
  type Cell,
  heading,
  type OutputFlags,
  percent,
  print,
  printJson,
  table,
  warn,
} from "../shared/output.ts";
import { portsNamed } from "../shared/ports.ts";
import { openState } from "../shared/state.ts";
import { Explainer } from "./explainer.ts";
import type { Client, Dialled, Explanation, Probed } from "./explanation.ts";
import { dialFromPod, findPod } from "./pod.ts";
import { withProbes } from "./probes.ts";

function clientFrom(tables: Tables, text: string): Client {
  if (text === "pod" || text === "node" || text === "outside") return { origin: text, addr: undefined };
  const addr = canonical(text);
  if (addr === undefined)
    throw new Fault(`--from: ${shown(text)} is not pod, pod/NAME, node, outside or an IP address.`);
  if (isLoopback(addr) || tables.addresses.get(addr)) return { origin: "node", addr };
  if (tables.pod_cidrs.get({ prefixLength: 128, addr })) return { origin: "pod", addr };
  if (tables.pod_cidrs.entries().next().done) {
    warn(
      `The agent knows pods by their device, so ${addr} is taken as an outside client. For a pod, use --from pod.`,
    );
  }
  return { origin: "outside", addr };
}

/** An address of the node that has NodePorts, an uplink's if there is one. */
function nodeAddress(tables: Tables, like: string): string {
  const isOnUplink = (index: number): number => Number(tables.devices.get(index)?.role === "uplink");
  const candidates = loadNative()
    .addresses()
    .sort((a, b) => isOnUplink(b.index) - isOnUplink(a.index) || a.index - b.index)
    .flatMap(({ address }) => canonical(address) ?? [])
    .filter((addr) => !isLoopback(addr));
  return (
    candidates.find((addr) => familyOf(addr) === familyOf(like) && tables.addresses.get(addr)?.nodePorts) ??
    like
  );
}

/** With no `--from`, each frontend is explained for the clients that it is meant for. */
function questions(tables: Tables, target: string): [Dialled, Client["origin"]][] {
  const [, written = "", protocol = "tcp"] = /^(.*?)(?:\/(tcp|udp|sctp))?$/is.exec(target) ?? [];
  const { host, port } = splitHostPort(written);
  if (host !== "localhost" && /^([a-z0-9-]+\/)?[a-z][a-z0-9.-]*$/.test(target)) {
    return portsNamed(tables, target).flatMap(({ frontends }) =>
      frontends.map(({ addr, port, protocol, kind, spans }): [Dialled, Client["origin"]] => {
        const any = addr === UNSPECIFIED[familyOf(addr)];
        const origin = kind === "cluster_ip" ? "pod" : isLoopback(addr) ? "node" : "outside";
        return [
          { addr: any ? nodeAddress(tables, addr) : addr, port: spans?.[0]?.first ?? port, protocol },
          origin,
        ];
      }),
    );
  }
  const addr = host === "localhost" ? "127.0.0.1" : canonical(host);
  if (addr === undefined || port === undefined || port < 1 || port > 65535) {
    throw new Fault(
      `${shown(target)} is not a target. Write 10.96.0.10:53/udp, [fd00::1]:80, localhost:30080 or default/web.`,
    );
  }
  const dialled = {
    addr: addr === UNSPECIFIED[familyOf(addr)] ? nodeAddress(tables, addr) : addr,
    port,
    protocol: protocol.toLowerCase(),
  } as Dialled;
  const kind = tables.frontends.get({ ...dialled, match: "address" })?.kind;
  const internal = kind ? kind === "cluster_ip" : tables.cluster_ips.get(addr) !== undefined;
  return [[dialled, isLoopback(addr) ? "node" : internal ? "pod" : "outside"]];
}

const PATHS = {
  socket: "socket: resolved in connect()",
  packet: "packet: translated on its way through the node",
} as const;
const SEES = {
  client: "sees the client's address",
  noted: "sees the client's address, if its node has the cluster key",
  node: "sees this node's address",
} as const;

function render(answer: Probed): string {
  const { verdict, frontend, probes } = answer;
  const named = ({ kind, address, service }: Explanation["shadows"][number]): string =>
    `${kind} ${address} of ${service}`;
  const from = { pod: "a pod", node: "this node", outside: "outside" }[answer.from];
  const facts: [string, string | null | undefined][] = [
    ["Frontend", frontend && named(frontend)],
    ...answer.shadows.map((shadow): [string, string] => ["Shadows", named(shadow)]),
    ["Path", answer.path && PATHS[answer.path]],
    ["Cause", answer.cause],
    ["Remedy", answer.remedy],
    ...(answer.findings ?? []).map((finding): [string, string] => ["Probe", finding]),
  ];
  const backends = answer.backends.map(({ backend, node, eligible, share, why, sees, byNote }): Cell[] => [
    "",
    backend,
    node || "-",
    eligible ? "yes" : "no",
    ...(probes ? [probes[backend] ?? "-"] : []),
    percent(share),
    sees ? SEES[byNote ? "noted" : sees] : (why ?? ""),
  ]);
  const titles = heading(["", "BACKEND", "NODE", "ELIGIBLE", ...(probes ? ["PROBE"] : []), "SHARE", "NOTE"]);
  return [
    table([
      [`${answer.dialled} from ${from}:`, { text: verdict, style: verdict === "served" ? "green" : "red" }],
    ]),
    table(facts.flatMap(([label, text]) => (text ? [["", label, text]] : []))),
    backends.length > 0 ? table([titles, ...backends]) : "",
  ].join("");
}

export interface ExplainFlags extends OutputFlags {
  readonly from?: string;
  readonly probe?: boolean;
  /** The kubectl plugin says these of the pod that `from` names. */
  readonly podUid?: string;
  readonly podAddress?: readonly string[];
}

/** A client for each family that it has, or one of no family. `pid` is a process in its pod. */
async function clientsOf(
  tables: Tables,
  flags: ExplainFlags,
): Promise<{ clients: Client[]; pid?: number | undefined }> {
  const { from, probe, podUid, podAddress } = flags;
  if (!from?.startsWith("pod/")) return { clients: from === undefined ? [] : [clientFrom(tables, from)] };
  const pid = probe || !podAddress ? findPod(from.slice("pod/".length), podUid) : undefined;
  const addresses = podAddress ?? (pid ? (await dialFromPod(pid, "tcp", [])).addresses : []);
  if (addresses.length === 0) throw new Fault(`${shown(from)} has no address.`);
  return { clients: addresses.map((address) => ({ origin: "pod", addr: canonical(address) })), pid };
}

export async function explain(target: string, flags: ExplainFlags): Promise<void> {
  const state = openState(flags.bpfRoot);
  const { clients, pid } = await clientsOf(state.tables, flags);
  const asked = questions(state.tables, target).flatMap(([dialled, origin]) => {
    const candidates = clients.length > 0 ? clients : [{ origin, addr: undefined }];
    const client = candidates.find(({ addr }) => !addr || familyOf(addr) === familyOf(dialled.addr));
    return client ? { dialled, client } : [];
  });
  if (asked.length === 0)
    throw new Fault(
      `${shown(target)} has no frontend that this client could dial. Check the IP family of --from.`,
    );
  const explainer = new Explainer(state);
  const answers = await Promise.all(
    asked.map(async ({ dialled, client }) => {
      const answer = await explainer.explain(dialled, client);
      return flags.probe
        ? withProbes(answer, dialled, pid && client.addr ? { pid, addr: client.addr } : undefined)
        : answer;
    }),
  );
  await (flags.output === "json" ? printJson(answers) : print(answers.map(render).join("\n")));
}
