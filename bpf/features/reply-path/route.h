/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the kernel's routing tables say of a reply. */
#pragma once

#include "packet/route.h"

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
