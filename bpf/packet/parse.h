/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Reads a packet's addresses and ports. Offsets count from the IP header, so devices with no
 * Ethernet header need no other program. A packet that cannot be read here gets no tag, and is then
 * served from the nftables table's slots, after the kernel has checked and reassembled it.
 */
#pragma once

#include "lib/layout.h"

#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define MAX_EXTENSION_HEADERS 6
/* Enough for an ICMPv6 error with the headers that it quotes. */
#define HEADER_BYTES 192

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10
#define SCTP_CHUNK_TYPE_OFFSET 12
#define SCTP_INIT 1
#define ICMP_HEADER_BYTES 8

struct packet {
	struct tuple tuple;
	__u32 offset; /* of the next header to read */
	__u16 length; /* as the IP header has it, which for IPv6 is without itself. 0 for BIG TCP */
	__u8 tcp_flags;
	__u8 tcp_words; /* the length of TCP's header */
	__u32 tcp_sequence;
};

/* How a TCP header begins. A UDP header has its length where this has half of the sequence. */
struct tcp_start {
	__be16 sport, dport;
	__be32 sequence, ack;
	__u8 words, flags;
	__be16 window;
};

INLINE struct tuple reversed(const struct tuple *tuple)
{
	return (struct tuple){tuple->dst,   tuple->src,      tuple->dport,
	                      tuple->sport, tuple->protocol, {}};
}

INLINE bool same_tuple(const struct tuple *a, const struct tuple *b)
{
	return same_addr(&a->src, &b->src) && same_addr(&a->dst, &b->dst) && a->sport == b->sport &&
	       a->dport == b->dport && a->protocol == b->protocol;
}

INLINE bool has_ports(const struct packet *pkt)
{
	enum protocol protocol = pkt->tuple.protocol;

	return protocol == PROTOCOL_TCP || protocol == PROTOCOL_UDP || protocol == PROTOCOL_SCTP;
}

INLINE bool load(struct __sk_buff *skb, __u32 offset, void *to, __u32 size)
{
	if (!bpf_skb_load_bytes_relative(skb, offset, to, size, BPF_HDR_START_NET))
		return true;
	/*
	 * That helper sees only the linear part, where a driver need not have put the headers. A
	 * GSO packet has them there, and to pull more would corrupt its list of segments.
	 */
	if (skb->gso_size)
		return false;
	bpf_skb_pull_data(skb, skb->len < HEADER_BYTES ? skb->len : HEADER_BYTES);
	return !bpf_skb_load_bytes_relative(skb, offset, to, size, BPF_HDR_START_NET);
}

INLINE bool parse_ipv4(struct __sk_buff *skb, struct packet *pkt)
{
	struct iphdr ip;

	if (!load(skb, pkt->offset, &ip, sizeof(ip)))
		return false;
	set_ipv4(&pkt->tuple.src, ip.saddr);
	set_ipv4(&pkt->tuple.dst, ip.daddr);
	pkt->tuple.protocol = ip.protocol;
	pkt->offset += ip.ihl * 4;
	pkt->length = bpf_ntohs(ip.tot_len);
	return !(ip.frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET));
}

INLINE bool is_extension_header(__u8 type)
{
	return type == IPPROTO_HOPOPTS || type == IPPROTO_ROUTING || type == IPPROTO_FRAGMENT ||
	       type == IPPROTO_DSTOPTS;
}

INLINE bool skip_extension_header(struct __sk_buff *skb, struct packet *pkt)
{
	struct {
		__u8 next, length;
		__be16 fragment_offset;
	} header;
	bool fragment = (__u8)pkt->tuple.protocol == IPPROTO_FRAGMENT;

	if (!load(skb, pkt->offset, &header, sizeof(header)))
		return false;
	pkt->tuple.protocol = header.next;
	pkt->offset += fragment ? 8 : (header.length + 1) * 8;
	return !fragment || !(header.fragment_offset & bpf_htons(IPV6_FRAGMENT_OFFSET));
}

INLINE bool parse_ipv6(struct __sk_buff *skb, struct packet *pkt)
{
	struct ipv6hdr ip;

	if (!load(skb, pkt->offset, &ip, sizeof(ip)))
		return false;
	set_ipv6(&pkt->tuple.src, ip.saddr.s6_addr32);
	set_ipv6(&pkt->tuple.dst, ip.daddr.s6_addr32);
	/* On the wire these are not IPv4 addresses, and must not find IPv4's entries. */
	if (is_ipv4(&pkt->tuple.src) || is_ipv4(&pkt->tuple.dst))
		return false;
	pkt->tuple.protocol = ip.nexthdr;
	pkt->offset += sizeof(ip);
	pkt->length = bpf_ntohs(ip.payload_len);
	for (int i = 0; i < MAX_EXTENSION_HEADERS && is_extension_header(pkt->tuple.protocol);
	     i++) {
		if (!skip_extension_header(skb, pkt))
			return false;
	}
	return true;
}

/*
 * Leaves the offset at the transport header. Later fragments have none, and need no tag: the
 * reassembled packet takes the priority of the fragment at offset 0.
 */
INLINE bool parse_ip(struct __sk_buff *skb, struct packet *pkt)
{
	if (skb->protocol == bpf_htons(ETH_P_IP))
		return parse_ipv4(skb, pkt);
	return skb->protocol == bpf_htons(ETH_P_IPV6) && parse_ipv6(skb, pkt);
}

INLINE bool parse_ports(struct __sk_buff *skb, struct packet *pkt)
{
	__be16 ports[2];

	if (!load(skb, pkt->offset, ports, sizeof(ports)))
		return false;
	pkt->tuple.sport = bpf_ntohs(ports[0]);
	pkt->tuple.dport = bpf_ntohs(ports[1]);
	return true;
}

INLINE bool parse_tcp(struct __sk_buff *skb, struct packet *pkt)
{
	struct tcp_start tcp;

	if (!load(skb, pkt->offset, &tcp, sizeof(tcp)))
		return false;
	pkt->tuple.sport = bpf_ntohs(tcp.sport);
	pkt->tuple.dport = bpf_ntohs(tcp.dport);
	pkt->tcp_sequence = bpf_ntohl(tcp.sequence);
	pkt->tcp_flags = tcp.flags;
	pkt->tcp_words = tcp.words >> 4;
	return true;
}

/* Whether the packet is a TCP SYN, an SCTP INIT or any UDP datagram. It parses a TCP header. */
INLINE bool may_open_flow(struct __sk_buff *skb, struct packet *pkt)
{
	__u8 byte;

	if (pkt->tuple.protocol == PROTOCOL_TCP)
		return parse_tcp(skb, pkt) &&
		       (pkt->tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST | TCP_FIN)) == TCP_SYN;
	if (pkt->tuple.protocol == PROTOCOL_SCTP)
		return load(skb, pkt->offset + SCTP_CHUNK_TYPE_OFFSET, &byte, 1) &&
		       byte == SCTP_INIT;
	return pkt->tuple.protocol == PROTOCOL_UDP;
}

INLINE bool is_icmp_error(struct __sk_buff *skb, const struct packet *pkt)
{
	__u8 type;

	if (pkt->tuple.protocol == PROTOCOL_ICMPV6)
		return load(skb, pkt->offset, &type, 1) && type < 128;
	/* Destination unreachable, time exceeded and parameter problem. */
	return pkt->tuple.protocol == PROTOCOL_ICMP && load(skb, pkt->offset, &type, 1) &&
	       (type == 3 || type == 11 || type == 12);
}

/* Replaces an ICMP error's tuple with that of the packet which the quoted one answered. */
INLINE bool parse_quoted_reply(struct __sk_buff *skb, struct packet *pkt)
{
	pkt->offset += ICMP_HEADER_BYTES;
	if (!parse_ip(skb, pkt) || !parse_ports(skb, pkt))
		return false;
	pkt->tuple = reversed(&pkt->tuple);
	return true;
}
