import { codecFor } from "../../datapath/maps/codec.ts";
import type { Endpoint, FrontendEntry } from "../../datapath/maps/layout.ts";
import { runProgram } from "../../datapath/maps/query.ts";
import type { BackendSet, FrontendKey, Transport } from "../../plan/plan.ts";
import type { State } from "./state.ts";

/** Asks the pinned programs of bpf/explain.h what the datapath would do. The types are that file's structs. */

export interface Question {
  readonly client: string;
  readonly frontend: Endpoint;
  readonly backend: Endpoint;
  readonly protocol: Transport;
  readonly origin: "pod" | "node" | "outside";
  readonly skip: number;
}

export interface Answer {
  readonly key: FrontendKey;
  readonly frontend: FrontendEntry;
  readonly reason: string;
  readonly finding: "frontend" | "no_frontend" | "foreign_loopback" | "listener";
  readonly set: BackendSet;
  readonly socketPath: boolean;
  readonly eligible: boolean;
  readonly exitReason: string;
  readonly seesClient: boolean;
  readonly byNote: boolean;
}

/** The input fields come first in a query's struct. The rest is zero, for the program to fill in. */
function asker<Asked, Query>(state: State, programName: string, struct: string): (asked: Asked) => Query {
  const type = state.object.struct(struct);
  const askedType = type.kind === "struct" ? type.fields[0]?.type : undefined;
  if (!askedType) throw new Error(`struct ${struct} has no fields`);
  const [input, output] = [codecFor(askedType), codecFor(type)];
  const program = state.openProgram(programName);
  return (asked) => {
    const bytes = Buffer.alloc(type.size);
    input.write(bytes, 0, asked);
    const { result, data } = runProgram(program, bytes);
    if (result !== 1) throw new Error(`${programName} could not read its query`);
    return output.read(data, 0) as Query;
  };
}

export function askAboutConnections(state: State): (question: Question) => Answer {
  const ask = asker<Question, { answer: Answer }>(state, "fl_explain", "connection_query");
  return (question) => {
    const { answer } = ask(question);
    const unreachable = answer.eligible && !state.native.findRoute(question.backend.addr);
    return { ...answer, exitReason: unreachable ? "no_route" : "none" };
  };
}
