/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The cache in the driver. tc learns the entries, and gets unchanged whatever has none. */
#pragma once

#include "features/cache/rewrite.h"

/* A sender on the same machine may have left the checksum to a device. Only tc can pass that on. */
INLINE bool is_unfinished(__sum16 checksum, const struct frame *frame)
{
	__u32 length = frame->length - ip_header_bytes(frame->ipv6);

	return checksum ==
	       fold((__u64)address_sum(&frame->tuple) + bpf_htonl(length + frame->tuple.protocol));
}

INLINE bool wrap_frame(struct xdp_md *xdp, const struct frame *frame,
                       const struct cache_entry *entry)
{
	struct outer outer = entry->outer;

	if (bpf_xdp_adjust_head(xdp, -VXLAN_BYTES))
		return false;

	__u16 *start = (void *)(long)xdp->data;

	if ((void *)start + VXLAN_BYTES > (void *)(long)xdp->data_end)
		return false;
	complete_outer(&outer, frame);
	__builtin_memcpy(start, outer.macs, VXLAN_BYTES);
	return true;
}

/* `ipv6` must be a constant. */
INLINE int carry_frame(struct xdp_md *xdp, bool ipv6)
{
	void *start = (void *)(long)xdp->data, *end = (void *)(long)xdp->data_end;
	const struct fast_path *fast_path = get_fast_path();
	struct frame frame;

	if (!fast_path || !read_frame(start, end, ipv6, &frame))
		return XDP_PASS;
	frame.signature.ifindex = xdp->ingress_ifindex;

	struct cache_entry *entry = bpf_map_lookup_elem(&fl_cache, &frame.tuple);

	if (!entry || !entry->for_xdp)
		return XDP_PASS;
	/* tc sees this segment only after the rest of its batch has been here. */
	if (frame.tcp_flags & TCP_CONTROL) {
		end_entry(entry);
		return XDP_PASS;
	}

	void *ports = start + ETH_HLEN + ip_header_bytes(ipv6);
	bool tcp = is_tcp_frame(&frame);
	__sum16 *checksum = ports + (tcp ? TCP_CHECKSUM : UDP_CHECKSUM);

	/* Linux 6.1 has forgotten that TCP got the longer bounds check. */
	barrier_var(checksum);
	if (!applies(entry, &frame, fast_path) || (void *)(checksum + 1) > end ||
	    ETH_HLEN + frame.length > end - start || is_unfinished(*checksum, &frame))
		return XDP_PASS;
	rewrite_macs(start, entry);
	if (ipv6)
		rewrite_ipv6(start + ETH_HLEN, entry);
	else
		rewrite_ipv4(start + ETH_HLEN, entry);
	*(__be32 *)ports = ports_of(&entry->to);
	if (tcp || *checksum) {
		__u16 sum = adjusted(*checksum, entry->address_change + entry->port_change);

		*checksum = tcp || sum ? sum : 0xffff;
	}

	bool wraps = entry->tunnel == TUNNEL_WRAP;
	__u32 ifindex = wraps ? entry->outer_ifindex : entry->ifindex;

	/* A driver must leave room for this. */
	if (wraps && !wrap_frame(xdp, &frame, entry))
		return XDP_ABORTED;
	count_carried(&fl_xdp_packets, &frame, entry);
	return ifindex == xdp->ingress_ifindex ? XDP_TX : bpf_redirect(ifindex, 0);
}

INLINE int try_cache_in_driver(struct xdp_md *xdp)
{
	const struct ethhdr *eth = (void *)(long)xdp->data;

	if ((void *)(eth + 1) > (void *)(long)xdp->data_end)
		return XDP_PASS;
	if (eth->h_proto == bpf_htons(ETH_P_IPV6))
		return carry_frame(xdp, true);
	return eth->h_proto == bpf_htons(ETH_P_IP) ? carry_frame(xdp, false) : XDP_PASS;
}
