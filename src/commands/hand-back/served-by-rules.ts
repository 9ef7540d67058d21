/** Reads from the kernel which frontends kube-proxy's rules serve, and with which backends. */
import ipaddr from "ipaddr.js";
import { canonical, familyOf, UNSPECIFIED, withPort } from "../../model/address.ts";
import type { Family } from "../../model/records.ts";
import {
  demanded,
  familiesOf,
  nextChain,
  PROTOCOLS,
  type Rule,
  rulesIn,
  type Table,
} from "../../netfilter/rules.ts";
import { readTables } from "../../netfilter/tables.ts";
import { virtualServices } from "../shared/ipvs.ts";
import { KUBE_PROXY_TABLE, type Mode } from "../shared/kube-proxy.ts";

/** The backends of each frontend, as `backendId` gives them, by `ruleKey`. */
export type Served = Map<string, readonly string[]>;

/** A NodePort has the unspecified address of its family. */
export function ruleKey(protocol: string, addr: string, port: number | string): string {
  return `${protocol} ${canonical(addr) ?? addr} ${port}`;
}

function backendsOf(table: Table, rule: Rule): readonly string[] {
  if (rule.action.kind === "dnat") return rule.action.targets;
  return table.chains.get(nextChain(rule) ?? "")?.rules.flatMap((next) => backendsOf(table, next)) ?? [];
}

/** In both netfilter modes, one rule or element for each frontend leads to a chain of its Service. */
function addRules(table: Table, served: Served): void {
  for (const { chain, rule } of rulesIn(table)) {
    if (!/^(KUBE-SERVICES|KUBE-NODEPORTS|services)$/.test(chain)) continue;
    if (!/^(KUBE-(SVC|SVL|EXT|FW)|service|local|external)-/.test(nextChain(rule) ?? "")) continue;
    const [addr, port] = [
      demanded(rule, "daddr", table.family === "ip" ? 4 : 16),
      demanded(rule, "dport", 2),
    ];
    const [protocol] =
      Object.entries(PROTOCOLS).find(([, number]) => number === demanded(rule, "protocol", 1)?.[0]) ?? [];
    const dialled = addr
      ? ipaddr.fromByteArray([...addr]).toString()
      : UNSPECIFIED[familiesOf(table)[0] ?? "IPv4"];
    if (protocol && port)
      served.set(ruleKey(protocol, dialled, port.readUInt16BE()), backendsOf(table, rule));
  }
}

async function addVirtualServices(served: Served): Promise<void> {
  for (const { protocol, addr, port, servers } of await virtualServices()) {
    const backends = servers
      .filter(({ weight }) => weight > 0)
      .map((server) => withPort(server.addr, server.port));
    // IPVS has a NodePort once for each address of the node.
    for (const each of [addr, UNSPECIFIED[familyOf(addr)]])
      served.set(ruleKey(protocol, each, port), backends);
  }
}

/** Leaves out the rules of other families, which may be from before or half written. */
export async function servedByRules(mode: Mode, families: readonly Family[]): Promise<Served> {
  const served: Served = new Map();
  if (mode === "ipvs") await addVirtualServices(served);
  else
    for (const table of await readTables([mode === "iptables" ? "nat" : KUBE_PROXY_TABLE]))
      addRules(table, served);
  return new Map([...served].filter(([key]) => families.includes(familyOf(key.split(" ")[1] ?? ""))));
}
