/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The packet path with the fast path around it. */
#pragma once

#include "fast/learn.h"
#include "fast/reset.h"
#include "fast/shortcut.h"
#include "tc.h"

INLINE int serve_fast_ingress(struct __sk_buff *skb)
{
	if (RARE(skb->tc_index == DRAIN_MARKER))
		return take_marker(skb);
	if (find_shortcut(skb))
		return take_shortcut(skb);

	int verdict = serve(skb, HOOK_INGRESS, ETH_HLEN);

	if (verdict != NEXT)
		return verdict;

	const struct context *ctx = get_context();
	bool ends = ctx && (ctx->packet.tcp_flags & (TCP_FIN | TCP_RST));

	verdict = watch_entering(skb);
	return verdict == NEXT && ends ? pass_end(skb) : verdict;
}

INLINE int serve_fast_egress(struct __sk_buff *skb)
{
	if (RARE(skb->tc_index == FALSE_FIN))
		return TC_ACT_SHOT;

	bool learns =
	        skb->ingress_ifindex && skb->tc_index != HANDLED(HOOK_EGRESS) && watch_leaving(skb);
	int verdict = serve(skb, HOOK_EGRESS, ETH_HLEN);

	return learns && verdict == NEXT ? learn_shortcut(skb) : verdict;
}
