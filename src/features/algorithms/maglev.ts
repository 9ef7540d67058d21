/**
 * Maglev hashing (Eisenbud and others, NSDI 2016). Each backend has its own order of the table's entries, and the
 * backends take turns at claiming their next free one. Nodes of different releases must agree, so none of this changes.
 */
import { createHash } from "node:crypto";
import { interleave, positions } from "../../plan/apportion.ts";

/** A prime, so that any step visits every entry. bpf/features/algorithms/maglev.h has the same two numbers. */
export const MAGLEV_SIZE = 31991;
export const MAGLEV_PART = 2000;
export const MAGLEV_PARTS: number = Math.ceil(MAGLEV_SIZE / MAGLEV_PART);

const FREE = 0xffff;
/** This many tries take about as long as one map write. */
const TRIES_PER_STEP = 1024;

interface Claimant {
  readonly step: number;
  next: number;
}

function claimantOf(id: string): Claimant {
  const hash = createHash("sha256").update(id).digest();
  return {
    step: (hash.readUInt32BE(4) % (MAGLEV_SIZE - 1)) + 1,
    next: hash.readUInt32BE(0) % MAGLEV_SIZE,
  };
}

/** One backend needs no table, and with more backends than entries some would get no client. */
export function needsMaglevTable(backends: number): boolean {
  return backends > 1 && backends <= MAGLEV_SIZE;
}

/**
 * Gives each entry's backend, as an index into `ids`. The order of `ids` changes no entry's backend. One that stands there
 * several times gets as many turns.
 */
export function* buildMaglevTable(ids: readonly string[]): Generator<void, Uint16Array> {
  const ofBackends: { claimant: Claimant; index: number }[][] = [];
  for (const [id, indices] of [...positions(ids)].sort(([a], [b]) => (a < b ? -1 : 1))) {
    const claimant = claimantOf(id);
    yield void ofBackends.push(indices.map((index) => ({ claimant, index })));
  }
  const turns = interleave(ofBackends);

  const table = new Uint16Array(MAGLEV_SIZE).fill(FREE);
  for (let claimed = 0, tries = 0; claimed < MAGLEV_SIZE; claimed++) {
    const { claimant: turn, index } = turns[claimed % turns.length] as (typeof turns)[number];
    for (; table[turn.next] !== FREE; tries++) turn.next = (turn.next + turn.step) % MAGLEV_SIZE;
    table[turn.next] = index;
    if (tries < TRIES_PER_STEP) continue;
    tries = 0;
    yield;
  }
  return table;
}
