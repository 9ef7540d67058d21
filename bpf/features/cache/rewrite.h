/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Changes a packet as its entry says, and keeps the checksums right. */
#pragma once

#include "features/cache/entry.h"

/* The prefix of an IPv4-mapped address adds 0xffff, which is zero in ones' complement. */
INLINE __u16 address_sum(const struct tuple *tuple)
{
	__u64 sum = 0;

#pragma unroll
	for (int i = 0; i < 4; i++)
		sum += (__u64)WORDS(&tuple->src)[i] + WORDS(&tuple->dst)[i];
	return fold(sum);
}

INLINE __be32 ports_of(const struct tuple *tuple)
{
	return bpf_htonl((__u32)tuple->sport << 16 | tuple->dport);
}

/* A checksum, after what it covers has changed by `change`. */
INLINE __u16 adjusted(__u16 checksum, __u32 change)
{
	return ~fold((__u64)change + (__u16)~checksum);
}

INLINE void rewrite_macs(__u16 *macs, const struct cache_entry *entry)
{
#pragma unroll
	for (int i = 0; i < ETH_ALEN; i++)
		macs[i] = entry->macs[i];
}

INLINE void rewrite_ipv4(struct iphdr *ip, const struct cache_entry *entry)
{
	__u32 ttl_change = entry->routed ? (__u16)~bpf_htons(0x100) : 0;

	ip->ttl -= entry->routed;
	ip->check = adjusted(ip->check, entry->address_change + ttl_change);
	ip->saddr = WORDS(&entry->to.src)[3];
	ip->daddr = WORDS(&entry->to.dst)[3];
}

INLINE void rewrite_ipv6(struct ipv6hdr *ip, const struct cache_entry *entry)
{
	ip->hop_limit -= entry->routed;
	__builtin_memcpy(&ip->saddr, &entry->to.src, sizeof(ip->saddr));
	__builtin_memcpy(&ip->daddr, &entry->to.dst, sizeof(ip->daddr));
}

/*
 * tc writes through a helper, though a store would be quicker: the kernel copies every cloned
 * packet for a program that has one, and that is all the TCP on the node.
 */
INLINE bool store_ipv4(struct __sk_buff *skb, const struct cache_entry *entry)
{
	const void *start = (void *)(long)skb->data;
	struct {
		__u16 pad, macs[ETH_ALEN];
		__be16 type;
		struct iphdr ip;
		__be32 ports;
	} headers = {.type = bpf_htons(ETH_P_IP), .ports = ports_of(&entry->to)};

	if (start + ETH_HLEN + sizeof(headers.ip) > (void *)(long)skb->data_end)
		return false;
	headers.ip = *(const struct iphdr *)(start + ETH_HLEN);
	rewrite_macs(headers.macs, entry);
	rewrite_ipv4(&headers.ip, entry);
	return !bpf_skb_store_bytes(skb, 0, headers.macs, sizeof(headers) - sizeof(headers.pad), 0);
}

INLINE bool store_ipv6(struct __sk_buff *skb, const struct cache_entry *entry)
{
	const void *start = (void *)(long)skb->data;
	__be32 ports = ports_of(&entry->to);
	struct ipv6hdr ip;

	if (start + ETH_HLEN + sizeof(ip) > (void *)(long)skb->data_end)
		return false;
	ip = *(const struct ipv6hdr *)(start + ETH_HLEN);
	rewrite_ipv6(&ip, entry);
	/* IPv6 has no header checksum to make up for the change in a sum that the NIC has taken. */
	return !bpf_skb_store_bytes(skb, 0, entry->macs, sizeof(entry->macs), 0) &&
	       !bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), BPF_F_RECOMPUTE_CSUM) &&
	       !(entry->translated &&
	         bpf_skb_store_bytes(skb, ETH_HLEN + sizeof(ip), &ports, sizeof(ports), 0));
}

INLINE bool rewrite_skb(struct __sk_buff *skb, const struct frame *frame,
                        const struct cache_entry *entry)
{
	if (entry->unchanged)
		return true;
	if (!(frame->ipv6 ? store_ipv6(skb, entry) : store_ipv4(skb, entry)))
		return false;
	if (!entry->translated)
		return true;

	bool tcp = is_tcp_frame(frame);
	__u32 at = ETH_HLEN + ip_header_bytes(frame->ipv6) + (tcp ? TCP_CHECKSUM : UDP_CHECKSUM);
	/* A UDP checksum of zero means that there is none, and stays zero. */
	__u64 flags = tcp ? 0 : BPF_F_MARK_MANGLED_0;

	return !bpf_l4_csum_replace(skb, at, 0, entry->address_change, flags | BPF_F_PSEUDO_HDR) &&
	       !bpf_l4_csum_replace(skb, at, 0, entry->port_change, flags);
}
