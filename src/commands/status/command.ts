import { defersToKubeProxy } from "../../datapath/lease.ts";
import { NEARLY_FULL } from "../../datapath/maps/sizes.ts";
import { whyNotAgentsTable } from "../../datapath/nftables/table.ts";
import { WHY_NO_TCP } from "../../features/cache/conntrack-settings.ts";
import { XDP_REASONS } from "../../features/cache/xdp-hooks.ts";
import { keyIds } from "../../features/keep/keys.ts";
import { keepTables } from "../shared/kept-flows.ts";
import { type Cell, duration, heading, type OutputFlags, print, printJson, table } from "../shared/output.ts";
import { agentIsRunning, isMovingFlows, openState } from "../shared/state.ts";
import {
  deviceStatus,
  dropCounts,
  type FastPathStatus,
  fastPathStatus,
  mapUse,
  socketHooks,
} from "../shared/status.ts";

function fastPathRows({ udp, tcp, paused, packets }: FastPathStatus): Cell[][] {
  const notes = [paused && "Paused, since the agent is down or cannot check the devices", !tcp && WHY_NO_TCP];
  return udp ? [["Fast path", [`${packets} packets`, ...notes].filter(Boolean).join(". ")]] : [];
}

export async function status({ bpfRoot, output }: OutputFlags): Promise<void> {
  const state = openState(bpfRoot);
  const report = {
    agentRunning: agentIsRunning(state),
    yields: defersToKubeProxy(state.nftables),
    lastSync: state.pins.lastSynced() ?? null,
    pins: state.pins.root,
    layout: state.pins.version() ?? null,
    tableProblem: whyNotAgentsTable(state.nftables, state.pins)?.cause ?? null,
    handingOver: isMovingFlows(state),
    socketHooks: socketHooks(state),
    devices: deviceStatus(state),
    maps: mapUse(state),
    xdpPackets: Number(state.tables.xdp_packets.get(0) ?? 0),
    fastPath: fastPathStatus(state),
    drops: dropCounts(state),
    clusterKeys: keyIds(state.tables),
    picksUp: keepTables(state)?.moves_on.get(0) === true,
  };
  if (output === "json") return printJson(report);

  const { lastSync, clusterKeys } = report;
  const bad = (text: string): Cell => ({ text, style: "red" });
  const drops = Object.entries(report.drops).filter(([, count]) => count > 0);
  const tables: Cell[][][] = [
    [
      ["Agent", report.agentRunning ? "running" : bad("not running")],
      [
        "Last sync",
        lastSync
          ? `${lastSync.toISOString()} (${duration((Date.now() - lastSync.getTime()) / 1000)} ago)`
          : bad("never"),
      ],
      ...(report.yields
        ? [["Services", bad("are left to kube-proxy, which was found with no agent at work")]]
        : []),
      ...(report.tableProblem ? [["Packet path", bad(report.tableProblem)]] : []),
      ["State", `${report.pins} (layout ${report.layout})`],
      ...(clusterKeys.signing
        ? [["Cluster key", `signs with ${clusterKeys.signing}, accepts ${clusterKeys.accepted.join(" ")}`]]
        : []),
      ...fastPathRows(report.fastPath),
      ...(report.picksUp ? [["Moved TCP", "is picked up"]] : []),
      ...(report.handingOver ? [["Flows", bad("not yet moved from the old table")]] : []),
    ],
    [
      heading(["SOCKET HOOK", "CGROUP ID"]),
      ...report.socketHooks.map(({ hook, cgroupId }) => [hook, cgroupId ?? bad("not attached")]),
    ],
    [
      heading(["DEVICE", "ROLE", "INGRESS", "EGRESS"]),
      ...report.devices.map(({ name, role, ingress, egress }) => [
        name,
        role ?? "-",
        ingress ?? "-",
        egress ?? "-",
      ]),
    ],
    [
      heading(["MAP", "ENTRIES", "SIZE", "USE", "FLAG"]),
      ...report.maps.map(({ name, entries, maxEntries, flag }) => {
        const use = `${Math.floor((100 * entries) / maxEntries)}%`;
        return [name, entries, maxEntries, entries >= NEARLY_FULL * maxEntries ? bad(use) : use, flag ?? "-"];
      }),
    ],
    drops.length > 0 ? [heading(["DROP REASON", "COUNT"]), ...drops] : [["No drops."]],
  ];
  const xdp = report.devices.flatMap(({ name, xdp }) =>
    xdp ? [[name, xdp === "on" ? "on" : `off: ${XDP_REASONS[xdp]}`]] : [],
  );
  if (xdp.length > 0)
    tables.splice(3, 0, [heading(["DEVICE", `XDP (${report.xdpPackets} packets forwarded)`]), ...xdp]);
  await print(tables.map((rows) => table(rows)).join("\n"));
}
