import { KINDS, titleOf } from "../../model/objects.ts";
import type { Store } from "../../model/store.ts";
import { oneLine } from "../../model/text.ts";
import type { Entry } from "./manifest.ts";

export interface Contribution {
  readonly file: string;
  readonly entries: readonly Entry[];
  /** The file is gone or empty, and its entries only wait out the grace period. */
  readonly leaving: boolean;
}

/** Makes the store hold just what the files say, without yielding. Gives the warnings that span files. */
export function merge(store: Store, contributions: readonly Contribution[]): Set<string> {
  const warnings = new Set<string>();
  const winners = new Map<string, { entry: Entry; from: Contribution }>();
  // The last definition wins, as with kubectl apply. A file that was renamed yields to its new name.
  const ordered = contributions.toSorted(
    (a, b) => Number(b.leaving) - Number(a.leaving) || (a.file < b.file ? -1 : 1),
  );
  for (const from of ordered) {
    for (const entry of from.entries) {
      const id = `${entry.kind} ${entry.key}`;
      const earlier = winners.get(id)?.from;
      if (earlier && !earlier.leaving && entry.kind !== "NodeAddresses") {
        const title = titleOf(entry.kind, entry.key);
        warnings.add(
          `${oneLine(from.file)}: ${title} replaces an earlier one of that name in ${oneLine(earlier.file)}`,
        );
      }
      winners.set(id, { entry, from });
    }
  }
  const entries = [...winners.values()].map(({ entry }) => entry);
  write(store, entries);
  for (const { entry, from } of winners.values()) {
    if (
      entry.kind !== "Service" ||
      !entry.record ||
      "otherProxy" in entry.record ||
      store.slicesOf(entry.key).length > 0
    )
      continue;
    warnings.add(
      `${oneLine(from.file)}: Service ${entry.key} has no EndpointSlice, so it refuses connections. Add one in its namespace with the label kubernetes.io/service-name: ${entry.key.split("/")[1]}`,
    );
  }
  return warnings;
}

function write(store: Store, entries: readonly Entry[]): void {
  for (const { kind, key, record } of entries) store.set(kind, key, record);
  for (const kind of KINDS) {
    store.retain(kind, new Set(entries.filter((entry) => entry.kind === kind).map(({ key }) => key)));
  }
}
