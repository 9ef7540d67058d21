import type { Tables } from "../../datapath/maps/tables.ts";
import type { Notice } from "../../plan/plan.ts";

const SEES_ENTRY_NODE = "backends on other nodes see this node and not the client of some connections, since";

/** In the order of `enum count`, in which the notes that came and those that were missing follow. */
const OBSTACLES: readonly string[] = [
  `${SEES_ENTRY_NODE} an IPsec policy encrypts them before a note can be added. Use route-based IPsec or an overlay.`,
  `${SEES_ENTRY_NODE} a conntrack helper, as for FTP or TFTP, must see their related flows.`,
];

const NO_NOTES =
  "it drops the connections of Services with fairlead/client-address=keep, since they arrive without their notes. Let a firewall between the nodes pass malformed TCP and UDP, or set the annotation to auto.";
/** Fewer are put down to packet loss. */
const MANY_MISSING = 5;

export function cannotLoad(cause: string): Notice {
  const message = `no client's address is kept through or on this node. ${cause} The programs need BTF for conntrack's modules, and where those are not built in, a privileged \`fairlead --init-only\` before the agent.`;
  return { reason: "ClientAddressNotKept", message };
}

/** Tells what the programs have met since the last call. */
export class Obstacles {
  #counts: readonly bigint[] | undefined;
  /** For TCP and UDP, how many notes have been missing since one came. */
  readonly #missing = [0, 0];

  newNotices({ keep_counts }: Tables): Notice[] {
    const notices: Notice[] = [];
    const before = this.#counts;
    const counts = Array.from({ length: OBSTACLES.length + 4 }, (_, i) => keep_counts.get(i) ?? 0n);
    const since = counts.map((count, i) => Number(count - (before?.[i] ?? count)));
    this.#counts = counts;
    for (const [i, message] of OBSTACLES.entries())
      if (since[i]) notices.push({ reason: "ClientAddressNotKept", message });
    for (const [protocol, earlier] of this.#missing.entries()) {
      const [came = 0, missing = 0] = since.slice(OBSTACLES.length + 2 * protocol);
      this.#missing[protocol] = came > 0 ? 0 : earlier + missing;
      if (came === 0 && missing > 0 && earlier + missing >= MANY_MISSING)
        notices.push({ reason: "NotesMissing", message: NO_NOTES });
    }
    return notices;
  }
}
