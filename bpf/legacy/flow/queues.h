/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The candidates for eviction, oldest first. A queue only says where to look: its flows may have
 * changed or gone, so each is ranked again when it comes up.
 */
#pragma once

#include "flow/rank.h"

#define MOST_CANDIDATES 1024
#define ROOM_ATTEMPTS 4

enum queue {
	QUEUE_FINISHED,
	QUEUE_UNANSWERED,
	QUEUE_HANDSHAKES,
	QUEUE_PICKED_UP,
};

/* One call for each map, since the verifier wants to know which map a call is for. */
#define ON_QUEUE(queue, helper, ...)                                                               \
	((queue) == QUEUE_FINISHED     ? helper(&fl_finished, __VA_ARGS__)                         \
	 : (queue) == QUEUE_UNANSWERED ? helper(&fl_unanswered, __VA_ARGS__)                       \
	 : (queue) == QUEUE_HANDSHAKES ? helper(&fl_handshakes, __VA_ARGS__)                       \
	                               : helper(&fl_picked_up, __VA_ARGS__))

INLINE void add_to_length(enum queue queue, int change)
{
	struct flow_table *table = get_flow_table();

	if (!table)
		return;
	if (queue == QUEUE_FINISHED)
		__sync_fetch_and_add(&table->finished, change);
	else if (queue == QUEUE_PICKED_UP)
		__sync_fetch_and_add(&table->picked_up, change);
	else
		__sync_fetch_and_add(queue == QUEUE_UNANSWERED ? &table->unanswered
		                                               : &table->handshakes,
		                     change);
}

INLINE bool enqueue(enum queue queue, struct flow_ref ref)
{
	if (ON_QUEUE(queue, bpf_map_push_elem, &ref, 0))
		return false;
	add_to_length(queue, 1);
	return true;
}

INLINE bool dequeue(enum queue queue, struct flow_ref *ref)
{
	if (ON_QUEUE(queue, bpf_map_pop_elem, ref))
		return false;
	add_to_length(queue, -1);
	return true;
}

INLINE bool belongs_in(enum queue queue, enum rank rank)
{
	if (queue == QUEUE_FINISHED)
		return rank <= RANK_JUST_FINISHED && rank != RANK_PICKED_UP;
	if (queue == QUEUE_PICKED_UP)
		return rank == RANK_GONE || rank == RANK_PICKED_UP;
	if (queue == QUEUE_UNANSWERED)
		return rank == RANK_GONE || (rank >= RANK_HOLDS_TUPLE && rank <= RANK_UNANSWERED);
	return rank == RANK_GONE || rank == RANK_STALLED_HANDSHAKE || rank == RANK_HANDSHAKE;
}

/* A full queue turns until it comes to a flow that no longer belongs. Few flows stay here for long.
 */
SUBPROG int enqueue_opened(enum queue queue, __u32 id, __u32 generation)
{
	struct flow_ref oldest = {};

	for (int attempt = 0; attempt < ROOM_ATTEMPTS; attempt++) {
		if (enqueue(queue, (struct flow_ref){id, generation}) || !dequeue(queue, &oldest))
			break;
		if (belongs_in(queue, rank_by_ref(oldest)))
			enqueue(queue, oldest);
	}
	return 0;
}

/* A full queue forgets its oldest. */
INLINE void enqueue_finished(struct flow_ref ref)
{
	if (!enqueue(QUEUE_FINISHED, ref))
		bpf_map_push_elem(&fl_finished, &ref, BPF_EXIST);
}

INLINE enum queue first_queue(const struct translation *t)
{
	if (t->picked_up)
		return QUEUE_PICKED_UP;
	return t->kind != FLOW_DIRECT && t->to.protocol != PROTOCOL_UDP ? QUEUE_HANDSHAKES
	                                                                : QUEUE_UNANSWERED;
}

/* By either key. UDP is queued at its first answer, since no packet says that it is the last. */
SUBPROG int enqueue_if_finished(const struct tuple *key)
{
	struct tuple at;
	const struct flow *flow = find_entry(key, &at);
	const struct flow *partner = flow ? find_partner(key, &flow->translation.to, &at) : NULL;

	if (!partner)
		return 0;

	struct pair pair = pair_of(key, flow, partner);
	enum state state = state_by_phases(&pair);

	if (state == STATE_CLOSED || state == STATE_ANSWERED)
		enqueue_finished(pair.client->ref);
	return 0;
}

static long trim_next(__u32 n __attribute__((unused)), const enum queue *queue)
{
	struct flow_ref ref = {};

	if (ON_QUEUE(*queue, bpf_map_peek_elem, &ref) || belongs_in(*queue, rank_by_ref(ref)))
		return LOOP_STOP;
	return dequeue(*queue, &ref) ? LOOP_ON : LOOP_STOP;
}

/* Drops what is no longer a candidate from the head of a queue. False if more of that is left. */
SUBPROG bool trim(enum queue queue)
{
	return bpf_loop(MOST_CANDIDATES, trim_next, &queue, 0) < MOST_CANDIDATES;
}

/* Trims the queue on the way. RANK_KEPT if it is empty. */
INLINE enum rank rank_of_oldest(enum queue queue)
{
	struct flow_ref oldest = {};

	if (ON_QUEUE(queue, bpf_map_peek_elem, &oldest))
		return RANK_KEPT;

	enum rank rank = rank_by_ref(oldest);

	if (belongs_in(queue, rank))
		return rank;
	trim(queue);
	return ON_QUEUE(queue, bpf_map_peek_elem, &oldest) ? RANK_KEPT : rank_by_ref(oldest);
}
