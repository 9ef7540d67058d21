import type { Logger } from "pino";
import type { ReplyPath } from "../../datapath/maps/layout.ts";
import type { Loaded } from "../../datapath/state/load.ts";
import type { DeviceFeature, Programs } from "../../sync/device-sync.ts";
import { writeNics } from "./nic-map.ts";
import { type Nic, steeredNics } from "./plan.ts";

const [INGRESS, EGRESS] = [{ ingress: "fl_ingress_nic" }, { egress: "fl_egress_nic" }];

function programsOf({ link, ports }: Nic): [number, Programs][] {
  if (ports.length === 0) return [[link.index, { ...INGRESS, ...EGRESS }]];
  return [[link.index, EGRESS], ...ports.map(({ index }): [number, Programs] => [index, INGRESS])];
}

function describe(nics: readonly Nic[], toSender: boolean): string {
  const names = nics.map(({ link }) => link.name).join(", ");
  if (nics.length === 0) return "Replies to outside clients follow the routing table.";
  if (toSender) return `Replies to outside clients on ${names} go to the request's sender.`;
  return `Replies to outside clients on ${names} leave by the device that the request came in by. A device that has no route to its clients needs rp_filter 0 or 2.`;
}

/** --reply-path. It puts programs on the NICs only while there is a choice to make. */
export function replyPath(way: ReplyPath | "auto", loaded: Loaded, log: Logger): DeviceFeature {
  const toSender = way === "sender";
  let said = describe([], toSender);
  return (devices, network) => {
    const nics = steeredNics(way, devices, network);
    writeNics(loaded.map("fl_reply_nics"), nics, toSender);
    const message = describe(nics, toSender);
    if (message !== said) log.info(message);
    said = message;
    return new Map(nics.flatMap(programsOf));
  };
}
