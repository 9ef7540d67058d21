import type { Feature, FeatureContext, FeatureController } from "../../agent/feature.ts";
import type { GrowingMap } from "../../datapath/maps/growing.ts";
import { setSwitch } from "../../datapath/maps/tables.ts";
import { writeNics } from "./nic-map.ts";
import { type Nic, steeredNics } from "./plan.ts";

declare module "../../datapath/maps/layout.ts" {
  interface Layout {
    reply_on: [number, boolean];
  }
}

function describe(nics: readonly Nic[], toSender: boolean): string {
  const names = nics.map(({ link }) => link.name).join(", ");
  if (nics.length === 0) return "Replies to outside clients follow the routing table.";
  if (toSender) return `Replies to outside clients on ${names} go to the request's sender.`;
  return `Replies to outside clients on ${names} leave by the device that the request came in by. A device that has no route to its clients needs rp_filter 0 or 2.`;
}

/** The NICs have an egress program only while there is a choice to make. */
function steerReplies({
  options: { replyPath: way },
  datapath: { loaded },
  log,
}: FeatureContext): FeatureController {
  const toSender = way === "sender";
  let said = describe([], toSender);
  return {
    name: "reply-path",
    planDevices(devices, network) {
      const nics = steeredNics(way, devices, network);
      if (nics.length > 0) (loaded.map("fl_arrivals") as GrowingMap).grow();
      writeNics(loaded.map("fl_reply_nics"), nics, toSender);
      setSwitch(loaded.tables.reply_on, nics.length > 0);
      const message = describe(nics, toSender);
      if (message !== said) log.info(message);
      said = message;
      return { egress: nics.map(({ link }) => link.index) };
    },
  };
}

export const replyPath: Feature = { start: (context) => [steerReplies(context)] };
