/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A packet that a veth transmits waits in the CPU's backlog queue. One that is redirected into the
 * pod does not, and could overtake it. So a shortcut transmits until none of its packets is queued.
 * It finds that out by a marker: a copy of a packet, which goes through the same queue and comes
 * back to the ingress hook.
 */
#pragma once

#include "fast/signature.h"
#include "flow/table.h"
#include "packet/context.h"

/* A short exchange is not worth a marker. */
#define PACKETS_BEFORE_DRAIN 8

/* For a packet that is about to be transmitted. */
INLINE void count_queued(struct __sk_buff *skb, struct shortcut *shortcut)
{
	shortcut->queued = true;
	if (shortcut->delivery != DELIVERY_BEFORE_DRAIN ||
	    ++shortcut->packets < PACKETS_BEFORE_DRAIN)
		return;
	skb->tc_index = DRAIN_MARKER;
	if (!bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS))
		shortcut->delivery = DELIVERY_DRAINING;
}

/* The marker goes round again for as long as packets have been queued behind it. */
SUBPROG int take_marker(struct __sk_buff *skb)
{
	struct context *ctx = get_context();
	struct signature marker;

	if (!ctx || !read_signature(skb, &ctx->packet, &marker))
		return TC_ACT_SHOT;

	struct shortcut *shortcut = get_shortcut(slot_of(&marker.tuple));

	if (!shortcut || shortcut->delivery != DELIVERY_DRAINING ||
	    !same_endpoints(&marker.tuple, &shortcut->signature.tuple))
		return TC_ACT_SHOT;
	if (shortcut->queued) {
		shortcut->queued = false;
		return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
	}
	shortcut->delivery = DELIVERY_INTO_POD;
	return TC_ACT_SHOT;
}
