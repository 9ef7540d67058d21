/** The flows and drops that the nftables table decides, of which no BPF program hears. */
import { now } from "../../clock.ts";
import { cidrKey, type Endpoint, type Event } from "../../datapath/maps/layout.ts";
import { openTables, type Tables } from "../../datapath/maps/tables.ts";
import { FAMILY_NUMBERS } from "../../datapath/nftables/fields.ts";
import { readElements } from "../../datapath/nftables/read.ts";
import type { Element } from "../../datapath/nftables/set.ts";
import { SETS, TABLE } from "../../datapath/nftables/sets.ts";
import { DROP_REASONS, TAG } from "../../datapath/nftables/tag.ts";
import { commandsFor } from "../../datapath/nftables/transaction.ts";
import { codeOf } from "../../fault.ts";
import { FAMILIES, familyOf, isLoopback } from "../../model/address.ts";
import type { Nftables } from "../../native-nftables.ts";
import { TRANSPORTS } from "../../plan/plan.ts";
import { askAboutConnections } from "../shared/ask.ts";
import type { State } from "../shared/state.ts";

/** The table keeps an event for a second, and the lease for three. */
const [READ_MS, RENEW_MS] = [200, 1000];
const LEASE = FAMILIES.map((family): Element => [SETS.monitors, FAMILY_NUMBERS[family]]);

function renewLease(nftables: Nftables): void {
  // To add an element that is there does not renew it, and to delete one that is not would fail.
  const ops = ["add elements", "delete elements", "add elements"] as const;
  try {
    nftables.commit(
      TABLE,
      ops.flatMap((op) => commandsFor(op, LEASE)),
    );
  } catch (error) {
    if (codeOf(error) !== "ENOENT") throw error;
  }
}

function findBackend(tables: Tables, service: number, id: number): Endpoint | undefined {
  const { clusterCount = 0, localCount = 0 } = tables.services.get(service) ?? {};
  for (const [set, count] of [
    ["cluster", clusterCount],
    ["local", localCount],
  ] as const) {
    for (let slot = 0; slot < count; slot++) {
      const endpoint = tables.slots.get({ service, set, slot });
      if (endpoint && tables.backends.get({ service, endpoint })?.id === id) return endpoint;
    }
  }
  return undefined;
}

function originOf({ tables }: State, client: string): Event["origin"] {
  if (isLoopback(client) || tables.addresses.get(client)) return "node";
  return tables.pod_cidrs.get(cidrKey(`${client}/${familyOf(client) === "IPv4" ? 32 : 128}`))
    ? "pod"
    : "outside";
}

/**
 * Gives a function that returns the events since its last call. A tuple that gets the same tag again within a second
 * is one event, and a UDP flow that moves shows as a new flow.
 */
export function watchSlotEvents(state: State): () => Event[] {
  const { nftables } = state;
  const ask = askAboutConnections(state);
  let { tables } = state;
  // A map may have been replaced by a larger one.
  const lookAgain = (service: number, id: number): Endpoint | undefined => {
    tables = openTables(state.object, state.native.possibleCpus(), state.openMap);
    return findBackend(tables, service, id);
  };
  const eventOf = (dialled: Event["dialled"], id: number): Event => {
    const frontend = { addr: dialled.dst, port: dialled.dport };
    const { protocol, src: client } = dialled;
    const { service } = ask({
      client,
      frontend,
      backend: frontend,
      protocol,
      origin: "node",
      skip: 0,
    }).frontend;
    const reason = Object.entries(DROP_REASONS).find(([, number]) => number === id)?.[0];
    const backend =
      (reason ? undefined : (findBackend(tables, service, id) ?? lookAgain(service, id))) ?? frontend;
    const to = { ...dialled, dst: backend.addr, dport: backend.port || dialled.dport };
    const origin = originOf(state, client);
    return {
      time: now(),
      dialled,
      to,
      service,
      reason: reason ?? "none",
      kind: reason ? "drop" : "flow",
      origin,
      outcome: "none",
      handshakeUs: 0,
      cgroup: 0n,
    };
  };
  const readAll = (): Map<string, () => Event> => {
    const found = new Map<string, () => Event>();
    for (const protocol of TRANSPORTS) {
      for (const { values } of FAMILIES.flatMap((family) =>
        readElements(nftables, SETS[`${protocol}Events`][family]),
      )) {
        const [src, sport, dst, dport, tag] = values as [string, number, string, number, number];
        const dialled = { src, sport, dst, dport, protocol } as const;
        found.set(`${protocol} ${values.join()}`, () => eventOf(dialled, tag & TAG.id));
      }
    }
    return found;
  };

  renewLease(nftables);
  let [known, read, renewed] = [readAll(), performance.now(), performance.now()];
  return () => {
    if (performance.now() - read < READ_MS) return [];
    read = performance.now();
    if (read - renewed >= RENEW_MS) {
      renewLease(nftables);
      renewed = read;
    }
    const before = known;
    known = readAll();
    return [...known].flatMap(([key, event]) => (before.has(key) ? [] : event()));
  };
}
