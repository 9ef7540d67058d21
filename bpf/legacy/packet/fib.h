/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks the kernel's routing tables for a packet's next hop, and for a flow's source address. */
#pragma once

#include "packet/parse.h"

/* BPF_FIB_LOOKUP_SRC. Kernels that lack it answer EINVAL. */
#define LOOK_UP_SOURCE (1U << 4)

/*
 * The agent routes the node's packets for a frontend to a placeholder next hop, for which we
 * answer. src/plan/frontend-routes.ts says why, and has the same IP addresses.
 */
#define PLACEHOLDER_IPV4 0xa9fefaa1
#define PLACEHOLDER_IPV6_HOST 0xfa141ead
#define PLACEHOLDER_MAC 0x02fa141ead01ULL

enum BYTE way {
	WAY_ON,        /* where it was going anyway */
	WAY_NEIGHBOUR, /* out of a device, to a next hop */
	WAY_LINK,      /* out of a device, to known MAC addresses */
	WAY_IN,        /* into the stack, as if a device had received it */
	WAY_RECEIVED,  /* the same, for a packet that has other MAC addresses than that device's */
	WAY_LOOPBACK,
	WAY_BACK, /* to its sender */
};

struct hop {
	struct bpf_redir_neigh neighbour;
	__u32 ifindex;
	__u32 mtu;               /* 0 unless the packet is too big */
	__u8 macs[2 * ETH_ALEN]; /* for a next hop that is resolved */
	enum way way;
	bool unresolved;   /* the next hop's MAC address is not known yet */
	bool encapsulates; /* the route has an `encap`, and names no next hop to us */
	bool with_note;
};

/* Describes a packet made on this node. An `ifindex` asks for a route out of that device. */
INLINE void describe_packet(struct bpf_fib_lookup *fib, const struct tuple *to, __u32 length,
                            __u32 ifindex)
{
	*fib = (struct bpf_fib_lookup){
	        .family = AF_INET6,
	        .l4_protocol = to->protocol,
	        .sport = bpf_htons(to->sport),
	        .dport = bpf_htons(to->dport),
	        .tot_len = length > 0xffff ? 0xffff : length,
	        .ifindex = ifindex ?: LOOPBACK_IFINDEX,
	};
	if (is_ipv4(&to->dst)) {
		fib->family = AF_INET;
		fib->ipv4_src = WORDS(&to->src)[3];
		fib->ipv4_dst = WORDS(&to->dst)[3];
	} else {
		__builtin_memcpy(fib->ipv6_src, &to->src, sizeof(to->src));
		__builtin_memcpy(fib->ipv6_dst, &to->dst, sizeof(to->dst));
	}
}

INLINE bool leads_out(long result, const struct bpf_fib_lookup *fib)
{
	return (result == BPF_FIB_LKUP_RET_SUCCESS || result == BPF_FIB_LKUP_RET_NO_NEIGH) &&
	       fib->ifindex != LOOPBACK_IFINDEX;
}

INLINE bool is_placeholder_ipv6(const __be32 *words)
{
	return words[0] == bpf_htonl(0xfe800000) && !words[2] &&
	       words[3] == bpf_htonl(PLACEHOLDER_IPV6_HOST);
}

INLINE bool is_placeholder(const struct bpf_fib_lookup *fib)
{
	return fib->family == AF_INET ? fib->ipv4_dst == bpf_htonl(PLACEHOLDER_IPV4)
	                              : is_placeholder_ipv6(fib->ipv6_dst);
}

/* The agent's rules match only TCP, UDP and SCTP. */
INLINE long look_up_real_route(void *ctx, const struct tuple *to, __u32 length, __u32 ifindex,
                               __u32 flags, struct bpf_fib_lookup *fib)
{
	describe_packet(fib, to, length, ifindex);
	fib->l4_protocol = PROTOCOL_ANY;
	return bpf_fib_lookup(ctx, fib, sizeof(*fib), flags);
}

/* Never gives the placeholder, though a backend or client may have a frontend's address and port.
 */
INLINE long look_up_route(void *ctx, const struct tuple *to, __u32 length, __u32 ifindex,
                          __u32 flags, struct bpf_fib_lookup *fib)
{
	flags |= ifindex ? BPF_FIB_LOOKUP_OUTPUT : 0;
	describe_packet(fib, to, length, ifindex);

	long result = bpf_fib_lookup(ctx, fib, sizeof(*fib), flags);

	return is_placeholder(fib) ? look_up_real_route(ctx, to, length, ifindex, flags, fib)
	                           : result;
}

/* The kernel does not tell which device such a route leads to. */
INLINE enum drop_reason use_external_tunnel(struct hop *hop)
{
	const struct wiring *wiring = get_wiring();

	if (!wiring || !wiring->external_tunnel ||
	    (hop->ifindex && hop->ifindex != wiring->external_tunnel))
		return DROP_NO_ROUTE;
	hop->ifindex = wiring->external_tunnel;
	hop->encapsulates = true;
	hop->way = WAY_NEIGHBOUR;
	return DROP_NONE;
}

/* `hop->ifindex` may name the device to leave by. */
SUBPROG enum drop_reason find_route(struct __sk_buff *skb, const struct tuple *to, __u32 length,
                                    struct hop *hop)
{
	struct bpf_fib_lookup fib;

	if (!to || !hop)
		return DROP_NO_ROUTE;

	long result = look_up_route(skb, to, length, hop->ifindex, 0, &fib);

	switch (result) {
	case BPF_FIB_LKUP_RET_SUCCESS:
	case BPF_FIB_LKUP_RET_NO_NEIGH:
		if (hop->ifindex && hop->ifindex != fib.ifindex)
			return DROP_NO_ROUTE;
		hop->ifindex = fib.ifindex;
		hop->unresolved = result == BPF_FIB_LKUP_RET_NO_NEIGH;
		__builtin_memcpy(hop->macs, fib.dmac, ETH_ALEN);
		__builtin_memcpy(hop->macs + ETH_ALEN, fib.smac, ETH_ALEN);
		hop->neighbour.nh_family = fib.family;
		__builtin_memcpy(hop->neighbour.ipv6_nh, fib.ipv6_dst, sizeof(fib.ipv6_dst));
		hop->way = WAY_NEIGHBOUR;
		return DROP_NONE;
	case BPF_FIB_LKUP_RET_FRAG_NEEDED:
		hop->mtu = fib.mtu_result;
		hop->way = WAY_NEIGHBOUR;
		return DROP_NONE;
	case BPF_FIB_LKUP_RET_UNSUPP_LWT:
		return use_external_tunnel(hop);
	case BPF_FIB_LKUP_RET_FWD_DISABLED:
		return DROP_FORWARDING_OFF;
	default:
		return DROP_NO_ROUTE;
	}
}

/* Gives a tuple the source that a socket of this node would have on its way out of that device. */
SUBPROG enum drop_reason translate_source(struct __sk_buff *skb, struct tuple *to, __u32 ifindex)
{
	const struct device *device = get_device(ifindex);
	struct bpf_fib_lookup fib;

	if (!to || !device)
		return DROP_NO_NAT_ADDRESS;
	make_unspecified(&to->src);
	to->sport = 0;

	/* No route names a bridge's port. */
	__u32 out = device->bridge_port ? 0 : ifindex;

	if (leads_out(look_up_route(skb, to, 1, out, LOOK_UP_SOURCE, &fib), &fib)) {
		if (is_ipv4(&to->dst))
			set_ipv4(&to->src, fib.ipv4_src);
		else
			__builtin_memcpy(&to->src, fib.ipv6_src, sizeof(to->src));
		if (is_node_address(&to->src) && !is_loopback(&to->src))
			return DROP_NONE;
	}
	to->src = is_ipv4(&to->dst) ? device->source_ipv4 : device->source_ipv6;
	return is_unspecified(&to->src) ? DROP_NO_NAT_ADDRESS : DROP_NONE;
}
