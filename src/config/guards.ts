/** The settings that close a port or hide a client, which Fairlead must share with the kube-proxy that it replaces. */
import { join } from "node:path";
import { Command } from "commander";
import { addFlags, flagsOf, fromPflag } from "./flags.ts";
import { UserInput } from "./user-input.ts";

/** Each by the name of its field. One that is not set is undefined. */
export type Guards = Readonly<
  Record<"nodePortAddresses" | "masqueradeAll" | "clusterCIDR", string | undefined>
>;

/** Takes the arguments of the agent or of kube-proxy, and the root folder of their process. */
export function guardsIn(args: readonly string[], root: string): Guards {
  const command = addFlags(new Command()).allowUnknownOption().allowExcessArguments().exitOverride();
  const flags = new Map(flagsOf(command.parse(fromPflag(args), { from: "user" })));
  const file = flags.get("config");
  if (file) flags.set("config", join(root, file));
  const { values, fromFile } = new UserInput(flags);
  const nftables = values.mode === "nftables";
  return {
    nodePortAddresses: values.nodePortAddresses?.join(",") || (nftables ? "primary" : undefined),
    masqueradeAll: values[nftables && fromFile ? "nftablesMasqueradeAll" : "masqueradeAll"]?.toString(),
    // With another mode, the CIDR means nothing.
    clusterCIDR: (values.localMode ?? "ClusterCIDR") === "ClusterCIDR" ? values.clusterCidr?.join(",") : "",
  };
}
