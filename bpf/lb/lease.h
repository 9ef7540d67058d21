/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Maps that no agent updates go stale, and must not override a kube-proxy that runs. Once the
 * agent's lease has lapsed, tc looks for kube-proxy's listener. No nftables rule can see that, so
 * tc reports it in the tag of a packet that needs none. src/datapath/nftables/yield-rules.ts acts
 * on the report.
 */
#pragma once

#include "lb/frontend.h"
#include "lb/tag.h"
#include "lib/kernel.h"

#define TAG_PROXY_STARTED (TAG_PREFIX | 62)
#define TAG_PROXY_RUNS (TAG_PREFIX | 63)

/* kube-proxy listens before it has written its rules. */
#define PROXY_START_TIME (30 * SECOND)

/* The agent's own listeners have this backlog. src/http/listen.ts has the same number. */
#define AGENT_BACKLOG 127

INLINE bool defers_to_kube_proxy(void)
{
	const struct lease *lease = look_up_index(&fl_lease, 0);

	return lease && lease->deferring;
}

INLINE bool is_others_listener(struct __sk_buff *skb, const struct endpoint *endpoint)
{
	struct tuple dialled = {
	        .dst = endpoint->addr, .dport = endpoint->port, .protocol = PROTOCOL_TCP};
	struct bpf_sock *sk = look_up_listener(skb, &dialled);

	if (!sk)
		return false;

	const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);
	bool others = tcp && backlog_of(tcp) != AGENT_BACKLOG;

	bpf_sk_release(sk);
	return others;
}

SUBPROG __u32 look_for_kube_proxy(struct __sk_buff *skb, __u64 now)
{
	struct lease *lease = look_up_index(&fl_lease, 0);

	if (!lease ||
	    (skb->protocol != bpf_htons(ETH_P_IP) && skb->protocol != bpf_htons(ETH_P_IPV6)))
		return NO_TAG;
	lease->next_look = now + SECOND / 4;
	if (!is_others_listener(skb, &lease->proxy_health) &&
	    !is_others_listener(skb, &lease->proxy_metrics)) {
		lease->proxy_since = 0;
		return NO_TAG;
	}
	if (!lease->proxy_since)
		lease->proxy_since = now;
	lease->deferring = true;
	return now < lease->proxy_since + PROXY_START_TIME ? TAG_PROXY_STARTED : TAG_PROXY_RUNS;
}

/* For a packet that is for no frontend. A node gets some every few seconds, from the API server. */
INLINE __u32 check_lease(struct __sk_buff *skb)
{
	const struct lease *lease = look_up_index(&fl_lease, 0);
	__u64 now = bpf_ktime_get_coarse_ns();

	return lease && now >= lease->next_look ? look_for_kube_proxy(skb, now) : NO_TAG;
}
