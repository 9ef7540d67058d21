/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Lets conntrack follow the end of a connection. It must see what answers a FIN, or it forgets a
 * half-closed connection in two minutes.
 *
 * It takes a reset only with the sequence number that it expects. Having missed segments it would
 * keep the entry for a day, and let the tuple past new rules. After a FIN it takes any reset. So a
 * reset with the right number is queued again, and a FIN goes through the stack ahead of it. The
 * egress hook drops that FIN.
 */
#pragma once

#include "fast/missed.h"
#include "fast/signature.h"
#include "packet/nat.h"
#include "packet/send.h"

/* Should the FIN get out, it is far outside its receiver's window. */
#define OUT_OF_WINDOW 0x40000000

INLINE bool turn_into_fin(struct __sk_buff *skb, const struct packet *pkt)
{
	struct tcp_header tcp;

	if (!load(skb, pkt->l4, &tcp, sizeof(tcp)))
		return false;

	__be32 seq = tcp.seq;
	__be16 flags = bpf_htons(tcp.words << 8 | tcp.flags);
	__u32 checksum = pkt->l4 + TCP_CHECKSUM;

	tcp.seq ^= bpf_htonl(OUT_OF_WINDOW);
	tcp.flags = TCP_FIN | TCP_ACK;
	return store(skb, pkt->l4, &tcp, sizeof(tcp)) &&
	       !bpf_l4_csum_replace(skb, checksum, seq, tcp.seq, sizeof(seq)) &&
	       !bpf_l4_csum_replace(skb, checksum, flags, bpf_htons(tcp.words << 8 | tcp.flags),
	                            sizeof(flags));
}

/* For a FIN or a reset that the ingress hook leaves to the stack. */
SUBPROG int pass_end(struct __sk_buff *skb)
{
	struct context *ctx = get_context();
	struct signature end;
	struct tuple back;

	if (!ctx || !read_signature(skb, &ctx->packet, &end))
		return NEXT;
	end.tuple.hook = HOOK_EGRESS;
	reverse(&back, &end.tuple, HOOK_EGRESS);

	bool is_reset = ctx->packet.tcp_flags & TCP_RST;

	if (is_reset && !follows_missed(&end.tuple, &back, ctx->packet.tcp_seq))
		return NEXT;
	stop_missing(&end.tuple);
	stop_missing(&back);
	if (!is_reset)
		return NEXT;
	skb->tc_index = HANDLED(HOOK_INGRESS);
	if (bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS))
		return NEXT;
	skb->tc_index = FALSE_FIN;
	return turn_into_fin(skb, &ctx->packet) ? NEXT : TC_ACT_SHOT;
}
