/**
 * tc sees a packet of the node's own only once the next hop to the frontend has answered ARP, which for a load
 * balancer IP on no device, or behind a dead gateway, is never. So such packets are routed to a placeholder next hop on the
 * same device, for which the programs answer ARP. A route to lo would do too, but strict rp_filter would then drop
 * what a host that owns the address sends from that port.
 */
import type { Rule } from "../native.ts";
import type { Frontend, Transport } from "./plan.ts";

/** bpf/legacy/packet/fib.h has the same addresses. */
export const PLACEHOLDER: Readonly<Record<"IPv4" | "IPv6", string>> = {
  IPv4: "169.254.250.161",
  IPv6: "fe80::fa14:1ead",
};

/** Each is one more rule for every route lookup of the node's own. */
export const MAX_PORT_TABLES = 128;

const PROTOCOL_NUMBERS: Readonly<Record<Transport, number>> = { tcp: 6, udp: 17, sctp: 132 };

/** The table of all ClusterIPs. The other tables' numbers show their protocol and port: 401700053 is UDP port 53, and
 * 401700000 is every UDP port, for port ranges. */
export const CLUSTER_TABLE = 400_000_000;
const PER_PROTOCOL = 100_000;

const [SKIP, LOOK_UP, END] = [4001, 4002, 4003];

/**
 * The table that has the route to a frontend's address. An external address may be another host's too, so only that
 * protocol and port look it up. A rule cannot name port 65535.
 */
export function tableOf({
  kind,
  protocol,
  port,
}: Pick<Frontend, "kind" | "protocol" | "port">): number | undefined {
  if (kind === "cluster_ip") return CLUSTER_TABLE;
  if (kind === "node_port" || kind === "host_port" || port === 65535) return undefined;
  return CLUSTER_TABLE + PROTOCOL_NUMBERS[protocol] * PER_PROTOCOL + port;
}

/** What the packets that look up a table have in common. For the ClusterIPs' table, both are 0. */
function selectorOf(table: number): { protocol: number; dport: number } {
  return { protocol: Math.floor((table - CLUSTER_TABLE) / PER_PROTOCOL), dport: table % PER_PROTOCOL };
}

export function isOurTable(table: number): boolean {
  const { protocol, dport } = selectorOf(table);
  return table === CLUSTER_TABLE || (Object.values(PROTOCOL_NUMBERS).includes(protocol) && dport < 65535);
}

/** The tables that get rules. The lowest ports win, so that every run makes the same choice. */
export function chooseTables(wanted: Iterable<number>): number[] {
  const byPort = [...wanted].sort((a, b) => selectorOf(a).dport - selectorOf(b).dport || a - b);
  return byPort.slice(0, MAX_PORT_TABLES + Number(byPort[0] === CLUSTER_TABLE));
}

function rule(priority: number, fields: Partial<Rule>): Rule {
  return { priority, invert: false, iif: "", protocol: 0, dport: 0, table: 0, goto: 0, ...fields };
}

/** In an order that is safe to add them in. */
export function rulesFor(tables: readonly number[]): Rule[] {
  if (tables.length === 0) return [];
  const lookUp = (table: number): Rule[] => {
    const { protocol, dport } = selectorOf(table);
    const protocols = protocol ? [protocol] : Object.values(PROTOCOL_NUMBERS);
    return protocols.map((each) => rule(LOOK_UP, { iif: "lo", protocol: each, dport, table }));
  };
  return [rule(END, {}), rule(SKIP, { invert: true, iif: "lo", goto: END }), ...tables.flatMap(lookUp)];
}

export function isOurRule({ priority, table, goto }: Rule): boolean {
  if (priority === LOOK_UP) return isOurTable(table);
  return table === 0 && ((priority === SKIP && goto === END) || (priority === END && goto === 0));
}
