/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The outer headers of VXLAN over IPv4, which an entry may hold too. */
#pragma once

#include "features/cache/frame.h"

#define VXLAN_BYTES 50
#define VXLAN_HAS_VNI 0x08000000

struct outer {
	__u16 pad, macs[ETH_ALEN];
	__be16 type;
	struct iphdr ip;
	__be16 sport, dport, udp_length, udp_checksum;
	__be32 flags, vni;
};

/* Leaves zero in what differs among a flow's packets. The inner frame must fill the outer one. */
INLINE bool read_vxlan(struct __sk_buff *skb, const struct frame *frame, struct outer *outer,
                       struct frame *inner)
{
	const void *start = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	const struct outer *found = start - sizeof(found->pad);
	const struct ethhdr *eth = start + VXLAN_BYTES;

	if (frame->ipv6 || is_tcp_frame(frame) || (const void *)(eth + 1) > end ||
	    found->flags != bpf_htonl(VXLAN_HAS_VNI) ||
	    !read_ethernet(eth, end, eth->h_proto, inner) ||
	    inner->length + VXLAN_BYTES != frame->length)
		return false;
	*outer = (struct outer){.type = found->type, .ip = found->ip};
	__builtin_memcpy(outer->macs, frame->signature.macs, sizeof(outer->macs));
	outer->ip.tos &= ~ECN_CONGESTED;
	outer->ip.tot_len = outer->ip.id = outer->ip.check = 0;
	outer->sport = found->sport;
	outer->dport = found->dport;
	outer->flags = found->flags;
	outer->vni = found->vni;
	if (skb->gso_size)
		inner->longest = inner->header_bytes + skb->gso_size;
	return true;
}

INLINE bool same_outer(const struct outer *a, const struct outer *b)
{
	__u32 difference = 0;

#pragma unroll
	for (unsigned i = 0; i < sizeof(*a) / sizeof(__u32); i++)
		difference |= ((const __u32 *)a)[i] ^ ((const __u32 *)b)[i];
	return !difference;
}

/* The UDP checksum stays zero, which means none. The inner packet has its own. */
INLINE void complete_outer(struct outer *outer, const struct frame *inner)
{
	__u64 sum = 0;

	outer->ip.tos |= inner->ecn == ECN_CONGESTED ? ECN_CAPABLE : inner->ecn;
	outer->ip.tot_len = bpf_htons(inner->length + VXLAN_BYTES);
	outer->ip.id = bpf_get_prandom_u32();
	outer->udp_length = bpf_htons(inner->length + VXLAN_BYTES - sizeof(outer->ip));
#pragma unroll
	for (unsigned i = 0; i < sizeof(outer->ip) / sizeof(__u32); i++)
		sum += ((const __u32 *)&outer->ip)[i];
	outer->ip.check = ~fold(sum);
}
