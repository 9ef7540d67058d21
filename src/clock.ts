/** The monotonic clock in nanoseconds, which the BPF programs read too. */

export const MILLISECOND: bigint = 1_000_000n;
export const SECOND: bigint = 1000n * MILLISECOND;

export function now(): bigint {
  return process.hrtime.bigint();
}

export function dateOf(time: bigint): Date {
  return new Date(Date.now() - Number(now() - time) / 1e6);
}
