/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How a flow's packets leave, both ways: the exit that a new flow gets, and each packet's next hop.
 */
#pragma once

#include "lb/frontend.h"
#include "packet/send.h"

/* The length of the packet on the wire, or of each of its segments. */
INLINE __u32 wire_length(struct __sk_buff *skb, const struct packet *pkt)
{
	if (!skb->gso_size)
		return pkt->length;
	/* SCTP's segments each have a length of their own. See `check_sctp_segments`. */
	return pkt->l4 - pkt->l3 + (is_sctp(pkt) ? 0 : pkt->l4_length + skb->gso_size);
}

/* Only the kernel can see each segment, and it compares them only with a device's MTU. */
SUBPROG int check_sctp_segments(struct __sk_buff *skb, struct hop *hop)
{
	__u32 mtu = 0;

	if (hop && (hop->way == WAY_NEIGHBOUR || hop->way == WAY_LINK) &&
	    bpf_check_mtu(skb, hop->ifindex, &mtu, 0, BPF_MTU_CHK_SEGS) ==
	            BPF_MTU_CHK_RET_SEGS_TOOBIG)
		hop->mtu = mtu;
	return 0;
}

/* --reply-path is for outside clients. A device with no link layer has no sender to go back to. */
INLINE enum reply_path reply_path_of(const struct translation *t)
{
	enum reply_path path = get_reply_path();

	if (path == REPLY_PATH_DEVICE || t->origin != ORIGIN_OUTSIDE || t->kind == FLOW_NOTED)
		return REPLY_PATH_DEVICE;

	const struct device *device = get_device(t->ifindex);

	if (!device || device->clients_are_pods ||
	    (path == REPLY_PATH_SENDER && device->headerless))
		return REPLY_PATH_DEVICE;
	return path;
}

INLINE enum drop_reason find_hop_to_client(struct __sk_buff *skb, const struct packet *pkt,
                                           const struct translation *t, struct hop *hop)
{
	enum reply_path path = reply_path_of(t);
	bool routed = pkt->tuple.hook == HOOK_EGRESS;
	__u32 length = wire_length(skb, pkt), mtu = 0;

	if (path == REPLY_PATH_ROUTE)
		return routed ? DROP_NONE : find_route(skb, &t->to, length, hop);
	if (path == REPLY_PATH_DEVICE && routed && skb->ifindex == t->ifindex)
		return DROP_NONE;
	hop->ifindex = t->ifindex;
	if (path == REPLY_PATH_DEVICE && !find_route(skb, &t->to, length, hop))
		return DROP_NONE;
	/* With no route out of that device either, it goes to whoever handed us the request. */
	if (bpf_check_mtu(skb, t->ifindex, &mtu, 0, 0) < 0)
		return DROP_NO_ROUTE;
	hop->mtu = length > mtu ? mtu : 0;
	hop->way = WAY_LINK;
	return DROP_NONE;
}

SUBPROG enum drop_reason find_route_back(struct __sk_buff *skb, const struct tuple *tuple,
                                         struct hop *hop)
{
	struct tuple back;

	if (!tuple)
		return DROP_NO_ROUTE;
	reverse(&back, tuple, HOOK_EGRESS);
	return find_route(skb, &back, 1, hop);
}

INLINE enum drop_reason find_hop(struct __sk_buff *skb, const struct packet *pkt,
                                 const struct translation *t, struct hop *hop)
{
	switch (t->exit) {
	case EXIT_ROUTE:
		/* Replies are due at lo exactly if the backend is in this node's own network. */
		if (t->to.hook == HOOK_INGRESS)
			return find_route(skb, &t->to, wire_length(skb, pkt), hop);
		hop->way = WAY_LOOPBACK;
		return DROP_NONE;
	case EXIT_CLIENT:
		return find_hop_to_client(skb, pkt, t, hop);
	case EXIT_NODE:
		/* Strict reverse path filtering takes the reply only from that device. */
		hop->ifindex = t->ifindex;
		hop->way = t->ifindex == LOOPBACK_IFINDEX ? WAY_LOOPBACK : WAY_IN;
		return DROP_NONE;
	case EXIT_HAIRPIN:
		hop->way = WAY_BACK;
		return DROP_NONE;
	default:
		return DROP_NONE;
	}
}

/* For a flow that skips the stack: it comes from our address on the way to its backend. */
SUBPROG enum drop_reason route_flow(struct __sk_buff *skb, struct translation *t)
{
	struct hop hop = {};

	if (!t)
		return DROP_NO_ROUTE;
	t->exit = EXIT_ROUTE;
	if (is_node_address(&t->to.dst)) {
		t->to.src = t->to.dst;
		t->to.sport = 0;
		t->to.hook = HOOK_EGRESS;
		return DROP_NONE;
	}
	make_unspecified(&t->to.src);
	t->to.hook = HOOK_INGRESS;
	return find_route(skb, &t->to, 1, &hop) ?: translate_source(skb, &t->to, hop.ifindex);
}

/* For a translation that has its backend, and still the client's own source. */
INLINE enum drop_reason choose_exit(struct __sk_buff *skb, const struct frontend *frontend,
                                    struct translation *t)
{
	bool local = t->backend_on_this_node || is_node_address(&t->to.dst);

	/* Whatever a pod may have sent goes through the stack, where NetworkPolicy is enforced. */
	if (t->origin == ORIGIN_NODE || (t->origin == ORIGIN_OUTSIDE && !t->pod_device && !local))
		return route_flow(skb, t);

	if (same_addr(&t->to.dst, &t->to.src)) {
		/* A backend takes no packet from its own address. */
		t->to.hook = HOOK_INGRESS;
		t->exit = EXIT_HAIRPIN;
		return translate_source(skb, &t->to, skb->ifindex);
	}

	bool reply_returns = local || (t->pod_device && t->origin == ORIGIN_POD);

	bool hidden = t->origin == ORIGIN_OUTSIDE && !is_node_address(&t->to.dst) &&
	              client_address_of(frontend) == CLIENT_ADDRESS_HIDE;

	t->masquerade = !reply_returns || hidden || is_masqueraded(frontend);
	/*
	 * Egress masquerades whatever has this flow's tuple, and the client may have a connection
	 * straight to the backend from the same port. That has no flow to tell us so.
	 */
	if (t->masquerade && t->to.protocol == PROTOCOL_TCP)
		t->to.sport = 0;
	return DROP_NONE;
}

INLINE enum exit reply_exit(const struct translation *t)
{
	if (t->kind == FLOW_DIRECT)
		return EXIT_STACK;
	if (t->exit == EXIT_HAIRPIN)
		return EXIT_HAIRPIN;
	if (t->exit == EXIT_RESTORE)
		return EXIT_ROUTE;
	return t->origin == ORIGIN_NODE ? EXIT_NODE : EXIT_CLIENT;
}

/* Makes the translation of the client's entry at `key` into that of the entry for replies. */
INLINE void turn_round(struct translation *t, const struct tuple *key)
{
	reverse(&t->to, key, key->hook);
	t->side = SIDE_BACKEND;
	t->exit = reply_exit(t);
	t->next_hop_ifindex = 0;
}
