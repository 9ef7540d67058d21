/** The verifier tells a program's deepest stack only by refusing it, so these builds have a part of it taken. */
import { fileURLToPath } from "node:url";
import { run } from "../../lab/process.ts";

const inProject = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

export const SPARE_BYTES = 128;
/** The tc programs cannot load with this much taken, which shows that it is. */
export const TOO_MANY_BYTES = 256;

export const probePath = (bytes: number) => inProject(`build/stack-${bytes}.bpf.o`);

/** Outside the guest, where clang is quick. */
export async function buildStackProbes(): Promise<void> {
  const source = fileURLToPath(new URL("stack.bpf.c", import.meta.url));
  for (const bytes of [SPARE_BYTES, TOO_MANY_BYTES])
    await run("bash", [
      inProject("bpf/compile.sh"),
      source,
      probePath(bytes),
      `-DTAKEN=${bytes}`,
      "-Ibpf/legacy",
    ]);
}
