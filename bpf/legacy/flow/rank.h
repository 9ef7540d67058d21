/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How much is lost by evicting a flow, when the table or the NAT ports are full. */
#pragma once

#include "flow/state.h"

#define STALLED_AFTER SECOND
#define IDLE_AFTER (10 * SECOND)
/* A lookup has two questions, A and AAAA. */
#define FEW_DATAGRAMS 2
/* More than a resolver sends in all its attempts. */
#define MANY_DATAGRAMS 16

/* The lowest goes first. A flow is recent if it has had a packet within SHORT_EXCHANGE. */
enum BYTE rank {
	RANK_GONE,
	RANK_FINISHED,      /* a closed connection, or short UDP with an answer to each datagram */
	RANK_PICKED_UP,     /* begun mid-stream and not answered: any segment can open one */
	RANK_JUST_FINISHED, /* finished but recent, so more may yet follow */
	RANK_STALLED_HANDSHAKE,
	RANK_IDLE_STREAM, /* see `is_idle_stream` */
	RANK_HOLDS_TUPLE, /* a direct flow, whose next packet claims the tuple again */
	RANK_OVERDUE,     /* short UDP that lacks an answer, and is not recent */
	RANK_UNANSWERED,  /* the same but recent */
	RANK_ACTIVE_UDP,  /* recent, with more datagrams than a lookup, and not yet a stream */
	RANK_HANDSHAKE,
	RANK_KEPT,
};

/*
 * A lookup whose socket draws the source port of an earlier one makes that flow a stream. On a busy
 * client most flows become such. They have one answer to each datagram, and long pauses.
 */
INLINE bool is_idle_stream(const struct pair *pair, __u64 now)
{
	return is_udp_flow(pair) && pair->backend->sent == pair->client->sent &&
	       now > last_seen(pair) + IDLE_AFTER;
}

INLINE enum rank rank_of(const struct pair *pair, __u64 now)
{
	const struct flow *client = pair->client, *backend = pair->backend;
	enum state state = state_of(pair, now);
	bool recent = now < last_seen(pair) + SHORT_EXCHANGE;
	bool short_udp = is_udp_flow(pair) && state < STATE_ESTABLISHED;
	bool active = recent && (client->sent > FEW_DATAGRAMS || backend->sent > FEW_DATAGRAMS);

	if (state == STATE_GONE)
		return RANK_GONE;
	if (client->translation.picked_up && backend->phase == PHASE_SILENT)
		return RANK_PICKED_UP;
	if (state == STATE_CLOSED || (short_udp && !active && backend->sent >= client->sent))
		return recent ? RANK_JUST_FINISHED : RANK_FINISHED;
	/* Not one whose replies would go to a frontend without it, or be stopped. */
	if (client->translation.kind == FLOW_DIRECT && pair->unchanged &&
	    !is_frontend_port(client->translation.to.sport, client->translation.to.protocol) &&
	    !may_be_in_service_range(&client->translation.to.src))
		return RANK_HOLDS_TUPLE;
	/* A stream that gets no answers, such as syslog, is kept for as long as it flows. */
	if (short_udp && active)
		return is_stream(pair) && client->sent > MANY_DATAGRAMS ? RANK_KEPT
		                                                        : RANK_ACTIVE_UDP;
	if (short_udp)
		return recent ? RANK_UNANSWERED : RANK_OVERDUE;
	if (state != STATE_OPENING)
		return is_idle_stream(pair, now) ? RANK_IDLE_STREAM : RANK_KEPT;
	return now < client->started + STALLED_AFTER ? RANK_HANDSHAKE : RANK_STALLED_HANDSHAKE;
}

/* By either key. */
SUBPROG enum rank flow_rank(const struct tuple *key)
{
	struct tuple at;
	const struct flow *flow = find_entry(key, &at);

	if (!flow)
		return RANK_GONE;

	struct pair pair;

	if (!find_pair(key, flow, &at, &pair))
		return may_get_partner(flow) ? RANK_KEPT : RANK_GONE;
	return rank_of(&pair, bpf_ktime_get_coarse_ns());
}

/* A flow that has been removed has nothing left to evict. */
INLINE enum rank rank_by_ref(struct flow_ref ref)
{
	const struct flow_id *holder = get_flow_id(ref.id);

	if (!holder || holder->generation != ref.generation || !(ref.generation & 1))
		return RANK_KEPT;
	return flow_rank(&holder->key);
}
