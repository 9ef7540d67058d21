import { existsSync, readFileSync } from "node:fs";
import { lastRefusals } from "../datapath/maps/refusals.ts";
import { NEARLY_FULL } from "../datapath/maps/sizes.ts";
import { readFlows } from "../inspect/flows.ts";
import { hostListeners, type Listener } from "../inspect/listeners.ts";
import { KIND_NAMES, ownerNames, type StoredFrontend } from "../inspect/ports.ts";
import type { State } from "../inspect/state.ts";
import { mapUse } from "../inspect/status.ts";
import { familyOf, UNSPECIFIED, withPort } from "../model/address.ts";
import { type Finding, fatal, notChecked, ok, orOk, warning } from "./finding.ts";
import type { NodeUnderCheck } from "./node.ts";

/** Checks of limited resources: ports, map entries and conntrack entries. */

const CONNTRACK = "/proc/sys/net/netfilter/nf_conntrack";
const [MINUTE, HOUR] = [60, 3600];
const NOT_INSTALLED = notChecked("Fairlead has no maps here yet.", "Run doctor again after the install.");

function overlap(listener: Listener, frontend: StoredFrontend): boolean {
  if (listener.protocol !== frontend.protocol) return false;
  // Such a socket usually takes IPv4 too.
  if (listener.addr === UNSPECIFIED.IPv6) return true;
  const family = familyOf(listener.addr);
  const addresses = [listener.addr, frontend.addr];
  return (
    family === familyOf(frontend.addr) &&
    (listener.addr === frontend.addr || addresses.includes(UNSPECIFIED[family]))
  );
}

export function nodePorts(node: NodeUnderCheck): Finding[] {
  const tables = node.state()?.tables;
  if (!tables) return [NOT_INSTALLED];
  const listeners = new Map<number, Listener[]>();
  for (const listener of hostListeners())
    listeners.set(listener.port, [...(listeners.get(listener.port) ?? []), listener]);
  const owner = ownerNames(tables);
  const clashes = new Map<string, Finding>();
  for (const [key, entry] of tables.frontends.entries()) {
    if (entry.kind !== "node_port" && entry.kind !== "host_port") continue;
    const listener = listeners.get(key.port)?.find((one) => overlap(one, { ...key, ...entry }));
    if (!listener) continue;
    const finding = warning(
      `A host process listens on ${withPort(listener.addr, key.port)}/${key.protocol}, a ${KIND_NAMES[entry.kind]} of ${owner(entry.service)}, which gets its clients from other hosts.`,
      `Move one of them to another port. This names the process: ss -lnp --${key.protocol} sport = :${key.port}`,
    );
    clashes.set(`${key.port}/${key.protocol}`, finding);
  }
  return orOk([...clashes.values()], "No host process listens on a NodePort or hostPort.");
}

function fullness(what: string, entries: number, size: number, remedy: string): Finding[] {
  if (entries >= size) return [fatal(`${what} is full: ${entries} of ${size} entries.`, remedy)];
  return entries >= NEARLY_FULL * size
    ? [warning(`${what} is nearly full: ${entries} of ${size} entries.`, remedy)]
    : [];
}

/** A table that is full of finished UDP exchanges is healthy, since new flows evict them. */
function flowTable(state: State, flows: number, size: number): Finding[] {
  const refusals = lastRefusals(state.tables)
    .filter(({ secondsAgo }) => secondsAgo < HOUR)
    .map(({ secondsAgo, cause, remedy }) =>
      (secondsAgo < MINUTE ? fatal : warning)(
        `A new connection was refused ${Math.max(0, Math.round(secondsAgo))} s ago: ${cause}.`,
        remedy,
      ),
    );
  if (refusals.length > 0 || flows < NEARLY_FULL * size) return refusals;
  let lasting = 0;
  for (const flow of readFlows(state))
    if (flow.serviceId !== 0 && (flow.state === "established" || flow.state === "half-closed")) lasting++;
  return fullness("fl_flows", 2 * lasting, 2 * size, "Raise --max-flows.");
}

export function maps(node: NodeUnderCheck): Finding[] {
  const state = node.state();
  if (!state) return [NOT_INSTALLED];
  const findings = mapUse(state).flatMap(({ name, entries, maxEntries, flag }) =>
    name === "fl_flows"
      ? flowTable(state, entries / 2, maxEntries / 2)
      : fullness(
          name,
          entries,
          maxEntries,
          flag
            ? `Raise ${flag}.`
            : "Its size is fixed. Remove devices or addresses that the node does not use.",
        ),
  );
  return orOk(findings, "Every map has room, and no flow was refused in the last hour.");
}

export function conntrack(): Finding[] {
  if (!existsSync(`${CONNTRACK}_count`)) return [ok("The kernel's conntrack is not loaded.")];
  const read = (name: string): number => Number(readFileSync(`${CONNTRACK}_${name}`, "utf8"));
  const [count, max] = [read("count"), read("max")];
  const remedy = "Raise --conntrack-max-per-core, or the sysctl net.netfilter.nf_conntrack_max.";
  // A limit of 0 is no limit.
  const findings = fullness("The kernel's conntrack", count, max || Number.POSITIVE_INFINITY, remedy);
  return orOk(findings, `The kernel's conntrack has ${count} of ${max || "unlimited"} entries.`);
}
