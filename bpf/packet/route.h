/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks the kernel's routing tables. */
#pragma once

#include "lib/layout.h"

/* Whether there is a route. Its `dmac` stays zero if the next hop has not been resolved. */
INLINE bool look_up_route(struct __sk_buff *skb, const struct tuple *tuple, __u32 ifindex,
                          __u32 flags, struct bpf_fib_lookup *route)
{
	/* With no length, the helper would compare the packet at hand with the route's MTU. */
	*route = (struct bpf_fib_lookup){.ifindex = ifindex, .tot_len = 1};
	route->l4_protocol = tuple->protocol;
	route->sport = bpf_htons(tuple->sport);
	route->dport = bpf_htons(tuple->dport);
	if (is_ipv4(&tuple->dst)) {
		route->family = AF_INET;
		route->ipv4_src = WORDS(&tuple->src)[3];
		route->ipv4_dst = WORDS(&tuple->dst)[3];
	} else {
		route->family = AF_INET6;
		__builtin_memcpy(route->ipv6_src, &tuple->src, sizeof(tuple->src));
		__builtin_memcpy(route->ipv6_dst, &tuple->dst, sizeof(tuple->dst));
	}

	long result = bpf_fib_lookup(skb, route, sizeof(*route), flags);

	return result == BPF_FIB_LKUP_RET_SUCCESS || result == BPF_FIB_LKUP_RET_NO_NEIGH;
}
