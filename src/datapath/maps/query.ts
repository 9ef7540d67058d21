import type { BpfProgram } from "../../native.ts";

/** The kernel wants a packet that could hold an Ethernet and an IPv6 header. */
const LEAST_PACKET = 64;

/** Runs one of the programs that are attached nowhere. They take their input as a packet's bytes. */
export function runProgram(
  program: BpfProgram,
  input: Buffer = Buffer.alloc(0),
): { result: number; data: Buffer } {
  return program.testRun(Buffer.concat([input], Math.max(input.length, LEAST_PACKET)));
}
