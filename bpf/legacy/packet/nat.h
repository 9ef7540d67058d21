/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Rewrites a packet's addresses, ports and TTL, and keeps its checksums right. */
#pragma once

#include "packet/sctp.h"

INLINE __be32 ports_of(const struct tuple *tuple)
{
	return bpf_htonl((__u32)tuple->sport << 16 | tuple->dport);
}

/* Ones' complement sums are worked out here, since a call of bpf_csum_diff costs more than they do.
 */
INLINE __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

/* The same in both families, since the prefix of an IPv4-mapped address adds 0xffff: that is zero.
 */
INLINE __u16 address_sum(const struct tuple *tuple)
{
	__u64 sum = 0;

#pragma unroll
	for (int i = 0; i < 4; i++)
		sum += (__u64)WORDS(&tuple->src)[i] + WORDS(&tuple->dst)[i];
	return fold(sum);
}

INLINE __u32 address_change(const struct tuple *from, const struct tuple *to)
{
	return address_sum(to) + (__u16)~address_sum(from);
}

INLINE __u32 port_change(const struct tuple *from, const struct tuple *to)
{
	return fold((__u64)ports_of(to) + ~ports_of(from));
}

/* A checksum, after what it covers has changed by `change`. */
INLINE __u16 adjusted(__u16 checksum, __u32 change)
{
	return ~fold((__u64)change + (__u16)~checksum);
}

/* The sum of the pseudo-header that TCP, UDP and ICMPv6 checksums cover. */
INLINE __u16 pseudo_sum(const struct tuple *tuple, __u8 protocol, __u32 length)
{
	return fold((__u64)address_sum(tuple) + bpf_htonl(length + protocol));
}

/* The end of an IPv4 header, which holds all that is ever changed in it. */
struct ipv4_tail {
	__u8 ttl;
	__u8 protocol;
	__sum16 check;
	__be32 saddr;
	__be32 daddr;
};

/* `routed` takes one off the TTL. */
INLINE struct ipv4_tail new_ipv4_tail(const struct packet *pkt, const struct tuple *to,
                                      __u32 change, bool routed)
{
	if (routed)
		change += (__u16)~bpf_htons(0x100);
	return (struct ipv4_tail){pkt->ttl - routed, pkt->tuple.protocol,
	                          adjusted(pkt->ipv4_checksum, change), WORDS(&to->src)[3],
	                          WORDS(&to->dst)[3]};
}

/*
 * Through a helper, though a store would be quicker: the kernel copies every cloned packet for a
 * program that has one, and that is all the TCP on the node.
 */
INLINE bool store_addresses(struct __sk_buff *skb, const struct packet *pkt, const struct tuple *to,
                            __u32 change, bool routed)
{
	if (!pkt->ipv6) {
		struct ipv4_tail tail = new_ipv4_tail(pkt, to, change, routed);

		return store(skb, pkt->l3 + offsetof(struct iphdr, ttl), &tail, sizeof(tail));
	}

	/* IPv6 has no header checksum that makes up for the change in a NIC's sum of the packet. */
	__u64 flags = pkt->quoted ? 0 : BPF_F_RECOMPUTE_CSUM;
	__u8 ttl = pkt->ttl - 1;

	return !bpf_skb_store_bytes(skb, pkt->l3 + offsetof(struct ipv6hdr, saddr), &to->src,
	                            2 * sizeof(struct ip_addr), flags) &&
	       !(routed && bpf_skb_store_bytes(skb, pkt->l3 + offsetof(struct ipv6hdr, hop_limit),
	                                       &ttl, sizeof(ttl), flags));
}

INLINE __u32 checksum_offset(const struct packet *pkt)
{
	if (pkt->icmp_error)
		return pkt->l4 + ICMP_CHECKSUM;
	return pkt->l4 + (is_tcp(pkt) ? TCP_CHECKSUM : UDP_CHECKSUM);
}

INLINE bool store_tuple(struct __sk_buff *skb, const struct packet *pkt, const struct tuple *to,
                        __u32 change, bool routed)
{
	bool with_ports = !pkt->fragment_offset && !pkt->icmp_error;
	struct {
		struct ipv4_tail tail;
		__be32 ports;
	} bytes = {new_ipv4_tail(pkt, to, change, routed), ports_of(to)};

	/* With no IPv4 options the ports follow the addresses, and one call does for both. */
	if (with_ports && pkt->l4 == pkt->l3 + sizeof(struct iphdr))
		return store(skb, pkt->l3 + offsetof(struct iphdr, ttl), &bytes, sizeof(bytes));
	return store_addresses(skb, pkt, to, change, routed) &&
	       (!with_ports || store(skb, pkt->l4, &bytes.ports, sizeof(bytes.ports)));
}

SUBPROG bool rewrite(struct __sk_buff *skb, const struct packet *pkt, const struct tuple *to,
                     bool routed)
{
	if (!pkt || !to)
		return false;

	__u32 change = address_change(&pkt->tuple, to), checksum = checksum_offset(pkt);
	/* A UDP checksum of zero means that there is none, and stays zero. */
	__u64 udp = is_udp(pkt) ? BPF_F_MARK_MANGLED_0 : 0;
	__be32 old_ports = ports_of(&pkt->tuple), ports = ports_of(to);

	if (!store_tuple(skb, pkt, to, change, routed))
		return false;
	if (pkt->fragment_offset || (pkt->icmp_error && !pkt->ipv6))
		return true;
	if (is_sctp(pkt))
		return ports == old_ports || adjust_sctp_checksum(skb, pkt, ports ^ old_ports);
	if (bpf_l4_csum_replace(skb, checksum, 0, change, BPF_F_PSEUDO_HDR | udp))
		return false;
	return pkt->icmp_error || ports == old_ports ||
	       !bpf_l4_csum_replace(skb, checksum, old_ports, ports, sizeof(ports) | udp);
}

/* Clears an IPv4 packet's DF. It gets an id too, since with DF it need not have had one. */
SUBPROG bool allow_fragments(struct __sk_buff *skb, __u32 l3)
{
	__be16 now[] = {bpf_get_prandom_u32(), 0};
	__be32 before, after;

	__builtin_memcpy(&after, now, sizeof(after));
	return load(skb, l3 + offsetof(struct iphdr, id), &before, sizeof(before)) &&
	       store(skb, l3 + offsetof(struct iphdr, id), &after, sizeof(after)) &&
	       !bpf_l3_csum_replace(skb, l3 + offsetof(struct iphdr, check), before, after,
	                            sizeof(after));
}

#define RESET_SURPLUS (2 * MAX_HEADERS)

/*
 * Makes room for a new packet of `length` bytes in place of this one. The old one may be waiting
 * for a device to fill in its checksum, which would now damage it. No helper cancels that, but the
 * kernel does, from Linux 6.1.5, once the place where the sum starts has been cut off.
 */
INLINE bool reset_payload(struct __sk_buff *skb, const struct packet *pkt, __u32 length)
{
	return !bpf_skb_change_tail(skb, pkt->l3 + length + RESET_SURPLUS, 0) &&
	       !bpf_skb_adjust_room(skb, -RESET_SURPLUS, BPF_ADJ_ROOM_NET, 0);
}
