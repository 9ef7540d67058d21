import { setTimeout as sleep } from "node:timers/promises";

/** Stretches every time limit, for an emulated or overloaded machine. */
export const slowdown = Number(process.env.LAB_SLOWDOWN ?? 1);

/** Polls until `check` gives something truthy, and returns that. An exception ends the wait. */
export async function until<T>(
  what: string,
  check: () => T | Promise<T>,
  timeout = 15_000,
): Promise<Exclude<NonNullable<T>, false>> {
  const deadline = performance.now() + timeout * slowdown;
  for (let pause = 2; ; pause = Math.min(pause * 1.5, 50)) {
    const result = await check();
    if (result) return result as Exclude<NonNullable<T>, false>;
    if (performance.now() > deadline) throw new Error(`Gave up waiting for ${what}.`);
    await sleep(pause * Math.sqrt(slowdown));
  }
}
