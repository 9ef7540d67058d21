/** Failover's part in what no BPF program sees: the node's own packets, and conntrack's waiting handshakes. */

import type { TableSync } from "../../agent/table/table.ts";
import { MILLISECOND, now } from "../../clock.ts";
import { dnatEntries } from "../../datapath/conntrack/entries.ts";
import type { Target } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { targetId } from "../../datapath/maps/target.ts";
import { DSTNAT, inEachFamily, isProtocol } from "../../datapath/nftables/chain.ts";
import {
  CT_DIRECTION,
  CT_STATUS,
  ct,
  daddr,
  daddrType,
  dport,
  goto,
  hasAny,
  is,
  isNot,
  LOCAL,
  masked,
  meta,
  RETURN,
  tcpFlags,
  update,
} from "../../datapath/nftables/expressions.ts";
import { PORT, PROTOCOL, PROTOCOL_NUMBERS } from "../../datapath/nftables/fields.ts";
import type { Avoidance } from "../../datapath/nftables/port-sets.ts";
import { readElements } from "../../datapath/nftables/read.ts";
import type { Extension } from "../../datapath/nftables/ruleset.ts";
import { familySets } from "../../datapath/nftables/sets.ts";
import type { Native } from "../../native.ts";
import { CT_FLAGS } from "../../native-conntrack.ts";
import { backendId, TRANSPORTS } from "../../plan/plan.ts";
import { each } from "../../time-slices.ts";
import type { PortEjection } from "./ejections.ts";
import type { FailoverPorts } from "./ports.ts";
import { SUSPECT_AFTER } from "./suspects.ts";

const SYN = 0x02;
/** The programs' clock lags by up to this. */
const TICK = 10n * MILLISECOND;

/** The backends to which the slots have just led a packet of the node's. Those on its host network answer unseen. */
const ATTEMPTED = familySets("attempted", (address) => ({
  key: [address, PROTOCOL, PORT],
  dynamic: true,
  expires: true,
  counts: true,
}));

const RULES: Extension = {
  name: "failover",
  sets: Object.values(ATTEMPTED).map((set) => [set, 1000]),
  chains: [
    {
      name: "failover_sending",
      base: { type: "filter", hook: "output", priority: DSTNAT + 1 },
      rules: [
        [hasAny(ct.status, CT_STATUS.dnat), is(ct.direction, CT_DIRECTION.original), goto("count_attempt")],
      ],
    },
    {
      name: "count_attempt",
      rules: [
        [isProtocol("tcp"), is(masked(tcpFlags, SYN), 0), RETURN],
        ...inEachFamily((family) => [
          [isNot(daddrType, LOCAL), update(ATTEMPTED[family], { key: [daddr(family), meta.l4proto, dport] })],
        ]),
      ],
    },
  ],
};

export class PacketPath {
  readonly #table: TableSync;
  readonly #tables: Tables;
  readonly #native: Native;
  /** By `targetId`, the packets that the last poll found. */
  #counted = new Map<string, number>();
  #polledAt = 0n;
  /** The ports whose slots leave a backend out. */
  #avoiding: Iterable<number> = [];

  constructor(table: TableSync, tables: Tables, native: Native) {
    this.#table = table;
    this.#tables = tables;
    this.#native = native;
  }

  enable(on: boolean): void {
    this.#table.table.extend(RULES, on);
  }

  /** Does for the slots what `record_attempt` does in BPF. */
  async pollAttempts(ports: FailoverPorts): Promise<void> {
    const [before, since] = [this.#counted, this.#polledAt - TICK];
    const elements = Object.values(ATTEMPTED).flatMap((set) => readElements(this.#table.table.nftables, set));
    [this.#counted, this.#polledAt] = [new Map(), now()];
    const services = elements.length > 0 ? (await ports.index()).services : undefined;
    for (const { values, packets } of elements) {
      const protocol = TRANSPORTS.find((name) => PROTOCOL_NUMBERS[name] === values[1]) ?? "any";
      const exact: Target = { addr: String(values[0]), port: Number(values[2]), protocol };
      const target = [exact, { ...exact, port: 0 }].find((each) => services?.has(targetId(each)));
      const service = target && services?.get(targetId(target));
      if (!target || service === undefined) continue;
      // An element that has expired begins again.
      const last = before.get(targetId(exact)) ?? 0;
      if (packets !== last) this.#record(service, target, packets > last ? packets - last : packets, since);
      this.#counted.set(targetId(exact), packets);
    }
  }

  /** Takes all ejections, and fills the slots without them. */
  avoid(ejections: readonly PortEjection[]): void {
    const byPort = new Map(Array.from(this.#avoiding, (id) => [id, new Map<string, Avoidance>()]));
    for (const { service, backend, fromClusterSet: cluster, fromLocalSet: local, lasting } of ejections) {
      const backends = byPort.get(service) ?? new Map<string, Avoidance>();
      byPort.set(service, backends.set(backendId(backend), { cluster, local, movesFlows: lasting }));
    }
    for (const [service, backends] of byPort) this.#table.services.avoid(service, backends);
    this.#avoiding = new Set(ejections.map(({ service }) => service));
    this.#table.commit();
  }

  /** With its entry gone, a SYN that is sent again gets another backend. */
  *releaseHandshakes(ejections: readonly PortEjection[]): Generator<void> {
    const ejected = new Set(ejections.map(({ backend }) => backendId(backend)));
    const conntrack = this.#native.openConntrack();
    try {
      yield* each(dnatEntries(conntrack, { protocol: "tcp", without: CT_FLAGS.seenReply }), (entry) => {
        const { src: addr, sport } = entry.reply;
        if ([sport, 0].some((port) => ejected.has(backendId({ addr, port }))))
          conntrack.delete(entry.original);
      });
    } finally {
      conntrack.close();
    }
  }

  #record(service: number, target: Target, count: number, since: bigint): void {
    const { attempts, suspects } = this.#tables;
    const known = attempts.get(target);
    if (known && known.answeredAt > since) return;
    // Answers were not recorded while there was no entry.
    const unanswered = known ? Math.min(SUSPECT_AFTER, known.unanswered + count) : 1;
    const failingSince = known?.unanswered ? known.failingSince : since;
    attempts.set(target, { answeredAt: 0n, errorAt: 0n, ...known, unanswered, failingSince, service });
    if (unanswered === SUSPECT_AFTER) suspects.set({ service, endpoint: target }, true);
  }
}
