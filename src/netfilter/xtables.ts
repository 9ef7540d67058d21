/** The matches and targets that iptables-nft stores as the kernel's own structs. */
import { type Action, endpointIn, inPorts, inStates, type Match, OTHER } from "./rules.ts";

export interface Extension {
  readonly name: string;
  readonly revision: number;
  readonly info: Buffer;
}

const INVERTS_DESTINATION = 2;

/** struct xt_tcp and struct xt_udp. */
function byPorts(info: Buffer, isTcp: boolean): Match[] {
  const [firstSource, lastSource, first, last] = [0, 2, 4, 6].map((at) => info.readUInt16LE(at));
  const inverted = info.readUInt8(isTcp ? 11 : 8);
  const hasMore = firstSource !== 0 || lastSource !== 0xffff || (isTcp && info.readUInt16LE(8) !== 0);
  const ports = inPorts([[first ?? 0, last ?? 0]], Boolean(inverted & INVERTS_DESTINATION));
  return [...(first === 0 && last === 0xffff ? [] : [ports]), ...(hasMore ? [OTHER] : [])];
}

/** struct xt_multiport_v1, in which a flag joins a port to the next as a range. */
function byPortList(info: Buffer): Match {
  const [DESTINATION, FLAGS, INVERT] = [1, 32, 47];
  if (info[0] !== DESTINATION) return OTHER;
  const ranges: [number, number][] = [];
  for (let i = 0; i < info.readUInt8(1); i++)
    ranges.push([info.readUInt16LE(2 + 2 * i), info.readUInt16LE(2 + 2 * (info[FLAGS + i] ? ++i : i))]);
  return inPorts(ranges, Boolean(info[INVERT]));
}

/** struct xt_conntrack_mtinfo2 and its successor. */
function byConntrack(info: Buffer): Match[] {
  const [STATE, STATE_ALIAS] = [1, 1 << 13];
  const [used = 0, inverted = 0, states = 0] = [146, 148, 150].map((at) => info.readUInt16LE(at));
  return [
    ...(used & STATE ? [inStates(states, Boolean(inverted & STATE))] : []),
    ...(used & ~(STATE | STATE_ALIAS) ? [OTHER] : []),
  ];
}

export function matchesOf({ name, revision, info }: Extension): Match[] {
  if (name === "comment") return [];
  if (name === "set") return [{ ...OTHER, field: "ipset" }];
  if (name === "tcp" || name === "udp") return byPorts(info, name === "tcp");
  if (name === "sctp") return [inPorts([[info.readUInt16LE(0), info.readUInt16LE(2)]], false), OTHER];
  if (name === "multiport" && revision === 1) return [byPortList(info)];
  return name === "conntrack" && revision >= 2 ? byConntrack(info) : [OTHER];
}

export function actionOf({ name, revision, info }: Extension, ipv6: boolean): Action {
  if (name === "REJECT") return { kind: "drop" };
  if (name === "NFQUEUE") return { kind: "unknown" };
  if (name !== "DNAT") return { kind: "next" };
  // struct nf_nat_range, or the older form for IPv4.
  const [address, port] = revision === 0 ? [8, 16] : [4, 36];
  const target = endpointIn(info.subarray(address, address + (ipv6 ? 16 : 4)), info.subarray(port));
  return { kind: "dnat", targets: [target] };
}
