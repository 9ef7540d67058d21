/** Moves one flow from the old flow table to conntrack, while its packets keep coming. */
import { now, SECOND } from "../../clock.ts";
import { type Conntrack, CT_FLAGS, type CtEntry, type CtTuple, TCP_STATES } from "../../native-conntrack.ts";
import { reversed, sameEnds } from "../conntrack/entries.ts";
import type { Timeouts } from "../maps/layout.ts";
import { whileNoted } from "./nat-notes.ts";
import type { OldEntry, OldKey, OldMaps } from "./old-maps.ts";
import type { Pins } from "./pins.ts";

/** A packet may bring back an entry that is in the way. */
const ATTEMPTS = 4;

/** What conntrack is to know of the flow's progress. Undefined if the flow is over. */
function progressOf(
  client: OldEntry,
  backend: OldEntry,
  timeouts: Timeouts,
): Pick<CtEntry, "status" | "state" | "seconds"> | undefined {
  const { protocol } = client.to;
  const answered = backend.phase !== "silent";
  const phases = [client.phase, backend.phase];
  const finished = phases.filter((phase) => phase === "finished").length;
  // A reset is not final, since the old programs checked no window.
  const open = phases.every((phase) => phase === "open" || phase === "finished");
  const timeout = {
    udp: answered ? timeouts.udpStream : timeouts.udp,
    sctp: timeouts.sctp,
    tcp: !open ? timeouts.tcpClosed : finished ? timeouts.tcpHalfClosed : timeouts.tcpEstablished,
  }[protocol];
  const idle = ({ seen }: OldEntry): number => Number((now() - seen) / SECOND);
  const seconds = timeout - Math.min(idle(client), idle(backend));
  if (seconds <= 0 || finished === 2) return undefined;
  return {
    status: answered || protocol === "tcp" ? CT_FLAGS.seenReply | (open ? CT_FLAGS.assured : 0) : 0,
    // Conntrack lets the rest of a handshake pass in an established connection.
    state: TCP_STATES.indexOf(finished ? "close_wait" : "established"),
    // A UDP flow's entry must outlast the table's hold.
    seconds: protocol === "udp" ? Math.max(seconds, timeouts.udp) : seconds,
  };
}

/** The tuple that conntrack sees of the client's packets. At egress the old programs come after it. */
function trackedAs(key: OldKey, client: OldEntry): CtTuple | undefined {
  if (key.hook === "egress") return key;
  return client.entersStack ? client.to : undefined;
}

/** The other direction's tuple. Conntrack may have met the flow mid-stream, and taken the backend for the client. */
function opposite(entry: CtEntry, tuple: CtTuple): CtTuple {
  return sameEnds(entry.original, tuple) ? entry.reply : entry.original;
}

function hasEnded({ original, state }: CtEntry): boolean {
  return original.protocol === "tcp" && state >= TCP_STATES.indexOf("last_ack");
}

export class FlowMover {
  readonly #old: OldMaps;
  readonly #pins: Pins;
  readonly #conntrack: Conntrack;
  readonly #timeouts: Timeouts;
  /** The rivals that are being moved. Flows may have each other's ports in a ring. */
  readonly #rivals = new Set<string>();

  constructor(old: OldMaps, pins: Pins, conntrack: Conntrack, timeouts: Timeouts) {
    this.#pins = pins;
    this.#old = old;
    this.#conntrack = conntrack;
    this.#timeouts = timeouts;
  }

  /**
   * Gives a flow the untranslated entry that it has on most nodes. Where our table is the first to need conntrack,
   * the flow's next packet would look like a new flow.
   */
  track(key: OldKey, client: OldEntry): void {
    const [original, backend] = [trackedAs(key, client), this.#old.get(reversed(client.to))];
    const progress = backend && progressOf(client, backend, this.#timeouts);
    if (original && progress && !this.#conntrack.find(key.hook === "egress" ? reversed(key) : original))
      this.#conntrack.create({ original, reply: reversed(original), ...progress, mark: 0, liberal: true });
  }

  /**
   * For the node's UDP to a backend on its own address. Conntrack sees only the replies, and takes the backend for the
   * client. NAT would give that entry's port to a new flow in a zone, so the entry is turned round.
   */
  reservePort({ to }: OldEntry): void {
    const reply = reversed(to);
    const other = this.#conntrack.find(reply);
    if (other && !(sameEnds(other.original, reply) && sameEnds(other.reply, to))) return;
    if (other) this.#conntrack.delete(reply);
    const seconds = this.#timeouts.udpStream;
    this.#conntrack.create({ original: to, reply, status: 0, state: 0, seconds, mark: 0, liberal: true });
  }

  /**
   * Returns whether the flow has become a conntrack entry. The old programs pass what has no entry of theirs, so their
   * entries go last. The client's is the very last, and has the next agent finish if this one dies.
   */
  move(key: OldKey, client: OldEntry, wanted: boolean): boolean {
    if (sameEnds(key, client.to) || this.#masqueradesAnother(key, client)) return false;
    const backend = this.#old.get(reversed(client.to));
    const { plain, original, sent, masquerade } = this.#wholePath(key, client);
    this.#moveRival({ ...sent, hook: "egress" });
    const deleteOld = this.#old.deleter([
      ...(masquerade ? [reversed(masquerade.to), masquerade.key] : []),
      ...(backend && sameEnds(reversed(backend.to), key) ? [reversed(client.to)] : []),
      key,
    ]);
    // Such replies go straight across a bridge that netfilter does not see, and only masquerade brings them back.
    const unreplied = key.hook === "ingress" && plain && !(plain.status & CT_FLAGS.seenReply);
    const bypassed = key.protocol === "udp" && backend?.phase === "open" && unreplied;
    const progress = wanted && !bypassed && backend && progressOf(client, backend, this.#timeouts);
    const entry = progress && {
      original,
      reply: reversed(sent),
      ...progress,
      status: progress.status | (client.restored ? CT_FLAGS.helper : 0),
      mark: plain?.mark ?? 0,
    };
    return whileNoted(this.#pins, plain, () => {
      if (plain) this.#conntrack.delete(plain.original);
      const created = entry ? this.#create(entry) : false;
      deleteOld();
      return created;
    });
  }

  /**
   * Conntrack may have given the flow's source port to a new one, since it did not know the port to be taken. The old
   * egress program has then changed that port, and conntrack frees the first once it does the same. A rival may have one too.
   */
  #moveRival(key: OldKey): void {
    const rival = this.#old.get(key);
    if (!rival?.fromClient || rival.service !== 0) return;
    const name = [key.protocol, key.src, key.sport, key.dst, key.dport].join();
    if (this.#rivals.has(name)) return;
    this.#rivals.add(name);
    this.move(key, rival, true);
    this.#rivals.delete(name);
  }

  /** The old programs masqueraded by a second flow at egress, which moves with the first. */
  #masqueradesAnother(key: OldKey, { service }: OldEntry): boolean {
    return service === 0 && key.hook === "egress" && this.#old.get(reversed(key))?.fromClient === false;
  }

  /** What the client sends and what the backend gets. The node's own NAT, as a CNI's masquerade, may lie between. */
  #wholePath(key: OldKey, client: OldEntry) {
    if (key.hook === "egress") {
      const plain = this.#conntrack.find(reversed(key));
      return { plain, original: plain ? opposite(plain, reversed(key)) : key, sent: client.to };
    }
    if (!client.entersStack) return { original: key, sent: client.to };
    const plain = this.#conntrack.find(client.to);
    const leaving: OldKey = { ...(plain ? reversed(opposite(plain, client.to)) : client.to), hook: "egress" };
    const second = this.#old.get(leaving);
    const masquerade = second?.fromClient ? { key: leaving, to: second.to } : undefined;
    return { plain, original: key, sent: masquerade?.to ?? leaving, masquerade };
  }

  /**
   * An open entry with DNAT that is in the way is this flow's own, from an agent that died. One that has ended is an earlier
   * connection's on the same ports, which kube-proxy or portmap had translated.
   */
  #create(entry: Omit<CtEntry, "startedMs">): boolean {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      if (this.#conntrack.create({ ...entry, liberal: true })) return true;
      for (const tuple of [entry.original, entry.reply]) {
        const other = this.#conntrack.find(tuple);
        if (other && other.status & CT_FLAGS.dnat && !hasEnded(other)) return false;
        if (other) this.#conntrack.delete(tuple);
      }
    }
    return false;
  }
}
