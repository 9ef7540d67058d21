import type { Wiring } from "../../lab/network/network.ts";
import { Random } from "./states.ts";

const UPLINKS = ["plain", "bridged", "macvlan", "second"] as const;

/** The pods and the uplink take turns, so that any eight seeds in a row have each pair. The rest is drawn. */
export function wiringOf(seed: number): Required<Omit<Wiring, "rules" | "thirdNode">> {
  const random = new Random(seed * 7919);
  return {
    cni: seed % 2 ? "bridge" : "routed",
    uplink: UPLINKS[((seed - 1) >> 1) % UPLINKS.length] ?? "plain",
    overlay: random.pick(["vxlan", "routes"] as const),
    rpFilter: random.pick([0, 1, 2] as const),
    addressOnLo: random.pick([false, true]),
  };
}
