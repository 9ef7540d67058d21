import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { codeOf, Fault, messageOf } from "../fault.ts";
import { withPort } from "../model/address.ts";
import { type BindAddress, close, type Handler, serve } from "./server.ts";

const RETRY_MS = 5000;
/** By this, bpf/lb/lease.h tells our listener from kube-proxy's, which has the system's limit of 128 or more. */
const AGENT_BACKLOG = 127;

export interface Listening {
  readonly hardFail: boolean;
  readonly log: Logger;
  /** Closes the server. */
  readonly signal: AbortSignal;
}

/** Resolves after the first try. A port that is taken, by kube-proxy during a migration say, is tried again. */
export async function keepListening(
  address: BindAddress | undefined,
  handler: Handler,
  how: Listening,
): Promise<void> {
  if (!address) return;
  const { hardFail, log, signal } = how;
  const attempt = (): Promise<unknown> =>
    serve({ ...address, backlog: AGENT_BACKLOG }, handler).then(
      (server) => signal.addEventListener("abort", () => close(server)),
      (error: unknown) => error,
    );
  const error = await attempt();
  if (!error) return;

  const remedy =
    codeOf(error) === "EADDRINUSE"
      ? "If kube-proxy runs here, that is expected. Otherwise stop whatever has that port."
      : "Check the address.";
  const message = `Cannot listen on ${withPort(address.host, address.port)}: ${messageOf(error)}. ${remedy}`;
  if (hardFail) throw new Fault(message);
  log.warn(`${message} It is tried again.`);
  void (async () => {
    do await sleep(RETRY_MS);
    while (!signal.aborted && (await attempt()));
  })();
}
