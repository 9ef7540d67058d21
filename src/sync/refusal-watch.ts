import { lastRefusals } from "../datapath/maps/refusals.ts";
import type { Tables } from "../datapath/maps/tables.ts";
import { type Notice, nodeSubject, type Subject } from "../plan/plan.ts";

const EVERY_MS = 5000;
/** Long enough to tell of what happened while the agent was restarted. */
const RECENT_SECONDS = 60;

/** Tells the Node's owner when the kernel has had to refuse new flows. */
export function watchRefusals(
  tables: Tables,
  nodeName: string,
  tell: (subject: Subject, notice: Notice) => void,
): { close(): void } {
  const node = nodeSubject(nodeName);
  const timer = setInterval(() => {
    for (const { reason, secondsAgo, cause, remedy } of lastRefusals(tables)) {
      const message = `new connections were refused: ${cause}. ${remedy}`;
      if (secondsAgo < RECENT_SECONDS) tell(node, { reason, message, thisNodeOnly: true });
    }
  }, EVERY_MS);
  return { close: () => clearInterval(timer) };
}
