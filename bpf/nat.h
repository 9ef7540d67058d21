/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Rewrites a packet's addresses, ports and TTL, and keeps its checksums right. */
#pragma once

#include "parse.h"

INLINE __be32 ports_of(const struct tuple *tuple)
{
	return bpf_htonl((__u32)tuple->sport << 16 | tuple->dport);
}

/* The same in both families, since the prefix of an IPv4-mapped address cancels out. */
INLINE __u32 address_change(const struct tuple *from, const struct tuple *to)
{
	return bpf_csum_diff(WORDS(&from->src), 2 * sizeof(struct ip_addr), WORDS(&to->src),
	                     2 * sizeof(struct ip_addr), 0);
}

INLINE __u16 fold(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

/* A checksum, after what it covers has changed by `change`. */
INLINE __u16 adjusted(__u16 checksum, __u32 change)
{
	return ~fold(fold(change) + (__u16)~checksum);
}

/* The sum of the pseudo-header that TCP, UDP and ICMPv6 checksums cover. */
INLINE __u32 pseudo_sum(const struct tuple *tuple, __u8 protocol, __u32 length)
{
	__be32 rest = bpf_htonl(length + protocol);

	/* The prefix of an IPv4-mapped address adds 0xffff, which is zero in this arithmetic. */
	return bpf_csum_diff(
	        NULL, 0, &rest, sizeof(rest),
	        bpf_csum_diff(NULL, 0, WORDS(&tuple->src), 2 * sizeof(struct ip_addr), 0));
}

INLINE bool store_addresses(struct __sk_buff *skb, const struct packet *pkt, const struct tuple *to,
                            __u32 change)
{
	__be32 ipv4[] = {WORDS(&to->src)[3], WORDS(&to->dst)[3]};

	/* IPv6 has no header checksum that makes up for the change in a NIC's sum of the packet. */
	if (pkt->ipv6)
		return !bpf_skb_store_bytes(skb, pkt->l3 + offsetof(struct ipv6hdr, saddr),
		                            &to->src, 2 * sizeof(struct ip_addr),
		                            pkt->quoted ? 0 : BPF_F_RECOMPUTE_CSUM);
	return store(skb, pkt->l3 + offsetof(struct iphdr, saddr), ipv4, sizeof(ipv4)) &&
	       !bpf_l3_csum_replace(skb, pkt->l3 + offsetof(struct iphdr, check), 0, change, 0);
}

INLINE __u32 checksum_offset(const struct packet *pkt)
{
	if (pkt->icmp_error)
		return pkt->l4 + ICMP_CHECKSUM;
	return pkt->l4 + (is_tcp(pkt) ? TCP_CHECKSUM : UDP_CHECKSUM);
}

STEP rewrite(struct __sk_buff *skb, const struct packet *pkt, const struct tuple *to)
{
	if (!pkt || !to)
		return false;

	__u32 change = address_change(&pkt->tuple, to), checksum = checksum_offset(pkt);
	/* A UDP checksum of zero means that there is none, and stays zero. */
	__u64 udp = is_udp(pkt) ? BPF_F_MARK_MANGLED_0 : 0;
	__be32 ports = ports_of(to);

	if (!store_addresses(skb, pkt, to, change))
		return false;
	if (pkt->fragment_offset || (pkt->icmp_error && !pkt->ipv6))
		return true;
	if (bpf_l4_csum_replace(skb, checksum, 0, change, BPF_F_PSEUDO_HDR | udp))
		return false;
	if (pkt->icmp_error)
		return true;
	return !bpf_l4_csum_replace(skb, checksum, ports_of(&pkt->tuple), ports,
	                            sizeof(ports) | udp) &&
	       store(skb, pkt->l4, &ports, sizeof(ports));
}

INLINE bool lower_ttl(struct __sk_buff *skb, const struct packet *pkt)
{
	__u8 ttl = pkt->ttl - 1;

	if (pkt->ipv6)
		return !bpf_skb_store_bytes(skb, pkt->l3 + offsetof(struct ipv6hdr, hop_limit),
		                            &ttl, sizeof(ttl), BPF_F_RECOMPUTE_CSUM);
	return store(skb, pkt->l3 + offsetof(struct iphdr, ttl), &ttl, sizeof(ttl)) &&
	       !bpf_l3_csum_replace(skb, pkt->l3 + offsetof(struct iphdr, check), bpf_htons(0x100),
	                            0, 2);
}

/* Clears an IPv4 packet's DF. It gets an id too, since with DF it need not have had one. */
STEP allow_fragments(struct __sk_buff *skb, __u32 l3)
{
	__be16 now[] = {bpf_get_prandom_u32(), 0};
	__be32 before, after;

	__builtin_memcpy(&after, now, sizeof(after));
	return load(skb, l3 + offsetof(struct iphdr, id), &before, sizeof(before)) &&
	       store(skb, l3 + offsetof(struct iphdr, id), &after, sizeof(after)) &&
	       !bpf_l3_csum_replace(skb, l3 + offsetof(struct iphdr, check), before, after,
	                            sizeof(after));
}

/*
 * Makes room for a new packet of `length` bytes in place of this one. The old one may be waiting
 * for a device to fill in its checksum, which would now damage it. No helper cancels that, but the
 * kernel does once the place where the sum starts has been cut off.
 */
INLINE bool blank(struct __sk_buff *skb, const struct packet *pkt, __u32 length)
{
	const int surplus = 2 * MAX_HEADERS;

	return !bpf_skb_change_tail(skb, pkt->l3 + length + surplus, 0) &&
	       !bpf_skb_adjust_room(skb, -surplus, BPF_ADJ_ROOM_NET, 0);
}
