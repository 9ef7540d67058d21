/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads a packet's headers: in place if they are plain, and otherwise through the helpers. */
#pragma once

#include "lib/monitor.h"

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10

#define IPV4_DONT_FRAGMENT 0x4000
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_OFFSET 0x1fff
#define IPV6_MORE_FRAGMENTS 0x0001
#define IPV6_OFFSET 0xfff8
#define MAX_EXTENSION_HEADERS 6

/* The length of a UDP header, of an ICMP header, and of what every ICMP error quotes. */
#define SHORT_HEADER 8
#define TCP_CHECKSUM 16
#define UDP_CHECKSUM 6
#define ICMP_CHECKSUM 2

struct tcp_header {
	__be16 sport;
	__be16 dport;
	__be32 seq;
	__be32 ack;
	__u8 words; /* in the upper four bits */
	__u8 flags;
	__be16 window;
	__sum16 checksum;
	__be16 urgent;
};

struct sctp_header {
	__be16 sport;
	__be16 dport;
	__be32 tag;
	__le32 checksum;
};

/* What an SCTP packet does to its association. */
enum BYTE sctp_event {
	SCTP_OTHER,
	SCTP_INIT,
	SCTP_INIT_ACK,
	SCTP_SHUTDOWN, /* any of the three chunks that end it in order */
	SCTP_ABORT,
};

struct fragment_header {
	__u8 next;
	__u8 reserved;
	__be16 offset;
	__be32 id;
};

struct packet {
	struct tuple tuple;
	__u32 length;                 /* from the IP header on, as that header states it */
	__u32 service;                /* once it is known */
	enum drop_reason drop_reason; /* after STEP_DROP */
	__u32 tcp_seq;
	__u32 tcp_ack;
	__u32 tcp_payload; /* its length */
	__u32 sctp_length; /* from its header on, with all its fragments */
	__u32 fragment_id;
	__u16 fragment_offset;
	/* Offsets into the packet. */
	__u16 l3;
	__u16 l4;
	__u16 divisible;   /* what fragments share out, and do not repeat */
	__u16 next_header; /* the byte of an IPv6 packet that names its protocol */
	__sum16 ipv4_checksum;
	__u8 l4_length;
	__u8 ttl;
	__u8 tcp_flags;
	enum sctp_event sctp_event;
	bool ipv6;
	bool quoted; /* inside an ICMP error, and so cut short */
	bool icmp_error;
	bool echo_request;
	bool fragment;
	bool more_fragments;
	bool dont_fragment;
	bool marked;         /* one of our hooks has handled it */
	bool switched;       /* known only once it may open a flow */
	bool passed_filter;  /* it is back from a filter on the pod's veth */
	bool lost_fragments; /* some came before this first one */
	bool undeliverable;  /* TCP with no flags, or UDP with too short a length */
};

INLINE bool load(struct __sk_buff *skb, __u32 offset, void *to, __u32 length)
{
	return bpf_skb_load_bytes(skb, offset, to, length) == 0;
}

INLINE bool store(struct __sk_buff *skb, __u32 offset, const void *from, __u32 length)
{
	return bpf_skb_store_bytes(skb, offset, from, length, 0) == 0;
}

/*
 * For a length that is not a constant. The barriers keep clang from testing one register and
 * passing another. Linux 6.1 learns nothing from "is not zero", hence the subtraction.
 */
INLINE __u64 bounded(__u64 length, __u64 most)
{
	length--;
	barrier_var(length);
	if (length >= most)
		length = most - 1;
	barrier_var(length);
	return length + 1;
}

INLINE bool load_some(struct __sk_buff *skb, __u32 offset, void *to, __u32 length, __u32 most)
{
	return length && length <= most && load(skb, offset, to, bounded(length, most));
}

INLINE bool store_some(struct __sk_buff *skb, __u32 offset, const void *from, __u32 length,
                       __u32 most)
{
	return length && length <= most && store(skb, offset, from, bounded(length, most));
}

INLINE bool is_tcp(const struct packet *pkt)
{
	return pkt->tuple.protocol == PROTOCOL_TCP;
}

INLINE bool is_udp(const struct packet *pkt)
{
	return pkt->tuple.protocol == PROTOCOL_UDP;
}

INLINE bool is_sctp(const struct packet *pkt)
{
	return pkt->tuple.protocol == PROTOCOL_SCTP;
}

INLINE bool has_ports(const struct packet *pkt)
{
	return is_tcp(pkt) || is_udp(pkt) || is_sctp(pkt);
}

/* Whether the packet could be the first of a flow. */
INLINE bool opens(const struct packet *pkt)
{
	if (is_tcp(pkt))
		return (pkt->tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST | TCP_FIN)) == TCP_SYN;
	if (is_udp(pkt))
		return !pkt->fragment_offset;
	return is_sctp(pkt) && pkt->sctp_event == SCTP_INIT;
}

/* Field by field, since a compound literal would take the room of a second tuple on the stack. */
INLINE void reverse(struct tuple *to, const struct tuple *from, enum hook hook)
{
	to->src = from->dst;
	to->dst = from->src;
	to->sport = from->dport;
	to->dport = from->sport;
	to->protocol = from->protocol;
	to->hook = hook;
	to->pad[0] = to->pad[1] = 0;
}

INLINE bool read_ipv4(const struct iphdr *ip, struct packet *pkt)
{
	if (ip->version != 4 || ip->ihl < 5)
		return false;

	__u16 fragment = bpf_ntohs(ip->frag_off);

	set_ipv4(&pkt->tuple.src, ip->saddr);
	set_ipv4(&pkt->tuple.dst, ip->daddr);
	pkt->tuple.protocol = ip->protocol;
	pkt->length = bpf_ntohs(ip->tot_len);
	pkt->ttl = ip->ttl;
	pkt->ipv4_checksum = ip->check;
	pkt->l4 = pkt->divisible = pkt->l3 + ip->ihl * 4;
	pkt->fragment_id = ip->id;
	pkt->fragment_offset = (fragment & IPV4_OFFSET) * 8;
	pkt->more_fragments = fragment & IPV4_MORE_FRAGMENTS;
	pkt->fragment = fragment & (IPV4_OFFSET | IPV4_MORE_FRAGMENTS);
	pkt->dont_fragment = (fragment & IPV4_DONT_FRAGMENT) && !pkt->fragment;
	return true;
}

INLINE bool parse_ipv4(struct __sk_buff *skb, struct packet *pkt)
{
	struct iphdr ip;

	return load(skb, pkt->l3, &ip, sizeof(ip)) && read_ipv4(&ip, pkt);
}

INLINE bool is_extension_header(__u8 type)
{
	return type == IPPROTO_HOPOPTS || type == IPPROTO_ROUTING || type == IPPROTO_FRAGMENT ||
	       type == IPPROTO_DSTOPTS;
}

SUBPROG bool skip_extension_header(struct __sk_buff *skb, struct packet *pkt)
{
	struct fragment_header header;

	if (!pkt || !load(skb, pkt->l4, &header, sizeof(header)))
		return false;

	__u8 type = pkt->tuple.protocol, *bytes = (__u8 *)&header;

	/* With segments left, the destination that we see is not the packet's last. */
	if (type == IPPROTO_ROUTING && bytes[3])
		return false;
	if (type == IPPROTO_FRAGMENT && pkt->fragment)
		return false;
	pkt->tuple.protocol = header.next;
	pkt->next_header = pkt->l4;
	pkt->l4 += type == IPPROTO_FRAGMENT ? 8 : (bytes[1] + 1) * 8;
	if (!pkt->fragment)
		pkt->divisible = pkt->l4;
	if (type == IPPROTO_FRAGMENT) {
		pkt->fragment = true;
		pkt->fragment_id = header.id;
		pkt->fragment_offset = bpf_ntohs(header.offset) & IPV6_OFFSET;
		pkt->more_fragments = bpf_ntohs(header.offset) & IPV6_MORE_FRAGMENTS;
	}
	return true;
}

INLINE bool read_ipv6(const struct ipv6hdr *ip, struct packet *pkt)
{
	if (ip->version != 6)
		return false;
	__builtin_memcpy(&pkt->tuple.src, &ip->saddr, sizeof(struct ip_addr));
	__builtin_memcpy(&pkt->tuple.dst, &ip->daddr, sizeof(struct ip_addr));
	/* On the wire these are not IPv4 addresses, and must not find IPv4's entries. */
	if (is_ipv4(&pkt->tuple.src) || is_ipv4(&pkt->tuple.dst))
		return false;
	pkt->tuple.protocol = ip->nexthdr;
	pkt->length = sizeof(*ip) + bpf_ntohs(ip->payload_len);
	pkt->ttl = ip->hop_limit;
	pkt->l4 = pkt->divisible = pkt->l3 + sizeof(*ip);
	pkt->next_header = pkt->l3 + offsetof(struct ipv6hdr, nexthdr);
	pkt->dont_fragment = true;
	return true;
}

INLINE bool parse_ipv6(struct __sk_buff *skb, struct packet *pkt)
{
	struct ipv6hdr ip;

	if (!load(skb, pkt->l3, &ip, sizeof(ip)) || !read_ipv6(&ip, pkt))
		return false;
	for (int i = 0; i < MAX_EXTENSION_HEADERS; i++) {
		if (!is_extension_header(pkt->tuple.protocol) || pkt->fragment_offset)
			break;
		if (!skip_extension_header(skb, pkt))
			return false;
	}
	return pkt->l4 - pkt->l3 <= MAX_HEADERS;
}

INLINE bool is_icmp_error(const struct packet *pkt, __u8 type)
{
	/* Unreachable, too big, time exceeded and parameter problem. A redirect is not passed on.
	 */
	if (pkt->ipv6)
		return pkt->tuple.protocol == PROTOCOL_ICMPV6 && type >= 1 && type <= 4;
	return pkt->tuple.protocol == PROTOCOL_ICMP && (type == 3 || type == 11 || type == 12);
}

INLINE bool is_echo_request(const struct packet *pkt, __u8 type)
{
	return pkt->ipv6 ? pkt->tuple.protocol == PROTOCOL_ICMPV6 && type == 128
	                 : pkt->tuple.protocol == PROTOCOL_ICMP && type == 8;
}

/* Whether the packet is as long as its IP header says, and that covers the headers read so far. */
INLINE bool covers(const struct packet *pkt, __u32 l4_header, __u32 received)
{
	__u32 end = pkt->l3 + pkt->length;

	return end <= received && pkt->l4 + l4_header <= end;
}

/* The stack drops and counts the others. A quote is cut short, and a GSO packet may state no
 * length. */
INLINE bool is_whole(struct __sk_buff *skb, const struct packet *pkt, __u32 l4_header)
{
	return pkt->quoted || covers(pkt, l4_header, skb->len) || skb->gso_size;
}

INLINE void read_transport(const struct tcp_header *l4, bool whole_tcp, struct packet *pkt)
{
	pkt->tuple.sport = bpf_ntohs(l4->sport);
	pkt->tuple.dport = bpf_ntohs(l4->dport);
	pkt->tcp_flags = whole_tcp ? l4->flags : 0;
	pkt->l4_length = whole_tcp ? (l4->words >> 4) * 4 : SHORT_HEADER;
	if (!whole_tcp) {
		pkt->undeliverable = is_udp(pkt) && bpf_ntohl(l4->seq) >> 16 < SHORT_HEADER;
		return;
	}

	__u32 headers = pkt->l4 - pkt->l3 + pkt->l4_length;

	pkt->undeliverable = !pkt->tcp_flags;
	pkt->tcp_seq = bpf_ntohl(l4->seq);
	pkt->tcp_ack = bpf_ntohl(l4->ack);
	/* A GSO packet of over 64 KiB states no length, and counts as one byte. */
	pkt->tcp_payload = pkt->length >= headers ? pkt->length - headers : 1;
}

/* Needs `l3` and `ipv6`. True for TCP, UDP, SCTP and ICMP errors: no other can have a flow. */
SUBPROG bool parse(struct __sk_buff *skb, struct packet *pkt)
{
	struct tcp_header l4 = {};

	if (!pkt || !(pkt->ipv6 ? parse_ipv6(skb, pkt) : parse_ipv4(skb, pkt)))
		return false;
	if (pkt->fragment_offset)
		return !pkt->quoted && is_whole(skb, pkt, 0) &&
		       (has_ports(pkt) || (pkt->ipv6 && is_extension_header(pkt->tuple.protocol)));

	bool whole_tcp = is_tcp(pkt) && !pkt->quoted;
	__u32 header = whole_tcp ? sizeof(l4) : SHORT_HEADER;

	if (!is_whole(skb, pkt, header) || !load(skb, pkt->l4, &l4, header))
		return false;
	if (!has_ports(pkt)) {
		pkt->icmp_error =
		        !pkt->quoted && !pkt->fragment && is_icmp_error(pkt, *(__u8 *)&l4);
		pkt->echo_request = is_echo_request(pkt, *(__u8 *)&l4);
		return pkt->icmp_error;
	}
	read_transport(&l4, whole_tcp, pkt);
	return true;
}

/*
 * Nearly every packet is TCP or UDP right behind the IP header, and no fragment. That is read with
 * no call at all. Gives the header of such a packet, of which UDP has only the first bytes.
 */
INLINE struct tcp_header *parse_plain(void *ip, void *end, bool ipv6, struct packet *pkt)
{
	const __u32 ip_length = ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
	void *l4 = ip + ip_length;

	if (l4 + SHORT_HEADER > end || !(ipv6 ? read_ipv6(ip, pkt) : read_ipv4(ip, pkt)) ||
	    pkt->fragment || pkt->l4 != pkt->l3 + ip_length)
		return NULL;
	/* Or clang keeps copies of the fields, on a stack that has no room for them. */
	barrier();
	if (is_udp(pkt))
		read_transport(l4, false, pkt);
	else if (is_tcp(pkt) && l4 + sizeof(struct tcp_header) <= end)
		read_transport(l4, true, pkt);
	else
		return NULL;
	return l4;
}

INLINE __u32 least_header(const struct packet *pkt)
{
	return is_tcp(pkt) ? sizeof(struct tcp_header) : SHORT_HEADER;
}

/* The same as `parse`, and quicker. `l3` must be a constant, for the verifier. */
INLINE bool parse_outermost(struct __sk_buff *skb, __u16 l3, struct packet *pkt)
{
	void *ip = (void *)(long)skb->data + l3, *end = (void *)(long)skb->data_end;

	if (RARE(!(pkt->ipv6 ? parse_plain(ip, end, true, pkt) : parse_plain(ip, end, false, pkt))))
		return parse(skb, pkt);
	return is_whole(skb, pkt, least_header(pkt));
}
