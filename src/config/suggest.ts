import { distance as editDistance } from "fastest-levenshtein";

/** The name that was probably meant. Case, dashes and underscores do not count as differences. */
export function closest(written: string, names: readonly string[]): string | undefined {
  const plain = (name: string): string => name.slice(0, 100).toLowerCase().replace(/[-_]/g, "");
  return names
    .map((name) => ({ name, distance: editDistance(plain(written), plain(name)) }))
    .filter(({ name, distance }) => distance <= Math.min(3, name.length / 3))
    .sort((a, b) => a.distance - b.distance)[0]?.name;
}
