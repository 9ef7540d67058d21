export interface Finding {
  readonly result: "ok" | "not checked" | "warning" | "fatal";
  readonly detail: string;
  /** What mends the fault, or what would let the check run. */
  readonly remedy: string | null;
}

export const ok = (detail: string): Finding => ({ result: "ok", detail, remedy: null });
export const warning = (detail: string, remedy: string): Finding => ({ result: "warning", detail, remedy });
export const fatal = (detail: string, remedy: string): Finding => ({ result: "fatal", detail, remedy });
export const notChecked = (detail: string, remedy: string): Finding => ({
  result: "not checked",
  detail,
  remedy,
});

/** The remedy for a check that needs more than the agent's pod is given. */
export const SEE_THE_NODE: string = "Run `kubectl fairlead doctor`, or doctor as root on the node.";

export function orOk(findings: Finding[], detail: string): Finding[] {
  return findings.length > 0 ? findings : [ok(detail)];
}

/** The agent's own warnings and faults end with a sentence that is the remedy. */
export function causeAndRemedy(message: string): [cause: string, remedy: string] {
  const end = message.lastIndexOf(". ");
  return end < 0
    ? [message, "Mend that, and run doctor again."]
    : [message.slice(0, end + 1), message.slice(end + 2)];
}
