/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Removes expired flows, with or without the agent. A packet never uses a flow that is past its
 * deadline, so this only frees memory, ports and load, and can take its time.
 *
 * One timer does it all. Deleting an entry that holds a timer waits for that timer's callback,
 * which can deadlock Linux 6.1 and 6.6 (docs/nodes.md).
 */
#pragma once

#include "flow/queues.h"
#include "flow/track.h"

#define BETWEEN_BATCHES (SECOND / 10)
#define BETWEEN_SWEEPS (SECOND / 2)

/* The work of one batch. An unused id costs 1. */
#define BATCH_BUDGET 12288
#define COST_OF_EXPIRED 4
#define COST_OF_LIVE 96

static long sweep_next(__u32 n __attribute__((unused)), void *unused __attribute__((unused)))
{
	struct flow_table *table = get_flow_table();

	if (!table)
		return LOOP_STOP;

	__u32 id = table->sweep_next;
	const struct flow_id *holder = get_flow_id(id);

	if (!holder || id >= table->ids_used) {
		table->sweep_next = 0;
		return LOOP_STOP;
	}

	__u32 generation = holder->generation, cost = generation & 1 ? COST_OF_LIVE : 1;

	if ((generation & 1) && flow_state(&holder->key) == STATE_GONE &&
	    reclaim_id(id, generation)) {
		free_id(id);
		cost = COST_OF_EXPIRED;
	} else if (generation & 1) {
		/* A flow may stop being load by time alone. */
		recount_load(&holder->key);
	}
	table->sweep_next = id + 1;
	if (table->sweep_budget <= cost)
		return LOOP_STOP;
	table->sweep_budget -= cost;
	return LOOP_ON;
}

static int sweep(void *map __attribute__((unused)), __u32 *key __attribute__((unused)),
                 struct sweeper *sweeper)
{
	struct flow_table *table = get_flow_table();

	if (!table)
		return 0;

	__u64 began = bpf_ktime_get_ns();

	table->sweep_budget = BATCH_BUDGET;
	bpf_loop(BATCH_BUDGET, sweep_next, NULL, 0);

	bool more = table->sweep_next;

	/* So that a packet need not dig through much to find a candidate. */
	for (enum queue queue = QUEUE_FINISHED; queue <= QUEUE_PICKED_UP; queue++)
		more |= !trim(queue);
	table->swept_ns += bpf_ktime_get_ns() - began;
	bpf_timer_start(&sweeper->timer, more ? BETWEEN_BATCHES : BETWEEN_SWEEPS, 0);
	return 0;
}

/* Returns 0 or an error. A timer that runs already gets this build's callback. */
INLINE int start_sweep(void)
{
	__u32 only = 0;
	struct sweeper *sweeper = bpf_map_lookup_elem(&fl_sweeper, &only);

	if (!sweeper)
		return -ENOENT;
	/* This fails if the timer exists, which is fine. The next call fails if it does not. */
	bpf_timer_init(&sweeper->timer, &fl_sweeper, CLOCK_MONOTONIC);
	return bpf_timer_set_callback(&sweeper->timer, sweep)
	               ?: bpf_timer_start(&sweeper->timer, BETWEEN_BATCHES, 0);
}
