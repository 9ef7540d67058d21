/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes room in a full table. `evict` at the end has the order in which flows give way. */
#pragma once

#include "flow/queues.h"

#define SCAN_PAUSE (SECOND / 100)
#define FEW_HANDSHAKES 16
#define FLOOD_RATIO 8
#define SAMPLE 256
#define FEW_SPARED 16

/* A scan finds what no queue holds, such as an exchange that was active when its turn came. */
enum BYTE scan {
	SCAN_CAUTIOUS, /* takes no flow that waits, and a recent one only if it has met many */
	SCAN_ANY,
};

INLINE bool eviction_is_loss(enum rank rank)
{
	return rank > RANK_FINISHED && rank != RANK_JUST_FINISHED && rank != RANK_HOLDS_TUPLE;
}

/* Counts an eviction that a client may notice. By either key, before the entries go. */
SUBPROG int count_eviction(const struct tuple *key)
{
	struct tuple at;
	const struct flow *flow = find_entry(key, &at);

	if (!flow)
		return 0;
	if (flow->translation.side == SIDE_BACKEND)
		reverse(&at, &flow->translation.to, flow->translation.to.hook);
	return count_drop(DROP_FLOW_EVICTED, flow->translation.service, &at);
}

INLINE bool try_evict(struct flow_ref ref, enum rank rank)
{
	const struct flow_id *holder = get_flow_id(ref.id);

	if (holder && eviction_is_loss(rank))
		count_eviction(&holder->key);
	return reclaim_id(ref.id, ref.generation);
}

/*
 * Linux 6.1 verifies a callback of bpf_loop once, and would take what it finds on the stack for
 * constants. So nothing in this changes, and the result is written through a pointer.
 */
struct eviction {
	enum queue queue;
	enum scan scan;
	__u32 *id;
};

static long evict_next_queued(__u32 n __attribute__((unused)), const struct eviction *eviction)
{
	struct flow_ref ref = {};

	if (!dequeue(eviction->queue, &ref))
		return LOOP_STOP;

	enum rank rank = rank_by_ref(ref);

	if (!belongs_in(eviction->queue, rank) || !try_evict(ref, rank))
		return LOOP_ON;
	*eviction->id = ref.id;
	return LOOP_STOP;
}

SUBPROG bool evict_queued(enum queue queue, __u32 *id)
{
	struct eviction eviction = {.queue = queue, .id = id};

	if (!id)
		return false;
	bpf_loop(MOST_CANDIDATES, evict_next_queued, &eviction, 0);
	return *id != NO_ID;
}

INLINE bool spare(struct flow_table *table, enum rank rank, __u32 scanned)
{
	if (rank != RANK_JUST_FINISHED && rank != RANK_ACTIVE_UDP)
		return rank == RANK_UNANSWERED;
	return ++table->scan_spared <= FEW_SPARED || table->scan_spared <= scanned / FLOOD_RATIO;
}

static long evict_next_scanned(__u32 n, const struct eviction *eviction)
{
	struct flow_table *table = get_flow_table();

	if (!table)
		return LOOP_STOP;

	__u32 id = table->scan_next;
	const struct flow_id *holder = get_flow_id(id);

	table->scan_next = holder ? id + 1 : 0;
	if (!holder)
		return LOOP_ON;

	struct flow_ref ref = {id, holder->generation};
	enum rank rank = rank_by_ref(ref);

	if (rank > RANK_ACTIVE_UDP || (eviction->scan == SCAN_CAUTIOUS && spare(table, rank, n)) ||
	    !try_evict(ref, rank))
		return LOOP_ON;
	*eviction->id = id;
	return LOOP_STOP;
}

/* It pauses after a failure, so that a refusal stays cheap. */
SUBPROG bool evict_scanned(enum scan scan, __u32 *id)
{
	struct eviction eviction = {.scan = scan, .id = id};
	struct flow_table *table = get_flow_table();

	if (!id || !table)
		return false;

	__u64 *after = scan == SCAN_CAUTIOUS ? &table->cautious_scan_after : &table->scan_after;
	__u32 sample = table->ids_used < SAMPLE ? table->ids_used : SAMPLE;

	if (bpf_ktime_get_coarse_ns() < *after)
		return false;
	table->scan_spared = 0;
	bpf_loop(scan == SCAN_CAUTIOUS ? sample : MOST_CANDIDATES, evict_next_scanned, &eviction,
	         0);
	if (*id == NO_ID)
		*after = bpf_ktime_get_coarse_ns() + SCAN_PAUSE;
	return *id != NO_ID;
}

INLINE bool finished_are_few(const struct flow_table *table)
{
	return table->finished < (table->unanswered + table->handshakes) / FLOOD_RATIO;
}

/*
 * Finished exchanges go first, then stalled handshakes, then what waits for an answer. But a flood
 * must evict its own kind, and not the few young flows beside it. Every stream begins as an
 * exchange that has just finished.
 */
SUBPROG enum queue choose_queue(void)
{
	const struct flow_table *table = get_flow_table();

	if (!table || !finished_are_few(table) || rank_of_oldest(QUEUE_FINISHED) <= RANK_FINISHED)
		return QUEUE_FINISHED;

	enum rank handshake = rank_of_oldest(QUEUE_HANDSHAKES);

	trim(QUEUE_UNANSWERED);
	if (!finished_are_few(table))
		return QUEUE_FINISHED;
	if (handshake <= RANK_STALLED_HANDSHAKE ||
	    (table->handshakes > FEW_HANDSHAKES && table->handshakes > table->unanswered))
		return QUEUE_HANDSHAKES;
	return QUEUE_UNANSWERED;
}

/* Then they are no flood, and something else has filled the table. */
SUBPROG bool waiting_are_few(void)
{
	const struct flow_table *table = get_flow_table();

	trim(QUEUE_UNANSWERED);
	trim(QUEUE_HANDSHAKES);
	return table && table->unanswered + table->handshakes <= table->ids_used / FLOOD_RATIO;
}

/*
 * They go before all but flows that are long over. Otherwise a table that lookups keep full would
 * evict each before its answer came, and this node would reset the connection.
 */
SUBPROG bool picked_up_go_first(void)
{
	const struct flow_table *table = get_flow_table();

	return table && table->picked_up && rank_of_oldest(QUEUE_FINISHED) > RANK_FINISHED;
}

INLINE bool evict(__u32 *id)
{
	if (picked_up_go_first() && evict_queued(QUEUE_PICKED_UP, id))
		return true;

	enum queue queue = choose_queue();

	return (queue == QUEUE_FINISHED && evict_queued(queue, id)) ||
	       (waiting_are_few() && evict_scanned(SCAN_CAUTIOUS, id)) || evict_queued(queue, id) ||
	       evict_queued(QUEUE_FINISHED, id) || evict_queued(QUEUE_UNANSWERED, id) ||
	       evict_scanned(SCAN_ANY, id) || evict_queued(QUEUE_HANDSHAKES, id);
}

/* Gives a new flow an id, and makes room for it if it must. */
INLINE bool take_id(__u32 *id)
{
	*id = take_free_id();
	return *id != NO_ID || evict(id);
}
