/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* More of a packet than a tag needs. Features that look at every packet share this. */
#pragma once

#include "packet/parse.h"

#define UDP_HEADER_BYTES 8
#define TCP_HEADER_BYTES 20

/* A packet of TCP, UDP or SCTP. */
struct segment {
	struct packet packet; /* its offset is that of the transport header */
	__u32 sequence;       /* of TCP */
	__u16 udp_length;
	__u8 tcp_flags;
	__u8 pad;
};

enum reading {
	READING_SEGMENT,
	READING_OTHER_PROTOCOL, /* only the addresses and the protocol are known */
	READING_HIDDEN_HEADER,  /* behind too many extension headers, or cut off by fragmentation */
	READING_NOTHING,        /* a later fragment, or not IP */
};

SUBPROG enum reading read_segment(struct __sk_buff *skb, struct segment *segment)
{
	struct tcp_start header = {};

	if (!segment)
		return READING_NOTHING;
	*segment = (struct segment){};

	struct packet *pkt = &segment->packet;
	bool parsed = parse_ip(skb, pkt), tcp = pkt->tuple.protocol == PROTOCOL_TCP;

	if (!parsed)
		return READING_NOTHING;
	if (!has_ports(pkt))
		return !is_ipv4(&pkt->tuple.src) && is_extension_header(pkt->tuple.protocol)
		               ? READING_HIDDEN_HEADER
		               : READING_OTHER_PROTOCOL;
	if (!(tcp ? load(skb, pkt->offset, &header, sizeof(header))
	          : load(skb, pkt->offset, &header, UDP_HEADER_BYTES)))
		return READING_HIDDEN_HEADER;
	segment->packet.tuple.sport = bpf_ntohs(header.sport);
	segment->packet.tuple.dport = bpf_ntohs(header.dport);
	segment->sequence = bpf_ntohl(header.sequence);
	segment->udp_length = bpf_ntohl(header.sequence) >> 16;
	segment->tcp_flags = header.flags;
	return READING_SEGMENT;
}

INLINE bool is_udp(const struct segment *segment)
{
	return segment->packet.tuple.protocol == PROTOCOL_UDP;
}

INLINE bool is_tcp(const struct segment *segment)
{
	return segment->packet.tuple.protocol == PROTOCOL_TCP;
}

INLINE bool is_syn(const struct segment *segment)
{
	return (segment->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}
