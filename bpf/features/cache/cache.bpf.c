/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The programs of --fast-path and --xdp. The cache remembers what the stack did to one packet of a
 * busy flow, NAT included, and does the same to that flow's packets for under a second.
 *
 *   frame.h    the packets that can be cached      hooks.h    carries packets in tc
 *   entry.h    an entry, and when it applies       xdp.h      and in the driver
 *   learn.h    follows a packet through the stack  drain.h    keeps them in order into a pod
 *   rewrite.h  repeats the stack's changes         reset.h    shows conntrack a connection's end
 *   vxlan.h    reads and writes outer headers      tunnel.h   learns them, and skips the device
 */
#include "features/cache/hooks.h"
#include "features/cache/xdp.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* The programs that the hooks would have without the cache. */
enum {
	NEXT_INGRESS,
	NEXT_EGRESS
};
MAP(fl_next_hooks, PROG_ARRAY, 0, __u32, __u32, 2);

SEC("tc")
int fl_cache_in(struct __sk_buff *skb)
{
	int verdict = try_cache(skb);

	if (verdict == TC_ACT_UNSPEC)
		bpf_tail_call(skb, &fl_next_hooks, NEXT_INGRESS);
	return verdict;
}

/* For a device on which another feature needs egress too. */
SEC("tc")
int fl_cache_out(struct __sk_buff *skb)
{
	int verdict = watch_egress(skb);

	if (verdict == TC_ACT_UNSPEC)
		bpf_tail_call(skb, &fl_next_hooks, NEXT_EGRESS);
	return verdict;
}

SEC("tc")
int fl_cache_learn(struct __sk_buff *skb)
{
	return watch_egress(skb);
}

/* "frags" lets it attach at a jumbo MTU. */
SEC("xdp.frags")
int fl_xdp(struct xdp_md *xdp)
{
	return try_cache_in_driver(xdp);
}
