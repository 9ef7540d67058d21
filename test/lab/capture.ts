import { readFileSync } from "node:fs";
import { type Process, run } from "./process.ts";
import { until } from "./wait.ts";

/** A running tcpdump. */
export class Capture {
  private constructor(
    private readonly tcpdump: Process,
    /** The pcap file, complete after `stop`. */
    readonly file: string,
  ) {}

  static command(device: string, filter: string, file: string): string[] {
    // In immediate mode each packet takes a whole snapshot length of the buffer.
    const buffering = ["--immediate-mode", "--snapshot-length=66000", "--buffer-size=32768"];
    return ["tcpdump", "-n", "-p", "-Z", "root", ...buffering, "-i", device, "-w", file, filter];
  }

  static async watch(tcpdump: Process, file: string): Promise<Capture> {
    await until("tcpdump to listen", () => {
      tcpdump.assertRunning("tcpdump");
      return tcpdump.stderr.includes("listening on");
    });
    return new Capture(tcpdump, file);
  }

  /** Gives the lines that tcpdump prints for the packets so far. Pass "-vv" to have checksums verified. */
  async stop(...flags: string[]): Promise<string[]> {
    // A packet wakes tcpdump as it passes, so one that sleeps has read them all.
    const stat = `/proc/${this.tcpdump.child.pid}/stat`;
    await until("tcpdump to catch up", () => readFileSync(stat, "utf8").includes(") S "));
    const { stderr } = await this.tcpdump.stop();
    if (/^[1-9]\d* packets? dropped by kernel/m.test(stderr)) {
      throw new Error(`The capture is incomplete. Narrow its filter.\n${stderr}`);
    }
    const text = await run("tcpdump", ["-nn", "-t", "-Z", "root", ...flags, "-r", this.file]);
    return text.split("\n").filter(Boolean);
  }
}
