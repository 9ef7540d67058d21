/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Adds to the counts of a port and of its backend, and tells `fairlead monitor` of outcomes. */
#pragma once

#include "features/traffic/maps.h"
#include "lib/monitor.h"

/* A SYN has been sent three times by then. */
#define HANDSHAKE_TIMEOUT (4 * SECOND)
#define NOT_TIMED (~0ULL)

/* The backend's own, or its port's. NULL if the map is full. */
INLINE struct traffic *traffic_of(const struct counted_backend *backend, bool whole_port)
{
	__u32 key = whole_port ? backend->key.service | WHOLE_PORT : backend->id;
	struct traffic *traffic = look_up_held(&fl_at_traffic, &key);
	const struct traffic *none = traffic ? NULL : look_up_index(&fl_no_traffic, 0);

	if (!none)
		return traffic;
	update_held(&fl_at_traffic, &key, none, BPF_NOEXIST);
	traffic = look_up_held(&fl_at_traffic, &key);
	if (!traffic)
		return NULL;
	traffic->backend.service = backend->key.service;
	if (!whole_port)
		traffic->backend.endpoint = backend->key.endpoint;
	return traffic;
}

INLINE void add(__u64 *count, __u64 amount)
{
	if (amount)
		__sync_fetch_and_add(count, amount);
}

/* The bounds are 0.1 ms, 0.3 ms, 1 ms and so on. With no branch, which the verifier would follow.
 */
INLINE __u64 bucket_of(__u64 time)
{
	__u64 bound = SECOND / 10000, bucket = 0;

#pragma unroll
	for (int i = 0; i < HANDSHAKE_BUCKETS / 2; i++, bound *= 10)
		bucket += ((bound - time) >> 63) + ((3 * bound - time) >> 63);
	return bucket;
}

SUBPROG int add_outcome(const struct counted_backend *backend, __u32 whole_port,
                        enum outcome outcome, __u64 handshake)
{
	struct traffic *traffic = backend ? traffic_of(backend, whole_port) : NULL;

	if (!backend || !traffic)
		return 0;
	/* The table counts the connections that it picks a backend for. */
	add(&traffic->connections, backend->id != 0);
	if (handshake != NOT_TIMED) {
		add(&traffic->handshake_time, handshake);
		add(&traffic->handshakes[bucket_of(handshake)], 1);
	} else if (outcome == OUTCOME_REFUSED) {
		add(&traffic->refused, 1);
	} else if (outcome == OUTCOME_TIMEOUT) {
		add(&traffic->timeout, 1);
	} else if (outcome == OUTCOME_NO_BACKEND) {
		add(&traffic->no_backend, 1);
	} else if (outcome == OUTCOME_DENIED) {
		add(&traffic->denied, 1);
	}
	return 0;
}

INLINE void count_outcome(const struct counted_backend *backend, enum outcome outcome,
                          __u64 handshake)
{
	add_outcome(backend, true, outcome, handshake);
	if (backend->id)
		add_outcome(backend, false, outcome, handshake);
}

/* A sweep carries a backend's bytes over to its port. */
SUBPROG int add_bytes(const struct counted_backend *backend, __u64 sent, __u64 received)
{
	struct traffic *traffic = backend && backend->id ? traffic_of(backend, false) : NULL;

	if (backend && !traffic)
		traffic = traffic_of(backend, true);
	if (!traffic)
		return 0;
	add(&traffic->sent, sent);
	add(&traffic->received, received);
	return 0;
}

INLINE void count_bytes(const struct counted_backend *backend, __u64 sent, __u64 received)
{
	if (sent | received)
		add_bytes(backend, sent, received);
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
