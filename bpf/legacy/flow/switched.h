/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A pod may send straight to a backend on its bridge. The node only switches that UDP or SCTP, and
 * opens no flow. It records their time by a hash of the tuple, so that the pod's flow to a Service
 * does not take that tuple. Two tuples with one hash only cost a flow its own source port.
 */
#pragma once

#include "lib/hash.h"
#include "lib/maps.h"

#define SWITCHED_BUCKETS 8192
MAP(fl_switched, ARRAY, 0, __u32, __u64, SWITCHED_BUCKETS);

INLINE __u64 *last_switched(const struct tuple *tuple)
{
	__u32 bucket = hash_tuple(0, tuple, tuple->sport, 0) % SWITCHED_BUCKETS;

	return bpf_map_lookup_elem(&fl_switched, &bucket);
}

INLINE void record_switched(const struct tuple *tuple)
{
	__u64 *time = last_switched(tuple);

	if (time)
		*time = bpf_ktime_get_coarse_ns();
}

SUBPROG bool was_switched(const struct tuple *tuple)
{
	const struct settings *settings = get_settings();
	const __u64 *time = tuple && tuple->protocol != PROTOCOL_TCP ? last_switched(tuple) : NULL;

	return settings && time && *time &&
	       bpf_ktime_get_coarse_ns() < *time + settings->seconds.udp_stream * SECOND;
}
