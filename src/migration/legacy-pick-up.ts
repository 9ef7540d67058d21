/**
 * A TCP segment with no flow may belong to a connection that netfilter carries. To pick that up would reset it. So the
 * programs may do so only while no kube-proxy is here, and none of its connections is left.
 */
import type { Logger } from "pino";
import { dnatEntries } from "../datapath/conntrack/entries.ts";
import type { Datapath } from "../datapath/datapath.ts";
import { messageOf } from "../fault.ts";
import { type KeepDefaults, mayPickUp } from "../features/keep/plan.ts";
import type { BindAddress } from "../health/http.ts";
import { FAMILIES, withPort } from "../model/address.ts";
import type { Native } from "../native.ts";
import { TCP_STATES } from "../native-conntrack.ts";
import type { SyncEvents } from "../sync/events.ts";
import type { OwnerId } from "../sync/planner.ts";
import { Wakeup } from "../sync/wakeup.ts";
import { modeAt } from "./kube-proxy.ts";
import { KUBE_PROXY_TABLE } from "./nftables.ts";

const POLL_MS = 5000;
/** To list a busy node's connections takes a while, and may take this share of the time. */
const MOST_BUSY = 0.01;

/** Of its nftables mode, and of the other two. */
const KUBE_PROXY_CHAINS: readonly (readonly [table: string, chain: string])[] = [
  [KUBE_PROXY_TABLE, "services"],
  ["nat", "KUBE-SERVICES"],
];

export interface PickUpParts {
  readonly native: Native;
  readonly datapath: Datapath;
  readonly options: KeepDefaults & { readonly kubeProxyMetrics: BindAddress };
  readonly events: SyncEvents;
  readonly log: Logger;
}

function carriedByConntrack({ native, datapath }: PickUpParts): string | undefined {
  const { frontends } = datapath.loaded.tables;
  const conntrack = native.openConntrack();
  try {
    for (const { original, state } of dnatEntries(conntrack, { protocol: "tcp" })) {
      const { dst: addr, dport: port } = original;
      const kind = frontends.get({ addr, port, protocol: "tcp", match: "address" })?.kind;
      if (state < TCP_STATES.indexOf("time_wait") && (kind === "load_balancer" || kind === "external_ip"))
        return `conntrack still carries a connection to ${withPort(addr, port)}`;
    }
    return undefined;
  } finally {
    conntrack.close();
  }
}

async function obstacle(parts: PickUpParts): Promise<string | undefined> {
  const { native, options } = parts;
  try {
    if (FAMILIES.some((family) => KUBE_PROXY_CHAINS.some((chain) => native.hasNftChain(family, ...chain))))
      return "this node has kube-proxy's rules";
    if (await modeAt(options.kubeProxyMetrics)) return "kube-proxy runs on this node";
    return carriedByConntrack(parts);
  } catch (error) {
    return messageOf(error);
  }
}

/** It looks only while some Service could use it. Until the first round has ended, the last agent's finding stands. */
export async function governPickUp(parts: PickUpParts, signal: AbortSignal): Promise<void> {
  const { datapath, options, events, log } = parts;
  const askers = new Set<OwnerId>();
  const wakeup = new Wakeup();
  let wanted: boolean | undefined;
  events.on("planned", (owner, plan) => askers[plan && mayPickUp(plan, options) ? "add" : "delete"](owner));
  events.on("roundEnd", () => {
    if (wanted !== askers.size > 0) wakeup.notify();
    wanted = askers.size > 0;
  });
  signal.addEventListener("abort", () => wakeup.notify());

  for (let pause = POLL_MS, last: string | undefined; !signal.aborted; await wakeup.wait(pause)) {
    if (wanted === undefined) continue;
    const [started, asked] = [performance.now(), wanted];
    const cause = asked ? await obstacle(parts) : undefined;
    if (signal.aborted) return;
    datapath.allowPickUp(asked && cause === undefined);
    if (cause !== undefined && last === undefined)
      log.warn(`TCP connections that a router moves to this node are not picked up: ${cause}.`);
    if (asked && cause === undefined && last !== undefined)
      log.info("TCP connections that a router moves to this node are picked up now.");
    last = cause;
    pause = Math.max(POLL_MS, (performance.now() - started) / MOST_BUSY);
  }
}
