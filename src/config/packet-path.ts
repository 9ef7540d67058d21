import type { PacketPath } from "../datapath/state/layouts.ts";
import type { UserInput } from "./user-input.ts";

/** An option that only the legacy path has selects that path. `why` is for the log. */
export function choosePacketPath(input: UserInput): {
  packetPath: PacketPath;
  whyPacketPath: string | undefined;
} {
  const { packetPath, fastPath, xdp = "off" } = input.values;
  const needs = [fastPath && "--fast-path", xdp !== "off" && "--xdp"].find(Boolean);
  if (needs && packetPath === "conntrack")
    input.refuse("packetPath", `${needs} works only on the legacy path. Leave one of the two out.`);
  if (packetPath || !needs) return { packetPath: packetPath ?? "conntrack", whyPacketPath: undefined };
  return {
    packetPath: "legacy",
    whyPacketPath: `The packet path is the legacy one, since only that has ${needs}. Its packets may skip the node's firewall and IPsec policy.`,
  };
}
