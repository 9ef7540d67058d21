/**
 * The ACCEPT rules, as iptables 1.8.4 would write them. One rule that a node's iptables cannot read makes it refuse
 * the whole table, so these use its own matches and none of nftables'. legacy.sh has the same rules as text.
 */
import type { NftExpression, NftRule } from "../../native-nftables.ts";
import { isProtocol } from "../nftables/chain.ts";
import { ACCEPT, jump } from "../nftables/expressions.ts";
import { PROTOCOL_NUMBERS } from "../nftables/fields.ts";
import type { Openings } from "./openings.ts";

const COUNTER: NftExpression = { kind: "counter" };
const STATES = { established: 0x02, related: 0x04, dnat: 0x80 } as const;

/** The kernel wants a match's struct padded to 8 bytes. */
function match(name: string, revision: number, struct: Uint16Array | Uint32Array): NftExpression {
  const info = Buffer.concat([Buffer.from(struct.buffer)], Math.ceil(struct.byteLength / 8) * 8);
  return { kind: "match", name, revision, info };
}

/** Fills a struct xt_conntrack_mtinfo3. */
function inState(states: number): NftExpression {
  const [struct, matchFlags, stateMask] = [new Uint16Array(82), 73, 75];
  struct[matchFlags] = 1;
  struct[stateMask] = states;
  return match("conntrack", 3, struct);
}

const hasBit = (name: "mark" | "connmark", bit: number): NftExpression =>
  match(name, 1, Uint32Array.of(bit, bit, 0));
const toTcpPort = (port: number): NftExpression =>
  match("tcp", 0, Uint16Array.of(0, 0xffff, port, port, 0, 0));
const accept = (...matches: NftExpression[]): NftRule => ({ expressions: [...matches, COUNTER, ...ACCEPT] });

export const jumpTo = (chain: string): NftRule => ({ expressions: [COUNTER, ...jump(chain)] });

/** The rules for each built-in chain. */
export function acceptRules({ mark, healthCheckPorts }: Openings): Record<"FORWARD" | "INPUT", NftRule[]> {
  return {
    FORWARD: [
      accept(hasBit("mark", mark)),
      // DNAT alone would also open the port forwards of Docker and of the node's owner.
      accept(inState(STATES.dnat), hasBit("connmark", mark)),
      accept(inState(STATES.related | STATES.established)),
    ],
    INPUT: healthCheckPorts.map((port) => ({
      ...accept(...isProtocol("tcp"), toTcpPort(port)),
      matchProtocol: PROTOCOL_NUMBERS.tcp,
    })),
  };
}
