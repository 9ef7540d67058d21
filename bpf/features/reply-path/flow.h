/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which flow a packet belongs to, also if it is an ICMP error or a fragment with no ports. */
#pragma once

#include "packet/parse.h"

#define IPV4_MORE_FRAGMENTS 0x2000

/* For a packet whose IP header is parsed. An ICMP error counts as a reply to what it quotes. */
INLINE bool parse_reply(struct __sk_buff *skb, struct packet *pkt)
{
	if (has_ports(pkt))
		return parse_ports(skb, pkt);
	return is_icmp_error(skb, pkt) && parse_quoted_reply(skb, pkt);
}

/*
 * If the packet is a fragment, turns a tuple with its addresses into one that stands for its
 * datagram: the ports hold the datagram's id.
 */
INLINE bool parse_datagram_id(struct __sk_buff *skb, struct tuple *tuple)
{
	__u8 next_header;
	__u16 id[2] = {};

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		if (!load(skb, offsetof(struct iphdr, id), id, sizeof(id)) ||
		    !(id[1] & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET)))
			return false;
		id[1] = 0;
	} else if (skb->protocol != bpf_htons(ETH_P_IPV6) ||
	           !load(skb, offsetof(struct ipv6hdr, nexthdr), &next_header, 1) ||
	           next_header != IPPROTO_FRAGMENT ||
	           !load(skb, sizeof(struct ipv6hdr) + 4, id, sizeof(id))) {
		return false;
	}
	tuple->sport = id[0];
	tuple->dport = id[1];
	tuple->protocol = PROTOCOL_ANY;
	return true;
}
