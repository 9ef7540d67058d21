/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Keeps the placeholder next hop of fib.h from changing anything but the wait for a neighbour. */
#pragma once

#include "packet/context.h"
#include "packet/send.h"

/* No path has a smaller MTU. */
#define LEAST_MTU 552

INLINE bool is_for_placeholder(struct __sk_buff *skb)
{
	const __be32 *mac = (void *)(long)skb->data;

	return (void *)(mac + 2) <= (void *)(long)skb->data_end &&
	       mac[0] == bpf_htonl(PLACEHOLDER_MAC >> 16) &&
	       *(const __be16 *)(mac + 1) == bpf_htons(PLACEHOLDER_MAC & 0xffff);
}

/* Whatever the packet's protocol, and whatever a hook has done to it. */
INLINE bool read_addresses(struct __sk_buff *skb, struct tuple *tuple)
{
	__be32 ipv4[2];

	*tuple = (struct tuple){};
	if (skb->protocol == bpf_htons(ETH_P_IPV6))
		return load(skb, ETH_HLEN + offsetof(struct ipv6hdr, saddr), tuple,
		            2 * sizeof(struct ip_addr));
	if (!load(skb, ETH_HLEN + offsetof(struct iphdr, saddr), ipv4, sizeof(ipv4)))
		return false;
	set_ipv4(&tuple->src, ipv4[0]);
	set_ipv4(&tuple->dst, ipv4[1]);
	return true;
}

/*
 * For a packet that no frontend has taken: it answers a peer that has a frontend's address and
 * port, is older than the frontend, or is for a ClusterIP's other port. If it must wait for its
 * neighbour, the kernel then sends it to the placeholder again, and it comes here twice.
 */
SUBPROG int send_by_real_route(struct __sk_buff *skb)
{
	struct context *ctx = get_context();
	struct hop hop = {};

	if (!ctx || !read_addresses(skb, &ctx->packet.tuple))
		return TC_ACT_SHOT;
	ctx->packet.service = 0;

	enum drop_reason reason = find_route(skb, &ctx->packet.tuple, 1, &hop);

	if (reason)
		return drop(&ctx->packet, reason);
	skb->tc_index = HANDLED(HOOK_EGRESS);
	return bpf_redirect_neigh(hop.ifindex, &hop.neighbour, sizeof(hop.neighbour), 0);
}

/* The kernel may have learnt a path's MTU for the real route, where the socket does not look. */
SUBPROG int heed_learnt_mtu(struct __sk_buff *skb, const struct packet *pkt, struct hop *hop)
{
	struct bpf_fib_lookup fib;

	if (!pkt || !hop || !is_udp(pkt) || pkt->length <= LEAST_MTU || skb->gso_size ||
	    hop->way != WAY_NEIGHBOUR || !is_for_placeholder(skb))
		return 0;
	if (look_up_real_route(skb, &pkt->tuple, pkt->length, 0, 0, &fib) ==
	            BPF_FIB_LKUP_RET_FRAG_NEEDED &&
	    (!hop->mtu || fib.mtu_result < hop->mtu))
		hop->mtu = fib.mtu_result;
	return 0;
}
