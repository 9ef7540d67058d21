/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What tc and the cache tell of their packets. The table counts the UDP that the slots serve, and
 * the UDP replies that the cache does not carry.
 */
#pragma once

#include "features/traffic/tcp.h"

/* Of a TCP header, in an ICMP error. */
#define QUOTED_BYTES 8
#define UDP_HEADER_BYTES 8
#define UDP_LENGTH_OFFSET 4

INLINE bool is_syn_alone(const struct packet *pkt)
{
	return (pkt->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

INLINE bool is_worth_noting(const struct packet *pkt)
{
	return is_syn_alone(pkt) || may_be_followed(&pkt->tuple, pkt->tcp_flags);
}

/* Most segments only add to their flow's bytes. False if this one may do more. */
INLINE bool count_plain_segment(struct __sk_buff *skb, const struct packet *pkt)
{
	if (pkt->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST))
		return false;

	struct followed_flow *flow = get_followed(&pkt->tuple);

	if (!flow || !counts_at_this_hook(skb))
		return true;
	if (flow->by_acks || (flow->phase == PHASE_OPENING && !flow->from_backend))
		return false;
	add_segment(flow, skb, pkt);
	return true;
}

SUBPROG int note_segment(struct __sk_buff *skb, const struct packet *pkt)
{
	struct noted_segment *segment = look_up_index(&fl_segment, 0);

	if (!pkt || !segment || !load(skb, pkt->offset, &segment->tcp, sizeof(segment->tcp)))
		return 0;
	segment->packet = *pkt;
	segment->waits = !is_syn_alone(pkt);
	return 0;
}

/* "Port unreachable" refuses a SYN as a reset does. With both flags, it can end no open flow. */
SUBPROG int note_error(struct __sk_buff *skb, const struct packet *error)
{
	struct noted_segment *segment = look_up_index(&fl_segment, 0);
	__be16 type_and_code;

	if (!error || !segment || !load(skb, error->offset, &type_and_code, 2) ||
	    bpf_ntohs(type_and_code) != (error->tuple.protocol == PROTOCOL_ICMP ? 0x0303 : 0x0104))
		return 0;
	segment->packet = *error;
	if (!parse_quoted_reply(skb, &segment->packet) ||
	    segment->packet.tuple.protocol != PROTOCOL_TCP ||
	    !load(skb, segment->packet.offset, &segment->tcp, QUOTED_BYTES))
		return 0;
	segment->tcp.ack = bpf_htonl(bpf_ntohl(segment->tcp.sequence) + 1);
	segment->tcp.flags = TCP_SYN | TCP_RST;
	segment->waits = true;
	return 0;
}

/* Takes the flow's pick, or else why it has none. */
SUBPROG enum report note_pick(const struct tuple *dialled, const struct pick *pick, __u32 service,
                              enum origin origin, enum drop_reason reason)
{
	struct noted_segment *first = look_up_index(&fl_segment, 0);

	if (!dialled || !first)
		return REPORT_NOW;
	first->backend = (struct counted_backend){.key.service = service};
	if (pick)
		first->backend = (struct counted_backend){pick->backend, pick->backend_id};
	first->origin = origin;
	first->reason = reason;
	first->waits = dialled->protocol == PROTOCOL_TCP;
	/* follow_syn does both. */
	if (first->waits)
		return REPORT_NEVER;
	count_outcome(&first->backend, reason ? outcome_of_drop(reason) : OUTCOME_NONE, NOT_TIMED);
	return REPORT_NOW;
}

INLINE void follow_noted_segment(struct __sk_buff *skb)
{
	struct noted_segment *segment = look_up_index(&fl_segment, 0);

	if (!segment || !segment->waits)
		return;
	segment->waits = false;
	if (is_syn_alone(&segment->packet))
		follow_syn(skb);
	else
		follow_later_segment(skb);
}

/* Of a datagram in fragments only the first is seen, and its UDP header has the whole length. */
SUBPROG int count_datagram(struct __sk_buff *skb, const struct packet *pkt,
                           const struct udp_flow *flow)
{
	__be16 length;

	/* One that has a tag already has passed another hook. */
	if (!pkt || !flow || !counts_at_this_hook(skb) || is_tag(skb->priority) ||
	    !load(skb, pkt->offset + UDP_LENGTH_OFFSET, &length, sizeof(length)) ||
	    bpf_ntohs(length) < UDP_HEADER_BYTES)
		return 0;

	struct counted_backend backend = backend_of(flow);

	count_bytes(&backend, bpf_ntohs(length) - UDP_HEADER_BYTES, 0);
	return 0;
}

/* For a packet that the cache translates. */
SUBPROG int follow_cached(const struct tuple *arrives, const struct tuple *leaves, __u32 payload)
{
	if (!arrives || !leaves)
		return 0;

	struct tuple key = *arrives;
	struct followed_flow *flow = get_followed(&key);

	if (flow)
		add_payload(flow, payload);

	struct followed_flow *draft =
	        flow || key.protocol != PROTOCOL_UDP ? NULL : draft_followed();

	if (!draft)
		return 0;
	draft->attempt.dialled = key;

	const struct udp_flow *picked = look_up_udp_flow(&key);

	if (!picked) {
		draft->attempt.dialled = reversed(leaves);
		draft->from_backend = true;
		picked = look_up_udp_flow(&draft->attempt.dialled);
	}
	if (!picked)
		return 0;
	draft->attempt.backend = backend_of(picked);
	draft->attempt.outcome = OUTCOME_CONNECTED;
	draft->phase = PHASE_ENDING;
	add_payload(draft, payload);
	return put_followed(&key, draft);
}
