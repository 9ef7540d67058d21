import type { NftCommand } from "../../native-nftables.ts";
import { sumOfHashes, viewOf } from "../maps/digest.ts";
import type { Element, NftSet } from "./set.ts";

export type Op = "add elements" | "delete elements";

interface Run {
  readonly set: NftSet;
  readonly op: Op;
  bytes: Buffer;
  length: number;
}

/** Collects changes of elements into few commands. Those of one set stay in their order. */
export class Transaction {
  size: number = 0;
  readonly #runs: Run[] = [];
  readonly #latest = new Map<NftSet, Run>();

  /** Takes the bytes of one element. */
  push(op: Op, set: NftSet, record: Buffer): void {
    let run = this.#latest.get(set);
    if (run?.op !== op) {
      run = { set, op, bytes: Buffer.allocUnsafe(8 * set.recordSize), length: 0 };
      this.#latest.set(set, run);
      this.#runs.push(run);
    }
    if (run.length === run.bytes.length) run.bytes = Buffer.concat([run.bytes], 2 * run.length);
    // For so few bytes a loop is several times as quick as `copy`.
    for (let i = 0; i < set.recordSize; i++) run.bytes[run.length++] = record[i] ?? 0;
    this.size++;
  }

  get commands(): NftCommand[] {
    return this.#runs.map(({ set, op, bytes, length }) => ({
      op,
      set: set.name,
      ...set.sizes,
      records: bytes.subarray(0, length),
    }));
  }
}

/** The longest record is an interval of two IPv6 addresses. */
const scratch = Buffer.alloc(64);
const scratchView = viewOf(scratch);

/** The element's bytes, at the start of a buffer that is valid until the next call. */
export function recordOf(element: Element): Buffer {
  element[0].write(scratch.fill(0), 0, element);
  return scratch;
}

export function hashOfLastRecord({ recordSize }: NftSet): number {
  return sumOfHashes(scratchView, 1, recordSize);
}

export function commandsFor(op: Op, elements: Iterable<Element>): NftCommand[] {
  const transaction = new Transaction();
  for (const element of elements) transaction.push(op, element[0], recordOf(element));
  return transaction.commands;
}
