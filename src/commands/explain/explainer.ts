import { whyNotAgentsTable } from "../../datapath/nftables/table.ts";
import { describeEjection, type EjectionView, ejectionOf } from "../../features/failover/view.ts";
import { storedSplit } from "../../features/split/maps.ts";
import { familyOf, UNSPECIFIED, withPort } from "../../model/address.ts";
import { type Backend, backendId, TRANSPORTS } from "../../plan/plan.ts";
import { type Answer, askAboutConnections, type Question } from "../shared/ask.ts";
import {
  KIND_NAMES,
  ownerNames,
  ownerOf,
  type Port,
  readPorts,
  type StoredFrontend,
  showFrontend,
} from "../shared/ports.ts";
import { sharesOf } from "../shared/shares.ts";
import type { State } from "../shared/state.ts";
import {
  notOurs,
  type Outcome,
  outcomeOf,
  splitHasNoBackend,
  whyNoFrontend,
  whyNotEligible,
  whyUnreachable,
} from "./advice.ts";
import type { Client, Dialled, ExplainedBackend, Explanation } from "./explanation.ts";
import type { Hint } from "./hint.ts";
import { sourceAddressFor } from "./source-address.ts";
import { stuckFlows } from "./stuck-flows.ts";

function frontendOf({ finding, key, frontend }: Answer): StoredFrontend | undefined {
  return finding === "frontend" ? { ...key, ...frontend } : undefined;
}

function explainBackend(
  backend: Backend,
  answer: Answer,
  ejection: EjectionView | null,
  split: string | null,
): Omit<ExplainedBackend, "share"> {
  const { exitReason, set, seesClient, byNote } = answer;
  const ejected = ejection?.sets.includes(set) ? ejection : null;
  const eligible = answer.eligible && !ejected;
  const unreachable = exitReason === "none" ? null : whyUnreachable(exitReason);
  const why = eligible
    ? unreachable
    : ejected
      ? describeEjection(ejected)
      : whyNotEligible(backend, set, split);
  const sees = seesClient ? "client" : "node";
  const { node, onThisNode } = backend;
  return {
    backend: backendId(backend),
    node,
    onThisNode,
    eligible,
    why,
    sees: why === null ? sees : null,
    byNote: byNote && why === null,
    ejected,
  };
}

/** Tells what would become of a new connection. The BPF programs decide, and this only adds names and words. */
export class Explainer {
  readonly #tables: State["tables"];
  readonly #ask: (question: Question) => Answer;
  readonly #ownerOf: (service: number) => string | null;
  readonly #ports = new Map<number, Port | undefined>();
  readonly #state: State;
  #hints: Hint[] | undefined;
  /** The packet path does nothing without the nftables table. */
  readonly #noTable: Outcome | undefined;

  constructor(state: State) {
    this.#state = state;
    this.#tables = state.tables;
    this.#ask = askAboutConnections(state);
    this.#ownerOf = ownerNames(state.tables);
    const fault = state.nftables && whyNotAgentsTable(state.nftables, state.pins);
    this.#noTable = fault ? notOurs(fault.cause, fault.remedy) : undefined;
  }

  async explain(dialled: Dialled, { origin, addr }: Client): Promise<Explanation> {
    const client = addr ?? (origin === "node" ? await sourceAddressFor(dialled) : undefined);
    const nowhere = UNSPECIFIED[familyOf(dialled.addr)];
    const question: Question = {
      client: client ?? nowhere,
      frontend: dialled,
      backend: { addr: nowhere, port: 0 },
      protocol: dialled.protocol,
      origin,
      skip: 0,
    };
    const asked = { dialled: `${withPort(dialled.addr, dialled.port)}/${dialled.protocol}`, from: origin };
    const answer = this.#ask(question);
    const frontend = frontendOf(answer);
    const port = frontend && this.#port(frontend.service);
    if (!frontend || !port) {
      const outcome = this.#whyNoFrontend(question, answer);
      return { ...asked, ...outcome, frontend: null, shadows: [], path: null, backends: [] };
    }

    const backends = port.backends.map((backend) => ({ backend, ...this.#ask({ ...question, backend }) }));
    const exits = backends.filter(({ eligible }) => eligible).map(({ exitReason }) => exitReason);
    const exit = exits.includes("none") ? "none" : (exits[0] ?? "none");
    const outcome = outcomeOf(answer.reason === "none" ? exit : answer.reason, frontend, port, client);
    const split = port.name.owner === "service" ? storedSplit(this.#tables, ownerOf(port.name)) : null;
    const shareOf = sharesOf(this.#tables, port, answer.set);
    return {
      ...asked,
      ...outcome,
      ...(split !== null && outcome.problem && splitHasNoBackend(port, split)),
      ...(origin === "outside" && outcome.cause === null && this.#hintFor(frontend.service)),
      ...(!answer.socketPath && this.#noTable),
      frontend: this.#title(frontend),
      shadows: this.#shadows(question),
      path: answer.socketPath ? "socket" : "packet",
      backends: backends.map((each) => ({
        ...explainBackend(
          { ...each.backend, port: each.backend.port || dialled.port },
          each,
          ejectionOf(this.#tables, { service: port.id, endpoint: each.backend }),
          split,
        ),
        share: shareOf(each.backend),
      })),
    };
  }

  #hintFor(service: number): Omit<Hint, "service"> | undefined {
    this.#hints ??= stuckFlows(this.#state);
    const hint = this.#hints.find((each) => each.service === service);
    return hint && { cause: hint.cause, remedy: hint.remedy };
  }

  #port(id: number): Port | undefined {
    if (!this.#ports.has(id)) this.#ports.set(id, readPorts(this.#tables, (_, each) => each === id)[0]);
    return this.#ports.get(id);
  }

  #title(frontend: StoredFrontend): Explanation["shadows"][number] {
    const service = this.#ownerOf(frontend.service) ?? "";
    const isSame = ({ addr, spans }: StoredFrontend): boolean =>
      addr === frontend.addr && spans !== undefined;
    const ranges = frontend.match === "port_range" && this.#port(frontend.service)?.frontends.find(isSame);
    return { service, kind: KIND_NAMES[frontend.kind], address: showFrontend(ranges || frontend) };
  }

  #shadows(question: Question, skip: number = 1): Explanation["shadows"] {
    const next = frontendOf(this.#ask({ ...question, skip }));
    return next ? [this.#title(next), ...this.#shadows(question, skip + 1)] : [];
  }

  #whyNoFrontend(question: Question, { finding, frontend, reason }: Answer): Outcome {
    if (finding === "foreign_loopback") {
      return notOurs(
        "Localhost is the client's own. Only the node's has frontends.",
        "Dial the node's address, or a ClusterIP.",
      );
    }
    if (finding === "listener") {
      return notOurs(
        `A process on this node listens on exactly this address, and keeps it from ${this.#ownerOf(frontend.service)}.`,
        "Stop that process if the Service should have it.",
      );
    }
    const { protocol } = question;
    const twins = TRANSPORTS.flatMap(
      (other) => frontendOf(this.#ask({ ...question, protocol: other })) ?? [],
    );
    return whyNoFrontend(this.#tables, { ...question.frontend, protocol }, twins, reason);
  }
}
