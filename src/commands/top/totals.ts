/** What one node has counted so far. */

import type { Tables } from "../../datapath/maps/tables.ts";
import { Fault } from "../../fault.ts";
import { portsWithTraffic, readCounts } from "../../features/traffic/counts.ts";
import { wholePort } from "../../features/traffic/maps.ts";
import { requestCounts } from "../../features/traffic/request.ts";
import { finish } from "../../time-slices.ts";
import { ownerNames, ownerOf, portsNamed, showBackend } from "../shared/ports.ts";
import { sharesOf, usualSet } from "../shared/shares.ts";
import { agentIsRunning, openState } from "../shared/state.ts";
import type { Total, Totals } from "./rates.ts";

function ofServices(tables: Tables): Total[] {
  const nameOf = ownerNames(tables);
  return [...finish(portsWithTraffic(tables))].flatMap((id) => {
    const service = nameOf(id);
    return service === null
      ? []
      : { service, backend: null, node: null, counts: readCounts(tables, wholePort(id).id) };
  });
}

/** Each port as a whole, and each of its backends, with traffic or not. */
function ofBackends(tables: Tables, name: string): Total[] {
  return portsNamed(tables, name).flatMap((port) => {
    const [service, shareOf] = [ownerOf(port.name), sharesOf(tables, port, usualSet(port))];
    const rows = port.backends.map((backend) => ({
      service,
      backend: showBackend(backend),
      node: backend.node || null,
      share: shareOf(backend),
      counts: readCounts(tables, backend.id),
    }));
    return [
      { service, backend: null, node: null, counts: readCounts(tables, wholePort(port.id).id) },
      ...rows,
    ];
  });
}

/** Also has the agent count for the next `seconds`. */
export async function readTotals(
  bpfRoot: string | undefined,
  name: string | undefined,
  seconds: number,
): Promise<Totals> {
  const state = openState(bpfRoot);
  const { tables } = state;
  if (!agentIsRunning(state)) throw new Fault("The agent is not running, and only it can count traffic.");
  if (!(await requestCounts(tables, seconds)))
    throw new Fault("The agent does not count traffic. Its log says why.");
  const rows = name === undefined ? ofServices(tables) : ofBackends(tables, name);
  return { seconds: Number(process.hrtime.bigint()) / 1e9, rows };
}
