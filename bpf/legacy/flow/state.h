/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A flow's state and its deadline, from what each side has sent. They follow conntrack's rules. */
#pragma once

#include "flow/table.h"

/* A UDP exchange that goes on for longer than this is a stream. */
#define SHORT_EXCHANGE (2 * SECOND)

enum BYTE state {
	STATE_OPENING,  /* a handshake, or UDP with no answer */
	STATE_ANSWERED, /* a short UDP exchange */
	STATE_ESTABLISHED,
	STATE_HALF_CLOSED,
	STATE_CLOSED,
	STATE_GONE, /* past its deadline, or not in the table */
};

struct pair {
	const struct flow *client;
	const struct flow *backend;
	bool unchanged; /* its packets keep their tuple */
};

INLINE struct pair pair_of(const struct tuple *key, const struct flow *flow,
                           const struct flow *partner)
{
	bool unchanged = same_endpoints(key, &flow->translation.to);

	if (flow->translation.side == SIDE_CLIENT)
		return (struct pair){flow, partner, unchanged};
	return (struct pair){partner, flow, unchanged};
}

/* For a client's entry whose connection has moved, the pair that carries it now. */
INLINE bool find_moved_pair(const struct flow *flow, struct tuple *at, struct pair *pair)
{
	const struct translation *t = &flow->translation;

	if (t->side != SIDE_CLIENT || !is_kept_here(t))
		return false;
	reverse(at, &t->to, t->to.hook);

	const struct flow *backend = bpf_map_lookup_elem(&fl_flows, at);

	if (!backend || !same_connection(&backend->translation, t))
		return false;
	reverse(at, &backend->translation.to, backend->translation.to.hook);
	*pair = (struct pair){bpf_map_lookup_elem(&fl_flows, at), backend, false};
	return pair->client;
}

/* The two entries that say how the flow at `key` is doing. */
INLINE bool find_pair(const struct tuple *key, const struct flow *flow, struct tuple *at,
                      struct pair *pair)
{
	const struct flow *partner = find_partner(key, &flow->translation.to, at);

	if (!partner)
		return find_moved_pair(flow, at, pair);
	*pair = pair_of(key, flow, partner);
	return true;
}

INLINE bool is_udp_flow(const struct pair *pair)
{
	return pair->client->translation.to.protocol == PROTOCOL_UDP;
}

/* A late answer to an early question makes no stream. */
INLINE bool is_stream(const struct pair *pair)
{
	const struct flow *client = pair->client, *backend = pair->backend;
	__u64 late = client->started + SHORT_EXCHANGE;

	return client->seen > late || (backend->seen > late && backend->sent > client->sent);
}

INLINE enum state state_by_phases(const struct pair *pair)
{
	enum phase a = pair->client->phase, b = pair->backend->phase;

	/* What was picked up may be a bare ACK, which gets no answer. A false one gets a reset. */
	if (b == PHASE_SILENT && pair->client->translation.picked_up)
		b = PHASE_OPEN;

	enum phase least = a < b ? a : b, most = a < b ? b : a;

	if (is_udp_flow(pair) && b != PHASE_SILENT)
		return is_stream(pair) ? STATE_ESTABLISHED : STATE_ANSWERED;
	if (most == PHASE_RESET || least == PHASE_FINISHED)
		return STATE_CLOSED;
	if (least < PHASE_OPEN)
		return STATE_OPENING;
	return most == PHASE_FINISHED ? STATE_HALF_CLOSED : STATE_ESTABLISHED;
}

INLINE bool is_after(__u32 sequence, __u32 other)
{
	return (__s32)(sequence - other) > 0;
}

/* A peer that has vanished shows only in that it acknowledges nothing. */
INLINE __u32 limit_if_unacked(__u32 timeout, const struct timeouts *seconds,
                              const struct flow *sender, const struct flow *receiver)
{
	__u32 limit = sender->phase == PHASE_FINISHED ? seconds->tcp_unacked_fin
	                                              : seconds->tcp_unacked_data;

	if (!sender->has_sent || !receiver->has_acked || !is_after(sender->sent, receiver->acked))
		return timeout;
	return limit < timeout ? limit : timeout;
}

INLINE __u32 timeout_of(const struct timeouts *seconds, const struct pair *pair, enum state state)
{
	if (is_udp_flow(pair))
		return state == STATE_ESTABLISHED ? seconds->udp_stream : seconds->udp;
	if (state == STATE_OPENING)
		return seconds->tcp_opening;
	if (state == STATE_CLOSED)
		return seconds->tcp_closed;
	if (pair->client->translation.to.protocol == PROTOCOL_SCTP)
		return seconds->sctp;

	__u32 timeout =
	        state == STATE_ESTABLISHED ? seconds->tcp_established : seconds->tcp_half_closed;

	timeout = limit_if_unacked(timeout, seconds, pair->client, pair->backend);
	return limit_if_unacked(timeout, seconds, pair->backend, pair->client);
}

INLINE __u64 last_seen(const struct pair *pair)
{
	const struct flow *client = pair->client, *backend = pair->backend;

	/*
	 * A direct UDP flow that left this node shields its replies from a frontend on the same
	 * port. Only the sender keeps that up, or a peer that never stops would be tied to a dead
	 * pod.
	 */
	if (client->translation.kind == FLOW_DIRECT && client->translation.origin == ORIGIN_NODE &&
	    is_udp_flow(pair) && pair->unchanged)
		return client->seen;
	return client->seen > backend->seen ? client->seen : backend->seen;
}

INLINE enum state state_of(const struct pair *pair, __u64 now)
{
	const struct settings *settings = get_settings();
	enum state state = state_by_phases(pair);

	if (settings &&
	    now > last_seen(pair) + timeout_of(&settings->seconds, pair, state) * SECOND)
		return STATE_GONE;
	return state;
}

/* By either key. */
SUBPROG enum state flow_state(const struct tuple *key)
{
	struct tuple at;
	const struct flow *flow = find_entry(key, &at);

	if (!flow)
		return STATE_GONE;

	struct pair pair;

	if (!find_pair(key, flow, &at, &pair))
		return may_get_partner(flow) ? STATE_OPENING : STATE_GONE;
	return state_of(&pair, bpf_ktime_get_coarse_ns());
}

/* That takes the other entry too, so a side that keeps sending asks only about once a second. */
INLINE bool has_expired(const struct tuple *key, const struct flow *flow, __u64 now)
{
	return flow->seen >> 30 != now >> 30 && flow_state(key) == STATE_GONE;
}

/* A backend that answers a SYN like this has the tuple already, open or in TIME_WAIT. */
INLINE bool is_bare_ack_to_syn(const struct flow *flow, const struct packet *pkt)
{
	return flow->phase == PHASE_SILENT && flow->translation.kind != FLOW_DIRECT &&
	       !flow->translation.picked_up &&
	       (pkt->tcp_flags & (TCP_SYN | TCP_RST | TCP_ACK)) == TCP_ACK;
}

/* Windows are not checked, so a reset is not final: the sender's next segment takes it back. */
INLINE enum phase next_tcp_phase(const struct flow *flow, const struct packet *pkt)
{
	if (pkt->tcp_flags & TCP_RST)
		return PHASE_RESET;
	if (flow->phase == PHASE_RESET && opens(pkt))
		return PHASE_OPENING;
	if (flow->phase == PHASE_FINISHED || !(pkt->tcp_flags & TCP_ACK) ||
	    is_bare_ack_to_syn(flow, pkt))
		return flow->phase;
	return pkt->tcp_flags & TCP_FIN ? PHASE_FINISHED : PHASE_OPEN;
}

/* Tags are not checked, so an abort is not final either. */
INLINE enum phase next_sctp_phase(enum phase phase, enum sctp_event event)
{
	switch (event) {
	case SCTP_ABORT:
		return PHASE_RESET;
	case SCTP_SHUTDOWN:
		return PHASE_FINISHED;
	case SCTP_INIT:
	case SCTP_INIT_ACK:
		/* A late copy, or a restart, leaves an open association open. */
		return phase == PHASE_OPEN ? phase : PHASE_OPENING;
	default:
		return phase == PHASE_FINISHED ? phase : PHASE_OPEN;
	}
}

INLINE void record_sequence(struct flow *flow, const struct packet *pkt)
{
	__u32 length = pkt->tcp_payload + !!(pkt->tcp_flags & TCP_FIN);

	/* The numbers begin again, or this is a late copy. Either way, the next packet tells. */
	if (pkt->tcp_flags & TCP_SYN) {
		flow->has_sent = flow->has_acked = false;
	} else if (length) {
		flow->sent = pkt->tcp_seq + length;
		flow->has_sent = true;
	}
	/* An ACK that was overtaken must not make an idle connection look abandoned. */
	if ((pkt->tcp_flags & TCP_ACK) &&
	    (!flow->has_acked || is_after(pkt->tcp_ack, flow->acked))) {
		flow->acked = pkt->tcp_ack;
		flow->has_acked = true;
	}
}

/* Returns whether the packet may have finished the exchange. */
INLINE bool record_packet(struct flow *flow, const struct packet *pkt, __u64 now)
{
	enum phase before = flow->phase;

	flow->seen = now;
	if (pkt->fragment_offset)
		return false;
	if (is_udp(pkt)) {
		flow->phase = PHASE_OPEN;
		flow->sent++;
		return before == PHASE_SILENT;
	}
	if (is_tcp(pkt)) {
		flow->phase = next_tcp_phase(flow, pkt);
		record_sequence(flow, pkt);
	} else {
		flow->phase = next_sctp_phase(before, pkt->sctp_event);
	}
	return flow->phase != before && flow->phase >= PHASE_FINISHED;
}
