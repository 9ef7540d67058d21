import { AcceptChains } from "../datapath/iptables/accept-chains.ts";
import { notedPorts, noteOpenings } from "../datapath/iptables/openings.ts";
import { masqueradeMark } from "../datapath/nftables/chain.ts";
import { codeOf, messageOf } from "../fault.ts";
import type { Context } from "./context.ts";
import type { Controller, Result } from "./controller.ts";

const CHECK_MS = 400;
const MODULES = "nft_compat, xt_conntrack, xt_mark, xt_connmark and xt_tcpudp";

/** Keeps a DROP policy in iptables open for Services. The rules stay when the agent stops. */
export function acceptRulesController({ native, datapath: { pins }, options, events }: Context): Controller {
  const nftables = native.openNftables();
  const chains = new AcceptChains(nftables);
  let healthCheckPorts: readonly number[] = notedPorts(pins);
  events.on("healthCheckPorts", (ports) => {
    healthCheckPorts = ports.toSorted((a, b) => a - b);
  });
  return {
    name: "accept-rules",
    errorMeans: "A DROP policy in iptables may stop Service traffic",
    // An upgrade moves open flows into the FORWARD chain as it hooks the devices.
    runsFirst: true,
    reconcile(): Result {
      const openings = { mark: masqueradeMark(options), healthCheckPorts };
      try {
        noteOpenings(pins, openings);
        chains.sync(openings);
      } catch (error) {
        if (codeOf(error) !== "ENOENT") throw error;
        throw new Error(`${messageOf(error)}. Check that the kernel has the modules ${MODULES}`);
      }
      return { againInMs: CHECK_MS };
    },
    stop: () => nftables.close(),
  };
}
