/** What the command lines of `fairlead` and the kubectl plugin share. */
import { type Command, InvalidArgumentError, Option } from "commander";

const EVENT_TYPES: readonly string[] = ["connect", "flow", "move", "drop", "eject", "return"];

export function count(text: string): number {
  if (!/^[1-9]\d{0,4}$/.test(text)) throw new InvalidArgumentError("Give a whole number from 1 to 99999.");
  return Number(text);
}

export const seconds = (text: string): number => count(text.replace(/s$/, ""));
export const repeated = (text: string, before: readonly string[] = []): string[] => [...before, text];

export function withFilters(command: Command): Command {
  return command
    .option("--service <namespace/name>", "only this Service's, or this pod's hostPorts'")
    .option("--client <address>", "only from this address, address:port or CIDR")
    .option("--backend <address>", "only to this address, address:port or CIDR");
}

export function withEventFilters(command: Command): Command {
  return withFilters(command)
    .addOption(new Option("--type <types...>", "only these events").choices(EVENT_TYPES))
    .option("--failed", "only connections that were refused, timed out or were dropped");
}

export const FOR_SECONDS = [
  "--for <seconds>",
  "measure for this long, print one table and end",
  seconds,
] as const;
