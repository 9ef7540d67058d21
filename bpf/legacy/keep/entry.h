/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The entry node's part: vouches for a client, and picks up a connection that has moved here. */
#pragma once

#include "flow/reserve.h"
#include "keep/policy.h"

/* With four equal routes, one flow in 10,000 does not find its own. */
#define MULTIPATH_TRIES 32

/* A source other than the first stands in for another draw of the multipath hash. */
SUBPROG __u32 device_towards_sender(struct __sk_buff *skb, const struct tuple *tuple, __u32 draw)
{
	struct hop hop = {};
	struct tuple back;

	if (!tuple)
		return 0;
	reverse(&back, tuple, HOOK_EGRESS);
	if (draw) {
		make_unspecified(&back.src);
		WORDS(&back.src)[3] = bpf_htonl(draw << 8);
	}
	return find_route(skb, &back, 1, &hop) ? 0 : hop.ifindex;
}

/* The check of a strict rp_filter, whatever the sysctl says: the best route leads back that way. */
SUBPROG bool can_vouch(struct __sk_buff *skb, const struct packet *pkt, __u32 arrival)
{
	const struct device *device = get_device(arrival);

	if (!pkt || !device || device->role != ROLE_UPLINK)
		return false;
#pragma nounroll
	for (__u32 draw = 0; draw < MULTIPATH_TRIES; draw++) {
		if (device_towards_sender(skb, &pkt->tuple, draw) == arrival)
			return true;
	}
	return false;
}

/* For a new flow that has its backend and exit. Returns whether it is to keep its client. */
SUBPROG bool keep_client(struct __sk_buff *skb, const struct packet *pkt,
                         const struct frontend *frontend, struct translation *t)
{
	if (!pkt || !t || !may_keep_client(frontend, t))
		return false;
	if (t->exit == EXIT_ROUTE) {
		t->sends_notes = can_vouch(skb, pkt, t->ifindex);
		return t->sends_notes;
	}
	t->frontend = pkt->tuple.dst;
	t->frontend_port = pkt->tuple.dport;
	t->client_port = pkt->tuple.sport;
	return true;
}

/* This much is asked of all TCP that has no flow. */
INLINE bool is_mid_stream_candidate(const struct packet *pkt)
{
	if (pkt->tuple.hook != HOOK_INGRESS || (pkt->tcp_flags & TCP_SYN) ||
	    !(pkt->tcp_flags & (TCP_ACK | TCP_RST)))
		return false;

	const struct settings *settings = get_settings();

	return settings && settings->picks_up && is_frontend_port(pkt->tuple.dport, PROTOCOL_TCP);
}

/* Maglev gives the backend that the connection has, and a note lets its node find the connection.
 */
SUBPROG enum step pick_up(struct __sk_buff *skb, struct packet *pkt, struct translation *t)
{
	struct frontend frontend = {};

	if (!pkt || !t || !frontend_for(skb, &pkt->tuple, &frontend) ||
	    !takes_mid_stream(&frontend) || !start_translation(skb, pkt, t) ||
	    is_switched(skb, pkt, true) || !describe_client(skb, pkt, t) ||
	    t->origin != ORIGIN_OUTSIDE || is_for_node_connection(skb, pkt))
		return STEP_NOT_OURS;
	/* A guess would reset the connection, and the client sends a lost segment again. */
	if (awaits_maglev_table(frontend.service, &pkt->tuple)) {
		t->service = frontend.service;
		return ok_or_drop(pkt, DROP_BACKENDS_CHANGING);
	}
	t->picked_up = true;
	if (choose_backend(&frontend, t) || choose_exit(skb, &frontend, t) ||
	    !keep_client(skb, pkt, &frontend, t))
		return STEP_NOT_OURS;
	return STEP_OK;
}
