import { withPort } from "../model/address.ts";
import { NONE, objectKey } from "../model/records.ts";
import type { Frontend, FrontendKind, Notice, Owner, PortSpan } from "./plan.ts";
import { runsOf, showSpan } from "./port-spans.ts";

/** A Service's or Pod's claim to a frontend, for one of its ports. Several may claim the same frontend. */
export interface Claim {
  /** The `frontendId`. */
  readonly id: string;
  readonly frontend: Frontend;
  readonly owner: Owner;
  /** A `portId`. */
  readonly port: string;
}

/** What the cluster allocates beats what a controller reports, and that beats what any user may write. */
const TRUST: Readonly<Record<FrontendKind, number>> = {
  cluster_ip: 0,
  node_port: 0,
  host_port: 0,
  load_balancer: 1,
  external_ip: 2,
};

/**
 * It reads nothing but the objects, so every node agrees, also after a restart. The older Service
 * keeps its address. Of two pods the newer one is alive: the kubelet admitted it to a free port.
 */
function byPrecedence(a: Claim, b: Claim): number {
  return (
    TRUST[a.frontend.kind] - TRUST[b.frontend.kind] ||
    Number(a.owner.deleting) - Number(b.owner.deleting) ||
    (a.owner.created - b.owner.created) * (a.owner.kind === "Pod" ? -1 : 1) ||
    Number(a.port > b.port) - Number(a.port < b.port)
  );
}

/** Who claims each frontend, the winner first. */
export class Claims {
  readonly #byFrontend = new Map<string, Claim[]>();

  add(claim: Claim): void {
    const others = this.#byFrontend.get(claim.id);
    this.#byFrontend.set(claim.id, others ? [...others, claim].sort(byPrecedence) : [claim]);
  }

  remove(claim: Claim): void {
    const { id } = claim;
    const rest = this.on(id).filter((other) => other !== claim);
    if (rest.length > 0) this.#byFrontend.set(id, rest);
    else this.#byFrontend.delete(id);
  }

  /** Gives the same list for as long as the claims are the same. */
  on(frontend: string): readonly Claim[] {
    return this.#byFrontend.get(frontend) ?? NONE;
  }
}

/** What a claim to port ranges gets. */
export interface Share {
  readonly claim: Claim;
  readonly spans: readonly PortSpan[];
  /** The first ports that another claim has won. */
  readonly lost: { readonly span: PortSpan; readonly winner: Claim } | undefined;
}

/** Gives a function that takes each of the claims in their order, and gives it the ports that those before have left. */
export function sharer(claims: readonly Claim[]): (claim: Claim, index: number) => Share {
  if (claims.length < 2) return (claim) => ({ claim, spans: claim.frontend.spans ?? [], lost: undefined });
  const winners = new Int32Array(65536).fill(claims.length);
  const winnerOf = (port: number): Claim | undefined => claims[winners[port] ?? claims.length];
  return (claim, index) => {
    const runs = (claim.frontend.spans ?? []).flatMap((span) => runsOf(span, winnerOf));
    const spans = runs.filter(({ value }) => !value);
    for (const { first, last } of spans) winners.fill(index, first, last + 1);
    const lost = runs.find(({ value }) => value);
    return { claim, spans, lost: lost?.value && { span: lost, winner: lost.value } };
  };
}

/** There is no notice when an owner loses to itself, or a terminating pod to its replacement. */
export function conflictNotice(winner: Claim, loser: Claim, span?: PortSpan): Notice | undefined {
  if (loser.owner === winner.owner || loser.owner.deleting) return undefined;
  const { addr, port, protocol } = loser.frontend;
  const holder = `${winner.owner.kind} ${objectKey(winner.owner.namespace, winner.owner.name)}`;
  return {
    reason: "FrontendConflict",
    message: `${withPort(addr, span ? showSpan(span) : port)}/${protocol} is not served: ${holder} holds it. Use another address or port.`,
  };
}
