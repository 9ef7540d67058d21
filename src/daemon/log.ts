import { type Logger, pino } from "pino";
import type { Config } from "../config/config.ts";

/** How much may wait for a reader that has stalled. */
const MAX_WAITING_BYTES = 1 << 20;

export interface AgentLog {
  readonly log: Logger;
  lostLines(): number;
}

/** JSON lines on standard output. pino's own destinations end or block the process when that fails. */
export function createLog(level: Config["logLevel"]): AgentLog {
  let lost = 0;
  // Without a listener the error would end the process. The write's callback counts the lost line.
  process.stdout.on("error", () => {});
  // Node's writes to a terminal block, and it has no public way to change that.
  (process.stdout as { _handle?: { setBlocking(blocking: boolean): void } })._handle?.setBlocking(false);
  const write = (line: string): void => {
    if (process.stdout.writableLength > MAX_WAITING_BYTES) lost++;
    else process.stdout.write(line, (error) => error && lost++);
  };
  const formatters = { level: (level: string): object => ({ level }) };
  const log = pino({ level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters }, { write });
  return { log, lostLines: () => lost };
}
