/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the kernel's routing tables say of a reply. */
#pragma once

#include "lib/layout.h"

/* Whether there is a route. Its `dmac` stays zero if the next hop has not been resolved. */
INLINE bool look_up_route(struct __sk_buff *skb, const struct tuple *reply, __u32 ifindex,
                          __u32 flags, struct bpf_fib_lookup *route)
{
	/* With no length, the helper would compare the packet at hand with the route's MTU. */
	*route = (struct bpf_fib_lookup){.ifindex = ifindex, .tot_len = 1};
	route->l4_protocol = reply->protocol;
	route->sport = bpf_htons(reply->sport);
	route->dport = bpf_htons(reply->dport);
	if (is_ipv4(&reply->dst)) {
		route->family = AF_INET;
		route->ipv4_src = WORDS(&reply->src)[3];
		route->ipv4_dst = WORDS(&reply->dst)[3];
	} else {
		route->family = AF_INET6;
		__builtin_memcpy(route->ipv6_src, &reply->src, sizeof(reply->src));
		__builtin_memcpy(route->ipv6_dst, &reply->dst, sizeof(reply->dst));
	}

	long result = bpf_fib_lookup(skb, route, sizeof(*route), flags);

	return result == BPF_FIB_LKUP_RET_SUCCESS || result == BPF_FIB_LKUP_RET_NO_NEIGH;
}

/* The route that the reply takes if no routing rule picks another. */
INLINE bool find_main_route(struct __sk_buff *skb, const struct tuple *reply,
                            struct bpf_fib_lookup *route)
{
	return look_up_route(skb, reply, skb->ifindex, BPF_FIB_LOOKUP_DIRECT, route);
}

/*
 * IPv6 takes the device only as a preference, with or without the flag, so the result is checked.
 * With the flag it would also pass over routing rules that match a source.
 */
INLINE bool find_route_out_of(struct __sk_buff *skb, const struct tuple *reply, __u32 ifindex,
                              struct bpf_fib_lookup *route)
{
	__u32 flags = is_ipv4(&reply->dst) ? BPF_FIB_LOOKUP_OUTPUT : 0;

	return look_up_route(skb, reply, ifindex, flags, route) && route->ifindex == ifindex;
}
