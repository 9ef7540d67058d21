/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Follows the TCP that tc gives a backend, and the UDP that the cache carries. The table counts the
 * bytes of all other UDP.
 *
 * Ingress sees a reply before conntrack does, perhaps on its way to a masqueraded port. So the
 * answer to a SYN is known by the number that it acknowledges, and shows the tuple of the rest.
 */
#pragma once

#include "features/traffic/count.h"
#include "lb/heal.h"
#include "packet/segment.h"

/* An ACK that jumps further than this is taken for a forged one. */
#define LONGEST_ACK (1 << 24)

INLINE struct followed_flow *get_followed(const struct tuple *key)
{
	return look_up_held(&fl_at_followed, key);
}

/* Gives an entry to fill in. */
INLINE struct followed_flow *draft_followed(void)
{
	struct followed_flow *draft = look_up_index(&fl_next_flow, 0);

	if (draft)
		*draft = (struct followed_flow){};
	return draft;
}

/* NULL for the verifier alone. An answer is known by its sender, since its client may be hidden. */
INLINE __u8 *stamp_of_pair(const struct ip_addr *src, const struct ip_addr *dst)
{
	struct address_pairs *pairs = look_up_index(&fl_pairs, 0);
	__u64 hash = mix(0, (__u64)WORDS(src)[3] << 32 | (dst ? WORDS(dst)[3] : 0)) >> 50;

	return pairs ? &pairs->sweep_by_hash[hash] : NULL;
}

INLINE __u8 sweep_number(void)
{
	const __u32 *number = look_up_index(&fl_sweep_number, 0);

	return number ? *number : 0;
}

INLINE void note_pair(const struct ip_addr *src, const struct ip_addr *dst)
{
	__u8 *stamp = stamp_of_pair(src, dst);

	if (stamp && *stamp != sweep_number())
		*stamp = sweep_number();
}

/* A sweep that is under way has not come to every entry yet. */
INLINE bool has_pair(const struct ip_addr *src, const struct ip_addr *dst)
{
	const __u8 *stamp = stamp_of_pair(src, dst);

	return stamp && (__u8)(sweep_number() - *stamp) <= 1;
}

INLINE bool may_be_followed(const struct tuple *tuple, __u8 flags)
{
	return has_pair(&tuple->src, &tuple->dst) ||
	       ((flags & (TCP_SYN | TCP_RST)) && has_pair(&tuple->src, NULL));
}

INLINE struct counted_backend backend_of(const struct udp_flow *flow)
{
	return (struct counted_backend){flow->backend, flow->tag & TAG_ID};
}

INLINE bool put_followed(const struct tuple *key, const struct followed_flow *draft)
{
	note_pair(&key->src, &key->dst);
	return update_held(&fl_at_followed, key, draft, BPF_ANY);
}

INLINE __u64 take(__u64 *count)
{
	return *count ? __sync_lock_test_and_set(count, 0) : 0;
}

INLINE void count_flow_bytes(struct followed_flow *flow)
{
	count_bytes(&flow->attempt.backend, take(&flow->sent), take(&flow->received));
}

INLINE void add_payload(struct followed_flow *flow, __u32 bytes)
{
	flow->seen = 0;
	add(flow->from_backend ? &flow->received : &flow->sent, bytes);
}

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

/* For a SYN, which has a backend unless there is a `reason`. With no room, it has no outcome. */
SUBPROG enum report follow_syn(struct __sk_buff *skb, const struct counted_backend *backend,
                               enum origin origin, enum drop_reason reason)
{
	struct segment segment = {};
	struct tuple *key = &segment.packet.tuple;

	if (!backend || read_segment(skb, &segment) != READING_SEGMENT || !is_syn(&segment))
		return REPORT_NOW;

	const struct followed_flow *last = get_followed(key);

	/* A SYN that is sent again gets a new pick, but conntrack keeps the first. */
	if (last && last->phase == PHASE_OPENING && last->sequence == segment.sequence &&
	    (reason || last->attempt.backend.id))
		return REPORT_NEVER;

	struct followed_flow *draft = draft_followed();

	if (!draft)
		return REPORT_NOW;

	struct attempt *attempt = &draft->attempt;

	draft->sequence = segment.sequence;
	attempt->dialled = *key;
	attempt->backend = *backend;
	attempt->kind = EVENT_FLOW;
	attempt->origin = origin;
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

	__u32 ack = segment.sequence + 1;

	note_pair(&backend->key.endpoint.addr, NULL);
	update_held(&fl_at_syns, &ack, key, BPF_ANY);
	return REPORT_LATER;
}

INLINE enum report follow_new_flow(const struct request *request, const struct pick *pick)
{
	struct counted_backend backend = {pick->backend, pick->backend_id};

	if (pick->protocol == PROTOCOL_TCP)
		return follow_syn(request->skb, &backend, request->client.origin, DROP_NONE);
	count_outcome(&backend, OUTCOME_NONE, NOT_TIMED);
	return REPORT_NOW;
}

INLINE void follow_stopped_flow(struct __sk_buff *skb, enum protocol protocol, __u32 service,
                                enum drop_reason reason)
{
	struct counted_backend port = {.key.service = service};

	if (protocol == PROTOCOL_TCP)
		follow_syn(skb, &port, 0, reason);
	else
		count_outcome(&port, outcome_of_drop(reason), NOT_TIMED);
}

/* False if the SYN-ACK or reset answers no SYN that waits. */
SUBPROG bool take_answer(const struct tuple *answer, __u32 ack, __u32 is_reset)
{
	const struct tuple *waiting = look_up_held(&fl_at_syns, &ack);
	struct followed_flow *draft = waiting ? draft_followed() : NULL;

	if (!answer || !waiting || !draft)
		return false;
	draft->other = *waiting;
	delete_held(&fl_at_syns, &ack);

	struct followed_flow *client = get_followed(&draft->other);

	if (!client || client->phase != PHASE_OPENING || client->sequence + 1 != ack)
		return false;

	struct attempt *attempt = &client->attempt;

	/* Failover may have moved a SYN that was sent again. */
	if (!same_addr(&attempt->backend.key.endpoint.addr, &answer->src)) {
		attempt->backend.key.endpoint = (struct endpoint){answer->src, answer->sport, {}};
		find_backend_id(&attempt->backend);
	}
	if (is_reset) {
		conclude(attempt, OUTCOME_REFUSED, NOT_TIMED);
		delete_held(&fl_at_followed, &draft->other);
		return true;
	}
	conclude(attempt, OUTCOME_CONNECTED, bpf_ktime_get_ns() - attempt->started);

	struct tuple key = *answer;

	client->other = key;
	draft->attempt = *attempt;
	draft->from_backend = true;
	put_followed(&key, draft);
	return true;
}

/* For the client's first segment after its SYN. Until then a forged SYN takes room only briefly. */
SUBPROG int finish_opening(struct followed_flow *client, __u32 ack, __u32 is_reset)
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
	if (is_reset)
		return conclude(attempt, OUTCOME_TIMEOUT, NOT_TIMED);
	return conclude(attempt, OUTCOME_CONNECTED, is_node_address(&backend) ? 0 : NOT_TIMED);
}

/* Nothing more comes from a side that has sent a FIN, nor from either after a reset. */
INLINE void end_direction(const struct tuple *key, struct followed_flow *flow, bool is_reset)
{
	struct followed_flow *other = flow->other.protocol ? get_followed(&flow->other) : NULL;

	count_flow_bytes(flow);
	if (other)
		other->phase = PHASE_ENDING;
	if (other && is_reset) {
		count_flow_bytes(other);
		delete_held(&fl_at_followed, &flow->other);
	}
	delete_held(&fl_at_followed, key);
}

/* A short frame has padding, so the packet's own length counts where it has one. */
INLINE __u32 payload_of(const struct __sk_buff *skb, const struct packet *pkt,
                        const struct tcp_start *tcp)
{
	__u32 length = pkt->length ?: skb->len - ETH_HLEN,
	      headers = pkt->offset + (tcp->words >> 4) * 4;

	return length > headers && length <= skb->len ? length - headers : 0;
}

SUBPROG int count_segment(struct __sk_buff *skb, const struct packet *pkt,
                          const struct tcp_start *tcp)
{
	/* A packet may pass two hooks, as below and above a VLAN. */
	if (!pkt || !tcp ||
	    ((skb->pkt_type != PACKET_HOST || skb->vlan_present) && !receiving_device(skb)))
		return 0;

	struct tuple key = pkt->tuple;
	__u32 flags = tcp->flags, ack = bpf_ntohl(tcp->ack);

	key.sport = bpf_ntohs(tcp->sport);
	key.dport = bpf_ntohs(tcp->dport);
	if (((flags & (TCP_SYN | TCP_RST)) && has_pair(&key.src, NULL) &&
	     take_answer(&key, ack, flags & TCP_RST)) ||
	    (flags & TCP_SYN))
		return 0;

	struct followed_flow *flow = get_followed(&key);

	if (!flow || !flow->attempt.backend.id)
		return 0;
	if (flow->phase == PHASE_OPENING && !flow->from_backend)
		finish_opening(flow, ack, flags & TCP_RST);
	add_payload(flow, payload_of(skb, pkt, tcp));
	if (flow->by_acks && (flags & TCP_ACK) && ack - flow->sequence < LONGEST_ACK) {
		add(&flow->received, ack - flow->sequence);
		flow->sequence = ack;
	}
	if (flags & (TCP_FIN | TCP_RST))
		end_direction(&key, flow, flags & TCP_RST);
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
