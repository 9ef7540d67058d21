import { existsSync, readFileSync } from "node:fs";
import { NEARLY_FULL } from "../../datapath/maps/sizes.ts";
import { familyOf, UNSPECIFIED, withPort } from "../../model/address.ts";
import { type Finding, fatal, ok, orOk, warning } from "../../model/finding.ts";
import { hostListeners, type Listener } from "../shared/listeners.ts";
import { KIND_NAMES, ownerNames, type StoredFrontend } from "../shared/ports.ts";
import { mapUse } from "../shared/status.ts";
import type { NodeUnderCheck } from "./node.ts";

/** Checks of limited resources: ports, map entries and conntrack entries. */

const CONNTRACK = "/proc/sys/net/netfilter/nf_conntrack";
const NOT_INSTALLED = ok("Fairlead has no maps here yet.");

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

export function maps(node: NodeUnderCheck): Finding[] {
  const state = node.state();
  if (!state) return [NOT_INSTALLED];
  const findings = mapUse(state).flatMap(({ name, entries, maxEntries, flag }) =>
    fullness(
      name,
      entries,
      maxEntries,
      flag ? `Raise ${flag}.` : "Its size is fixed. Remove devices or addresses that the node does not use.",
    ),
  );
  return orOk(findings, "Every map has room.");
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
