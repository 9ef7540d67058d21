/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Follows a TCP connection on the packet path, from its SYN to its end.
 *
 * Ingress sees a reply before conntrack does, perhaps on its way to a masqueraded port. So the
 * answer to a SYN is known by the number that it acknowledges, and shows the tuple of the rest.
 */
#pragma once

#include "features/traffic/flows.h"
#include "features/traffic/syns.h"

/* An ACK that jumps further than this is taken for a forged one. */
#define LONGEST_ACK (1 << 24)

/* A closed port on the node's own network sends its reset past no hook. */
SUBPROG bool is_closed_on_node(struct __sk_buff *skb, const struct attempt *attempt)
{
	if (!attempt)
		return false;

	const struct endpoint *backend = &attempt->backend.key.endpoint;
	struct tuple to = {.dst = backend->addr,
	                   .dport = backend->port ?: attempt->dialled.dport,
	                   .protocol = PROTOCOL_TCP};
	struct ip_addr bound;

	return is_node_address(&to.dst) && !find_listener(skb, &to, &bound);
}

/* With no room, the connection has no outcome. */
INLINE enum report start_flow(struct __sk_buff *skb, const struct noted_segment *syn)
{
	const struct tuple *key = &syn->packet.tuple;
	const struct counted_backend *backend = &syn->backend;
	__u32 sequence = syn->packet.tcp_sequence;
	enum drop_reason reason = syn->reason;
	const struct followed_flow *last = get_followed(key);

	/* A SYN that is sent again gets a new pick, but conntrack keeps the first. */
	if (last && last->phase == PHASE_OPENING && last->sequence == sequence &&
	    (reason || last->attempt.backend.id))
		return REPORT_NEVER;

	struct followed_flow *draft = draft_followed();

	if (!draft)
		return REPORT_NOW;

	struct attempt *attempt = &draft->attempt;

	draft->sequence = sequence;
	attempt->dialled = *key;
	attempt->backend = *backend;
	attempt->kind = EVENT_FLOW;
	attempt->origin = syn->origin;
	attempt->started = bpf_ktime_get_ns();
	if (reason) {
		attempt->outcome = outcome_of_drop(reason);
		count_outcome(backend, attempt->outcome, NOT_TIMED);
	} else if (is_closed_on_node(skb, attempt)) {
		conclude(attempt, OUTCOME_REFUSED, NOT_TIMED);
	}
	/* A refusal is not sent again. */
	if (attempt->outcome == OUTCOME_REFUSED || attempt->outcome == OUTCOME_NO_BACKEND)
		return REPORT_LATER;
	if (!put_followed(key, draft) && !reason) {
		count_outcome(backend, OUTCOME_NONE, NOT_TIMED);
		return REPORT_NOW;
	}
	if (reason)
		return REPORT_LATER;
	note_pair(&backend->key.endpoint.addr, NULL);
	remember_syn(key, sequence + 1);
	return REPORT_LATER;
}

SUBPROG int follow_syn(struct __sk_buff *skb)
{
	const struct noted_segment *syn = look_up_index(&fl_segment, 0);

	if (!syn)
		return 0;

	enum report report = start_flow(skb, syn);

	if (!syn->reason)
		count_connection(EVENT_FLOW, syn->origin, &syn->packet.tuple, &syn->backend.key,
		                 report);
	return 0;
}

/* False if the SYN-ACK or reset answers no SYN that waits. */
SUBPROG bool take_answer(const struct tuple *answer, __u32 ack, __u32 flags)
{
	struct tuple key;
	struct followed_flow *draft = take_syn(&key, ack) ? draft_followed() : NULL;

	if (!answer || !draft)
		return false;
	draft->other = key;

	struct followed_flow *client = get_followed(&draft->other);

	if (!client || client->phase != PHASE_OPENING || client->sequence + 1 != ack)
		return false;

	struct attempt *attempt = &client->attempt;

	/* Failover may have moved a SYN that was sent again. */
	if (!same_addr(&attempt->backend.key.endpoint.addr, &answer->src)) {
		attempt->backend.key.endpoint = (struct endpoint){answer->src, answer->sport, {}};
		find_backend_id(&attempt->backend);
	}
	if (flags & TCP_RST) {
		conclude(attempt, OUTCOME_REFUSED, NOT_TIMED);
		/* After an ICMP error, the SYN may come again. */
		if (!(flags & TCP_SYN))
			delete_held(&fl_at_followed, &draft->other);
		return true;
	}
	conclude(attempt, OUTCOME_CONNECTED, bpf_ktime_get_ns() - attempt->started);
	key = *answer;
	client->other = key;
	draft->attempt = *attempt;
	draft->from_backend = true;
	put_followed(&key, draft);
	return true;
}

/* For the client's first segment after its SYN. Until then a forged SYN takes room only briefly. */
SUBPROG int finish_opening(struct followed_flow *client, __u32 ack)
{
	if (!client)
		return 0;

	struct attempt *attempt = &client->attempt;
	struct ip_addr backend = attempt->backend.key.endpoint.addr;

	client->phase = PHASE_OPEN;
	if (client->other.protocol)
		return 0;
	client->by_acks = true;
	client->sequence = ack;
	return conclude(attempt, OUTCOME_CONNECTED, is_node_address(&backend) ? 0 : NOT_TIMED);
}

/* Nothing more comes from a side that has sent a FIN, nor from either after a reset. */
INLINE void end_direction(const struct tuple *key, struct followed_flow *flow, bool is_reset)
{
	struct followed_flow *other = flow->other.protocol ? get_followed(&flow->other) : NULL;

	count_flow_bytes(flow);
	/* The client still acknowledges what the backend goes on sending, and its FIN. */
	if (flow->by_acks && !is_reset) {
		flow->sequence += flow->phase != PHASE_ENDING;
		flow->phase = PHASE_ENDING;
		return;
	}
	if (other)
		other->phase = PHASE_ENDING;
	if (other && is_reset) {
		count_flow_bytes(other);
		delete_held(&fl_at_followed, &flow->other);
	}
	delete_held(&fl_at_followed, key);
}

/* A short frame has padding, so the packet's own length counts where it has one. */
INLINE __u32 payload_of(const struct __sk_buff *skb, const struct packet *pkt)
{
	__u32 stated = pkt->length + (is_ipv4(&pkt->tuple.src) ? 0 : sizeof(struct ipv6hdr));
	__u32 length = pkt->length ? stated : skb->len - ETH_HLEN;
	__u32 headers = pkt->offset + pkt->tcp_words * 4;

	return length > headers && length <= skb->len ? length - headers : 0;
}

/* A segment comes twice in a row if it passes two hooks, as those of a bridge and its macvlan. */
INLINE void add_segment(struct followed_flow *flow, const struct __sk_buff *skb,
                        const struct packet *pkt)
{
	__u32 payload = payload_of(skb, pkt), end = pkt->tcp_sequence + payload;

	add_payload(flow, end == flow->counted_until ? 0 : payload);
	flow->counted_until = end;
}

/* Below a VLAN, the packet is not this node's yet. */
INLINE bool counts_at_this_hook(struct __sk_buff *skb)
{
	return (skb->pkt_type == PACKET_HOST && !skb->vlan_present) || receiving_device(skb);
}

SUBPROG int follow_later_segment(struct __sk_buff *skb)
{
	const struct noted_segment *segment = look_up_index(&fl_segment, 0);

	if (!segment || !counts_at_this_hook(skb))
		return 0;

	const struct tuple *key = &segment->packet.tuple;
	__u32 flags = segment->tcp.flags, ack = bpf_ntohl(segment->tcp.ack);

	if (((flags & (TCP_SYN | TCP_RST)) && has_pair(&key->src, NULL) &&
	     take_answer(key, ack, flags)) ||
	    (flags & TCP_SYN))
		return 0;

	struct followed_flow *flow = get_followed(key);

	if (!flow || !flow->attempt.backend.id)
		return 0;
	if (flow->phase == PHASE_OPENING && !flow->from_backend) {
		/*
		 * A backend in TIME_WAIT sends a bare ACK. The client resets, and tries again. The
		 * cache may send a FIN ahead of that reset, far outside the window.
		 */
		bool is_far = segment->packet.tcp_sequence - flow->sequence > LONGEST_ACK;

		if (((flags & TCP_RST) || is_far) && !flow->other.protocol)
			return 0;
		finish_opening(flow, ack);
	}
	add_segment(flow, skb, &segment->packet);
	if (flow->by_acks && (flags & TCP_ACK) && ack - flow->sequence < LONGEST_ACK) {
		add(&flow->received, ack - flow->sequence);
		flow->sequence = ack;
	}
	if (flags & (TCP_FIN | TCP_RST))
		end_direction(key, flow, flags & TCP_RST);
	return 0;
}
