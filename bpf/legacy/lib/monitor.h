/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counts what happens and, while `fairlead monitor` listens, tells it. */
#pragma once

#include "lib/maps.h"

/* A ring buffer has no value type. */
KEEP_IN_BTF(event);

/* The monitor renews its lease as it goes, so one that was killed soon costs nothing either. */
INLINE bool is_monitored(void)
{
	__u32 key = MONITOR_LEASE;
	const __u64 *until = bpf_map_lookup_elem(&fl_monitor, &key);

	return until && *until && *until > bpf_ktime_get_coarse_ns();
}

/* `what` is an event_kind, with a drop's reason or a client's origin in its second byte. */
SUBPROG int publish(__u32 what, __u32 service, const struct tuple *dialled, const struct tuple *to)
{
	if (!dialled || !is_monitored())
		return 0;

	struct event *event = bpf_ringbuf_reserve(&fl_events, sizeof(*event), 0);
	__u32 key = MONITOR_LOST;

	if (!event) {
		__u64 *lost = bpf_map_lookup_elem(&fl_monitor, &key);

		if (lost)
			__sync_fetch_and_add(lost, 1);
		return 0;
	}
	event->time = bpf_ktime_get_ns();
	event->kind = what & 0xff;
	event->reason = event->kind == EVENT_DROP ? what >> 8 : DROP_NONE;
	event->origin = event->kind == EVENT_DROP ? 0 : what >> 8;
	event->service = service;
	event->dialled = *dialled;
	event->to = *(to ?: dialled);
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	return 0;
}

SUBPROG int count_drop(enum drop_reason reason, __u32 service, const struct tuple *tuple)
{
	__u64 first = 1, *count = bpf_map_lookup_elem(&fl_drops, &reason);

	if (count)
		__sync_fetch_and_add(count, 1);
	else
		bpf_map_update_elem(&fl_drops, &reason, &first, BPF_ANY);
	return publish(EVENT_DROP | reason << 8, service, tuple, NULL);
}

/* For a client that has just been given a backend. */
INLINE void count_connection(enum event_kind kind, enum origin origin, __u32 service,
                             const struct tuple *dialled, const struct tuple *to)
{
	__u64 *count = bpf_map_lookup_elem(&fl_connections, &service);

	if (count && kind != EVENT_MOVE)
		__sync_fetch_and_add(count, 1);
	publish(kind | origin << 8, service, dialled, to);
}
