/**
 * Counts each Service's connections, failures, handshakes and bytes. docs/traffic.md has what users must know. Known gaps
 * beyond that:
 * - A pod's packet-path TCP is not followed before its device has a hook, nor is TCP that IPsec has just decrypted.
 * - A UDP flow with no conntrack zone has no received bytes: see bpf/lb/heal.h.
 * - What the table counts while no agent runs is left out.
 * - A backend on the node's own network is counted by its outside client's ACKs, so its FIN may count as a byte. Such a
 *   connection has no received bytes if it was open before counting began.
 * - If another program clears a socket's BPF_SOCK_OPS_STATE_CB_FLAG, its refusal and last bytes are missed.
 */
import type { Feature } from "../../agent/feature.ts";
import { Collector } from "./collector.ts";
import { addMetrics, METRICS } from "./metrics.ts";

export const traffic: Feature = {
  metrics: METRICS,
  start(context) {
    if (context.options.serviceMetrics) addMetrics(context);
    return [new Collector(context)];
  },
};
