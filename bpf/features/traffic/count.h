/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Adds to the counts of a port and of its backend, and tells `fairlead monitor` of outcomes. */
#pragma once

#include "features/traffic/maps.h"
#include "lib/monitor.h"

/* A SYN has been sent three times by then. */
#define HANDSHAKE_TIMEOUT (4 * SECOND)
#define NOT_TIMED (~0ULL)

/* NULL if the map is full. */
INLINE struct traffic *traffic_of(__u32 key, const struct backend_key *backend)
{
	struct traffic *traffic = look_up_held(&fl_at_traffic, &key);
	const struct traffic *none = traffic ? NULL : look_up_index(&fl_no_traffic, 0);

	if (!none)
		return traffic;
	update_held(&fl_at_traffic, &key, none, BPF_NOEXIST);
	traffic = look_up_held(&fl_at_traffic, &key);
	if (traffic)
		traffic->backend = *backend;
	return traffic;
}

INLINE struct traffic *traffic_of_port(const struct counted_backend *backend)
{
	struct backend_key port = {.service = backend->key.service};

	return traffic_of(port.service | WHOLE_PORT, &port);
}

INLINE void add(__u64 *count, __u64 amount)
{
	if (amount)
		__sync_fetch_and_add(count, amount);
}

/* The bounds are 0.1 ms, 0.3 ms, 1 ms and so on. */
INLINE __u32 bucket_of(__u64 time)
{
	__u64 bound = SECOND / 10000;

#pragma unroll
	for (__u32 bucket = 0; bucket < HANDSHAKE_BUCKETS - 1; bucket += 2, bound *= 10) {
		if (time <= 3 * bound)
			return time <= bound ? bucket : bucket + 1;
	}
	return HANDSHAKE_BUCKETS - 1;
}

INLINE void add_outcome(struct traffic *traffic, bool has_backend, enum outcome outcome,
                        __u64 handshake)
{
	if (!traffic)
		return;
	add(&traffic->connections, has_backend);
	add(&traffic->refused, outcome == OUTCOME_REFUSED);
	add(&traffic->timeout, outcome == OUTCOME_TIMEOUT);
	add(&traffic->no_backend, outcome == OUTCOME_NO_BACKEND);
	add(&traffic->denied, outcome == OUTCOME_DENIED);
	if (handshake == NOT_TIMED)
		return;
	add(&traffic->handshake_time, handshake);
	add(&traffic->handshakes[bucket_of(handshake)], 1);
}

/* The table counts the connections that it picks a backend for. */
SUBPROG int count_outcome(const struct counted_backend *backend, enum outcome outcome,
                          __u64 handshake)
{
	if (!backend)
		return 0;
	add_outcome(traffic_of_port(backend), backend->id, outcome, handshake);
	if (backend->id)
		add_outcome(traffic_of(backend->id, &backend->key), true, outcome, handshake);
	return 0;
}

INLINE void add_bytes(struct traffic *traffic, __u64 sent, __u64 received)
{
	if (!traffic)
		return;
	add(&traffic->sent, sent);
	add(&traffic->received, received);
}

SUBPROG int count_bytes(const struct counted_backend *backend, __u64 sent, __u64 received)
{
	if (!backend || !(sent | received))
		return 0;
	add_bytes(traffic_of_port(backend), sent, received);
	if (backend->id)
		add_bytes(traffic_of(backend->id, &backend->key), sent, received);
	return 0;
}

/* For a backend that is known by its address. One of port ranges has no port. */
INLINE void find_backend_id(struct counted_backend *counted)
{
	struct backend_key key = counted->key;
	const struct backend *backend = look_up_held(&fl_at_backends, &key);

	if (!backend) {
		key.endpoint.port = 0;
		backend = look_up_held(&fl_at_backends, &key);
	}
	if (backend)
		*counted = (struct counted_backend){key, backend->id};
}

INLINE enum outcome outcome_of_drop(enum drop_reason reason)
{
	return reason == DROP_NO_BACKEND || reason == DROP_BACKENDS_CHANGING ? OUTCOME_NO_BACKEND
	                                                                     : OUTCOME_DENIED;
}

INLINE void count_stopped(__u32 service, enum drop_reason reason)
{
	struct counted_backend port = {.key.service = service};

	count_outcome(&port, outcome_of_drop(reason), NOT_TIMED);
}

/* Only an attempt's first outcome counts, so an answer after the timeout changes nothing. */
SUBPROG int conclude(struct attempt *attempt, enum outcome outcome, __u64 handshake)
{
	if (!attempt || __sync_val_compare_and_swap(&attempt->outcome, OUTCOME_NONE, outcome))
		return 0;
	count_outcome(&attempt->backend, outcome, handshake);

	struct event *event =
	        begin_event(attempt->kind, attempt->backend.key.service, &attempt->dialled);

	if (!event)
		return 0;
	event->origin = attempt->origin;
	event->outcome = outcome;
	event->handshake_us = handshake == NOT_TIMED ? 0 : handshake / 1000 + 1;
	submit_event(event, &attempt->backend.key.endpoint);
	return 0;
}

INLINE void conclude_if_late(struct attempt *attempt, __u64 now)
{
	if (!attempt->outcome && now > attempt->started + HANDSHAKE_TIMEOUT)
		conclude(attempt, OUTCOME_TIMEOUT, NOT_TIMED);
}
