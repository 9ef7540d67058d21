/** The verifier tells a program's deepest stack only by refusing it, so this build has a part of it taken. */
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { run } from "../../lab/process.ts";

const inProject = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

export const SPARE_BYTES = 128;
export const PROBE_PATH = inProject("build/stack.bpf.o");

/** Outside the guest, where clang is quick. */
export async function buildStackProbe(): Promise<void> {
  const source = fileURLToPath(new URL("stack.bpf.c", import.meta.url));
  const build = (bytes: number) =>
    run("bash", [inProject("bpf/compile.sh"), source, PROBE_PATH, `-DTAKEN=${bytes}`]);
  // This shows that the bytes are taken.
  await expect(build(5 * SPARE_BYTES)).rejects.toThrow(/stack limit/);
  await build(SPARE_BYTES);
}
