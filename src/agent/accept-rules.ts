import type { Logger } from "pino";
import { AcceptChains } from "../datapath/iptables/accept-chains.ts";
import { notedPorts, noteOpenings } from "../datapath/iptables/openings.ts";
import { masqueradeMark } from "../datapath/nftables/chain.ts";
import type { Pins } from "../datapath/state/pins.ts";
import { codeOf, messageOf } from "../fault.ts";
import type { Native } from "../native.ts";

export interface AcceptParts {
  readonly native: Native;
  readonly pins: Pins;
  readonly masqueradeBit: number;
  /** Undefined until the Services are known. */
  readonly healthCheckPorts: () => readonly number[] | undefined;
  readonly log: Logger;
}

const CHECK_MS = 400;
const MODULES =
  "Check that the kernel has the modules nft_compat, xt_conntrack, xt_mark, xt_connmark and xt_tcpudp.";

/** Keeps a DROP policy in iptables open for Services, until it is closed. The rules then stay. */
export function keepAcceptRules(parts: AcceptParts): { close(): void } {
  const { native, pins, log } = parts;
  const nftables = native.openNftables();
  const chains = new AcceptChains(nftables);
  const earlierPorts = notedPorts(pins);
  let complaint: string | undefined;

  const check = (): void => {
    const healthCheckPorts = parts.healthCheckPorts() ?? earlierPorts;
    const openings = {
      mark: masqueradeMark(parts),
      healthCheckPorts: healthCheckPorts.toSorted((a, b) => a - b),
    };
    try {
      noteOpenings(pins, openings);
      chains.sync(openings);
      complaint = undefined;
    } catch (error) {
      const remedy = codeOf(error) === "ENOENT" ? MODULES : "It will be tried again.";
      if (messageOf(error) !== complaint)
        log.error(`A DROP policy in iptables may stop Service traffic: ${messageOf(error)}. ${remedy}`);
      complaint = messageOf(error);
    }
  };
  check();
  const timer = setInterval(check, CHECK_MS);
  return {
    close(): void {
      clearInterval(timer);
      nftables.close();
    },
  };
}
