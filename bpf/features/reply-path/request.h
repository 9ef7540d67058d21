/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* At a NIC's ingress: remembers where an outside client's request came from. */
#pragma once

#include "features/reply-path/flow.h"
#include "features/reply-path/maps.h"
#include "features/reply-path/route.h"
#include "tc.h"

/* After this much silence, a tuple that turns up on another NIC is taken for a new flow. */
#define FLOW_OVER_AFTER (120 * SECOND)

INLINE bool is_outside_request(struct __sk_buff *skb, const struct tuple *dialled)
{
	const struct device *device = receiving_device(skb);
	struct frontend frontend = {};

	return device && look_up_frontend(dialled, &frontend) &&
	       locate_client(dialled, device).origin == ORIGIN_OUTSIDE;
}

/*
 * tc sees a packet before the firewall and rp_filter do. So a packet on another NIC, which may be
 * forged and about to be dropped, must not draw off the replies that plain routing delivers.
 */
INLINE bool is_served_by_routing(struct __sk_buff *skb, const struct tuple *reply,
                                 const struct arrival *known, __u64 now)
{
	struct bpf_fib_lookup route;

	return now < known->seen + FLOW_OVER_AFTER && find_main_route(skb, reply, &route) &&
	       route.ifindex == known->ifindex;
}

SUBPROG int note_request(struct __sk_buff *skb, const struct packet *request)
{
	struct macs macs;

	if (!request)
		return 0;

	struct packet pkt = *request;
	const struct reply_nic *nic =
	        is_frontend_port(&pkt.tuple) ? get_reply_nic(skb->ifindex) : NULL;

	if (!nic || bpf_skb_load_bytes(skb, 0, &macs, sizeof(macs)))
		return 0;

	struct tuple reply = reversed(&pkt.tuple);
	struct arrival *known = look_up_held(&fl_at_arrivals, &reply);
	struct arrival arrival = {.ifindex = nic->ifindex, .seen = bpf_ktime_get_coarse_ns()};

	if (known && known->ifindex == arrival.ifindex && same_mac(known->reply.dst, macs.src)) {
		known->seen = arrival.seen;
		return 0;
	}
	if (known && known->ifindex != arrival.ifindex && !nic->to_sender &&
	    is_served_by_routing(skb, &reply, known, arrival.seen))
		return 0;
	if (!is_outside_request(skb, &pkt.tuple))
		return 0;
	__builtin_memcpy(arrival.reply.dst, macs.src, ETH_ALEN);
	__builtin_memcpy(arrival.reply.src, macs.dst, ETH_ALEN);

	void *arrivals = look_up_index(&fl_at_arrivals, 0);

	return arrivals ? bpf_map_update_elem(arrivals, &reply, &arrival, BPF_ANY) : 0;
}
