/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A packet that a veth transmits waits in the CPU's backlog queue. One that is redirected into the
 * pod does not, and could overtake it. So an entry transmits until none of its packets is queued.
 * It finds that out by a marker: a copy of a packet, which goes through the same queue and comes
 * back to the ingress hook.
 */
#pragma once

#include "features/cache/entry.h"

/* A short exchange is not worth a marker. */
#define PACKETS_BEFORE_DRAIN 8

/* For a packet that is about to be rewritten and transmitted. */
INLINE void count_queued(struct __sk_buff *skb, struct cache_entry *entry)
{
	entry->queued = true;
	if (entry->delivery != DELIVERY_BEFORE_DRAIN || ++entry->packets < PACKETS_BEFORE_DRAIN)
		return;
	skb->tc_index = DRAIN_MARKER;
	if (!bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS))
		entry->delivery = DELIVERY_DRAINING;
	skb->tc_index = 0;
}

/* The marker goes round again for as long as packets have been queued behind it. */
INLINE int take_marker(struct __sk_buff *skb, struct cache_entry *entry)
{
	if (!entry || entry->delivery != DELIVERY_DRAINING ||
	    entry->signature.ifindex != skb->ifindex)
		return TC_ACT_SHOT;
	if (!entry->queued) {
		entry->delivery = DELIVERY_INTO_POD;
		return TC_ACT_SHOT;
	}
	entry->queued = false;
	skb->tc_index = DRAIN_MARKER;
	return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
}
