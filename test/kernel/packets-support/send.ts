/** Builds and runs send.c. */
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, expect } from "vitest";
import type { Protocol } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { run } from "../../lab/process.ts";

/** IP_MTU_DISCOVER set to IP_PMTUDISC_DONT. */
export const withoutDF = "0:10:0";
/** UDP_SEGMENT. */
export const segmentsOf = (size: number) => `17:103:${size}`;

export function useSender(lab: Pick<Lab, "folder">) {
  const program = () => join(lab.folder, "send");
  const source = fileURLToPath(new URL("send.c", import.meta.url));
  beforeAll(async () => {
    await run("clang", ["-Wall", "-Werror", "-o", program(), source]);
  });
  async function raw(from: Host, to: string, packets: readonly Buffer[]): Promise<void> {
    const lines = packets.map((packet) => `${packet.toString("hex")}\n`);
    await from.spawn([program(), "raw", to]).output(lines.join(""));
  }
  return {
    raw,
    /** For a packet that the sender's own netfilter may drop, which fails its send(). */
    droppable: (from: Host, to: string, packet: Buffer) =>
      raw(from, to, [packet]).catch((error) => expect(`${error}`).toMatch(/not permitted/)),
    /** Gives the number of bytes that came back. */
    async ask(
      from: Host,
      protocol: Protocol,
      [address, port]: readonly [string, number],
      { size, wanted, options }: { size: number; wanted: number; options: readonly string[] },
    ): Promise<number> {
      const words = [protocol.toLowerCase(), address, port, size, wanted, ...options].map(String);
      return Number(await from.run(program(), ...words));
    },
  };
}
