/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Lets conntrack follow the start and the end of a connection. It must see what answers a FIN, or
 * it forgets a half-closed connection in two minutes.
 *
 * It takes a reset only with the sequence number that it expects. Having missed segments it would
 * keep the connection for a day, and let its tuple past new rules. After a FIN it takes any reset.
 * So a reset with the right number is queued again, and a FIN goes through the stack ahead of it.
 * The egress hook drops that FIN.
 */
#pragma once

#include "features/cache/entry.h"

/* Should the FIN get out, it is far outside its receiver's window. */
#define OUT_OF_WINDOW 0x40000000

INLINE bool turn_into_fin(struct __sk_buff *skb, __u32 offset)
{
	struct tcp_header tcp;

	if (bpf_skb_load_bytes(skb, offset, &tcp, sizeof(tcp)))
		return false;

	__be32 sequence = tcp.sequence;
	__be16 flags = bpf_htons(tcp.flags);
	__u32 checksum = offset + TCP_CHECKSUM;

	tcp.sequence ^= bpf_htonl(OUT_OF_WINDOW);
	tcp.flags = TCP_FIN | TCP_ACK;
	return !bpf_skb_store_bytes(skb, offset, &tcp, sizeof(tcp), 0) &&
	       !bpf_l4_csum_replace(skb, checksum, sequence, tcp.sequence, sizeof(sequence)) &&
	       !bpf_l4_csum_replace(skb, checksum, flags, bpf_htons(tcp.flags), sizeof(flags));
}

/* For a SYN, FIN or reset. Both directions have an entry if either has been cached. */
INLINE int pass_control(struct __sk_buff *skb, const struct frame *frame, struct cache_entry *entry)
{
	const struct cache_entry *back = end_flow(entry);
	bool is_expected = (entry->signature.ifindex && frame->sequence == entry->next_sequence) ||
	                   (back && back->signature.ifindex && frame->sequence == back->ack);

	if (!(frame->tcp_flags & TCP_RST) || !is_expected)
		return TC_ACT_UNSPEC;
	skb->tc_index = REQUEUED_RESET;
	if (bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS))
		return TC_ACT_UNSPEC;
	skb->tc_index = FALSE_FIN;
	return turn_into_fin(skb, ETH_HLEN + ip_header_bytes(frame->ipv6)) ? TC_ACT_UNSPEC
	                                                                   : TC_ACT_SHOT;
}
