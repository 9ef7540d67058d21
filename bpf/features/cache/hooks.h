/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The cache's part in the two tc hooks. TC_ACT_UNSPEC leaves a packet to the usual program. */
#pragma once

#include "features/cache/drain.h"
#include "features/cache/reset.h"
#include "features/cache/tunnel.h"

INLINE int carry(struct __sk_buff *skb, const struct frame *frame, struct cache_entry *entry)
{
	bool into_pod = entry->delivery == DELIVERY_INTO_POD;

	if (!into_pod)
		count_queued(skb, entry);
	if (!rewrite_skb(skb, frame, entry))
		return TC_ACT_SHOT;
	count_carried(&fl_fast_packets, frame, entry);

	int verdict = entry->tunnel == TUNNEL_WRAP ? wrap(skb, frame, entry) : TC_ACT_UNSPEC;

	if (verdict != TC_ACT_UNSPEC)
		return verdict;
	if (!into_pod) {
		skb->mark = entry->mark;
		skb->priority = entry->priority;
		return bpf_redirect(entry->ifindex, 0);
	}
	/* A veth would see to these. */
	skb->mark = 0;
	skb->priority = 0;
	if (skb->pkt_type != PACKET_HOST)
		bpf_skb_change_type(skb, PACKET_HOST);
	return bpf_redirect_peer(entry->ifindex, 0);
}

INLINE int try_cache(struct __sk_buff *skb)
{
	const struct fast_path *fast_path = get_fast_path();
	__u32 index = skb->tc_index;
	struct frame frame;

	/* A stamp must be of this hook. A pod could have set one, and a tunnel passes one on. */
	if (is_cache_index(index))
		skb->tc_index = 0;
	if (index == REQUEUED_RESET || !fast_path || !read_skb(skb, &frame))
		return index == DRAIN_MARKER ? TC_ACT_SHOT : TC_ACT_UNSPEC;

	struct cache_entry *entry = index == DRAIN_MARKER ? NULL : unwrap(skb, &frame, fast_path);

	if (entry)
		return carry(skb, &frame, entry);
	entry = bpf_map_lookup_elem(&fl_cache, &frame.tuple);
	if (index == DRAIN_MARKER)
		return take_marker(skb, entry);
	if (frame.tcp_flags & TCP_CONTROL)
		return entry ? pass_control(skb, &frame, entry) : TC_ACT_UNSPEC;
	if (!entry || !applies(entry, &frame, fast_path)) {
		if (!is_cache_index(skb->tc_index))
			stamp_if_busy(skb, &frame, entry, fast_path);
		return TC_ACT_UNSPEC;
	}
	if (fast_path->xdp_only || has_ipsec_state(skb))
		return TC_ACT_UNSPEC;
	if (is_cache_index(index))
		learn_to_unwrap(skb, entry, index);
	return carry(skb, &frame, entry);
}

/* Ends the cached flow that has had this datagram's tuple. For TCP, the SYN-ACK does that. */
SUBPROG int end_earlier_flow(struct __sk_buff *skb)
{
	struct frame frame;

	if (!read_skb(skb, &frame) || is_tcp_frame(&frame))
		return 0;

	struct tuple tuple = reversed(&frame.tuple);
	struct cache_entry *replies = bpf_map_lookup_elem(&fl_cache, &tuple);

	if (replies)
		end_flow(replies);
	return 0;
}

INLINE int watch_egress(struct __sk_buff *skb)
{
	__u32 index = skb->tc_index;

	if (index == FALSE_FIN)
		return TC_ACT_SHOT;
	if (skb->priority == NOT_TO_CACHE) {
		skb->priority = 0;
		if (is_cache_index(index))
			skb->tc_index = 0;
		end_earlier_flow(skb);
	} else if (is_cache_index(index)) {
		if (index < FIRST_WRAPPED_STAMP)
			learn(skb);
		else
			learn_outer(skb);
	}
	return TC_ACT_UNSPEC;
}
