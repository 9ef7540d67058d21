/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A flow whose packets we route ourselves remembers its next hop for a moment. The first packet
 * after that goes by the kernel's route and neighbour entry again, which keeps the kernel checking
 * them.
 */
#pragma once

#include "flow/table.h"
#include "lb/route.h"

/* The moment ends with each period of 67 ms. A noted flow has until the next second. */
#define NEXT_HOP_PERIOD_BITS 26

_Static_assert(offsetof(struct translation, next_hop_ifindex) + sizeof(__u32) ==
                       sizeof(struct translation),
               "read_translation needs the device to be the last field");

/* Copies a flow's translation. Another CPU may be in `set_hop`, so the device is read first. */
INLINE void read_translation(struct flow *flow, __u64 now, struct translation *t)
{
	if (flow->translation.kind == FLOW_SERVICE && flow->translation.next_hop_ifindex &&
	    flow->seen >> NEXT_HOP_PERIOD_BITS != now >> NEXT_HOP_PERIOD_BITS)
		flow->translation.next_hop_ifindex = 0;
	t->next_hop_ifindex = flow->translation.next_hop_ifindex;
	barrier();
	__builtin_memcpy(t, &flow->translation, offsetof(struct translation, next_hop_ifindex));
}

INLINE bool knows_hop(const struct translation *t, __u32 length)
{
	return t->next_hop_ifindex && length <= t->next_hop_fits;
}

INLINE void set_hop(struct flow *flow, __u32 ifindex, const __u8 *macs, __u32 length)
{
	/* Replies go to the request's sender if their route goes, so that must not be forgotten. */
	if (flow->translation.exit == EXIT_CLIENT && !same_mac(flow->translation.reply_macs, macs))
		return;
	__builtin_memcpy(flow->translation.reply_macs, macs, sizeof(flow->translation.reply_macs));
	flow->translation.next_hop_fits = length;
	/* An exchange, so that no CPU sees the device before the rest. */
	__sync_lock_test_and_set(&flow->translation.next_hop_ifindex, ifindex);
}

/* `length` is that of a packet that the route takes. */
SUBPROG int remember_hop(const struct packet *pkt, const struct translation *t,
                         const struct hop *hop, __u32 length)
{
	struct tuple at;
	struct flow *flow = pkt && !pkt->icmp_error ? find_entry(&pkt->tuple, &at) : NULL;

	/* The connection may have moved meanwhile. */
	if (!flow || !t || !hop || !same_endpoints(&flow->translation.to, &t->to))
		return 0;
	set_hop(flow, hop->ifindex, hop->macs, length);
	return 0;
}

/* Strict reverse path filtering takes a client's packet only from the device that routes to it. */
SUBPROG enum drop_reason find_hop_as_client(struct __sk_buff *skb, const struct packet *pkt,
                                            const struct translation *t, struct hop *hop)
{
	if (!pkt || !t || !hop)
		return DROP_NO_ROUTE;
	hop->ifindex = t->next_hop_ifindex;
	if (!hop->ifindex) {
		enum drop_reason reason = find_route_back(skb, &t->to, hop);

		if (reason)
			return reason;
		remember_hop(pkt, t, hop, 0);
	}
	hop->way = hop->ifindex == t->ifindex ? WAY_ON : WAY_RECEIVED;
	return DROP_NONE;
}

/* Between an outside client and a backend elsewhere. Under --reply-path=sender the MACs are in use.
 */
INLINE bool may_remember_hop(const struct packet *pkt, const struct translation *t)
{
	if (t->kind == FLOW_NOTED)
		return true;
	return t->kind == FLOW_SERVICE && t->origin == ORIGIN_OUTSIDE &&
	       pkt->tuple.hook == HOOK_INGRESS && get_reply_path() != REPLY_PATH_SENDER &&
	       (t->exit == EXIT_ROUTE || t->exit == EXIT_CLIENT);
}

SUBPROG int remember_route(struct __sk_buff *skb, const struct packet *pkt,
                           const struct translation *t, const struct hop *hop)
{
	/* A handshake may be all that there is. */
	if (pkt && t && hop && may_remember_hop(pkt, t) && !(pkt->tcp_flags & TCP_SYN) &&
	    !hop->mtu && !hop->unresolved && !needs_own_route(pkt, hop))
		remember_hop(pkt, t, hop, wire_length(skb, pkt));
	return 0;
}

INLINE enum drop_reason find_next_hop(struct __sk_buff *skb, const struct packet *pkt,
                                      const struct translation *t, struct hop *hop)
{
	if (t->kind == FLOW_NOTED && t->side == SIDE_CLIENT)
		return find_hop_as_client(skb, pkt, t, hop);
	if (knows_hop(t, wire_length(skb, pkt)) && !hop->with_note && may_remember_hop(pkt, t)) {
		hop->ifindex = t->next_hop_ifindex;
		hop->way = WAY_LINK;
		return DROP_NONE;
	}

	enum drop_reason reason = find_hop(skb, pkt, t, hop);

	if (!reason && hop->way == WAY_NEIGHBOUR)
		remember_route(skb, pkt, t, hop);
	return reason;
}
