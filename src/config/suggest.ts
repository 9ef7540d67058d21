function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, i) => i);
  for (const [i, letter] of [...from].entries()) {
    const next = [i + 1];
    for (let j = 0; j < to.length; j++) {
      const replaced = (row[j] ?? 0) + Number(letter !== to[j]);
      next.push(Math.min(replaced, (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    row = next;
  }
  return row[to.length] ?? 0;
}

/** The name that was probably meant. Case, dashes and underscores do not count as differences. */
export function closest(written: string, names: readonly string[]): string | undefined {
  const plain = (name: string): string => name.slice(0, 100).toLowerCase().replace(/[-_]/g, "");
  return names
    .map((name) => ({ name, distance: editDistance(plain(written), plain(name)) }))
    .filter(({ name, distance }) => distance <= Math.min(3, name.length / 3))
    .sort((a, b) => a.distance - b.distance)[0]?.name;
}
