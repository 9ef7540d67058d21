/** One line on standard error, after the time that the run has taken. */
export function progress(what: string, done?: number, total?: number): void {
  const clock = new Date(performance.now()).toISOString().slice(11, 19);
  const share = done !== undefined && total ? `: ${Math.round((100 * done) / total)}%` : "";
  process.stderr.write(`${clock} ${what}${share}\n`);
}
