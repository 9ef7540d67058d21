const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
};

/**
 * Milliseconds, as by Go's time.ParseDuration, without negative times: npm's parsers take text that kube-proxy refuses. The
 * longest is what an int32 of seconds holds.
 */
export function parseDuration(text: string): number | undefined {
  let total = 0;
  const rest = text.replace(/^\+/, "").replace(/(\d+\.?\d*|\.\d+)(ns|[uµμm]s|[smh])/gy, (_, count, unit) => {
    total += Number(count) * (UNIT_MS[unit] ?? 0);
    return "";
  });
  return text === "0" || (rest === "" && /\d/.test(text) && total <= (2 ** 31 - 1) * 1000)
    ? total
    : undefined;
}
