import { type FilterFlags, filterFrom, unknownService } from "../shared/filter.ts";
import type { Flow } from "../shared/flows.ts";
import { duration, heading, type OutputFlags, print, table, warn } from "../shared/output.ts";
import { openState } from "../shared/state.ts";
import { readTrackedFlows } from "../shared/tracked-flows.ts";

const PAGE = 5000;
const TITLES = ["SERVICE", "PROTO", "CLIENT", "FRONTEND", "SOURCE", "BACKEND", "STATE", "AGE", "IDLE", "VIA"];

function cellsOf(flow: Flow): string[] {
  const { service, serviceId, protocol, client, frontend, source, backend, state } = flow;
  const name = service ?? (serviceId === 0 && !flow.via ? "(direct)" : "(deleted)");
  return [
    name,
    protocol,
    client,
    frontend,
    source,
    backend,
    state,
    flow.ageKnown ? duration(flow.ageSeconds) : "-",
    duration(flow.idleSeconds),
    flow.via ?? "-",
  ];
}

function* pages(all: Iterable<Flow>, wanted: (flow: Flow) => boolean): Generator<Flow[]> {
  let page: Flow[] = [];
  for (const flow of all) {
    if (wanted(flow)) page.push(flow);
    if (page.length < PAGE) continue;
    yield page;
    page = [];
  }
  yield page;
}

/** Prints a page at a time, each with columns as wide as it needs. */
export async function flows({ bpfRoot, output, ...filters }: OutputFlags & FilterFlags): Promise<void> {
  const wanted = filterFrom(filters);
  const state = openState(bpfRoot);
  unknownService(state.tables, filters).forEach(warn);
  let printed = 0;
  for (const page of pages(readTrackedFlows(state), wanted)) {
    if (output === "json") {
      await print(page.map((flow) => `${printed++ === 0 ? "[" : ","}\n${JSON.stringify(flow)}`).join(""));
      continue;
    }
    const rows = page.map(cellsOf);
    await print(table(printed++ === 0 ? [heading(TITLES), ...rows] : rows));
  }
  if (output === "json") await print(printed === 0 ? "[]\n" : "\n]\n");
}
