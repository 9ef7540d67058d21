/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counts what happens and, while `fairlead monitor` listens, tells it. */
#pragma once

#include "lib/maps.h"

/* A ring buffer has no value type. */
KEEP_IN_BTF(event);

/*
 * NULL if nobody listens, or the ring is full. The monitor renews its lease as it goes, so one that
 * was killed soon costs nothing either.
 */
INLINE struct event *begin_event(enum event_kind kind, __u32 service, const struct tuple *dialled)
{
	const __u64 *until = look_up_index(&fl_monitor, MONITOR_LEASE);

	if (!until || !*until || *until <= bpf_ktime_get_coarse_ns())
		return NULL;

	struct event *event = bpf_ringbuf_reserve(&fl_events, sizeof(*event), 0);

	if (!event) {
		__u64 *lost = look_up_index(&fl_monitor, MONITOR_LOST);

		if (lost)
			__sync_fetch_and_add(lost, 1);
		return NULL;
	}
	event->time = bpf_ktime_get_ns();
	event->dialled = event->to = *dialled;
	event->service = service;
	event->reason = DROP_NONE;
	event->kind = kind;
	event->origin = 0;
	event->outcome = OUTCOME_NONE;
	event->handshake_us = 0;
	event->cgroup = 0;
	return event;
}

/* A backend of port ranges has the port that was dialled. */
INLINE void submit_event(struct event *event, const struct endpoint *backend)
{
	event->to.dst = backend->addr;
	event->to.dport = backend->port ?: event->dialled.dport;
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}

INLINE void count_drop_in(__u64 cgroup, enum drop_reason reason, __u32 service,
                          const struct tuple *dialled)
{
	__u64 first = 1, *count = look_up_index(&fl_drops, reason);

	if (count)
		__sync_fetch_and_add(count, 1);
	else
		bpf_map_update_elem(&fl_drops, &reason, &first, BPF_ANY);

	struct event *event = begin_event(EVENT_DROP, service, dialled);

	if (!event)
		return;
	event->reason = reason;
	event->cgroup = cgroup;
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}

INLINE void count_drop(enum drop_reason reason, __u32 service, const struct tuple *dialled)
{
	count_drop_in(0, reason, service, dialled);
}

/* When a new connection is counted and told of. */
enum BYTE report {
	REPORT_NOW,
	REPORT_LATER, /* it is counted now, and a feature tells of it with its outcome */
	REPORT_NEVER, /* it is not new after all, or a feature sees to both */
};

/* For a client that has just been given a backend. */
INLINE void count_connection(enum event_kind kind, enum origin origin, const struct tuple *dialled,
                             const struct backend_key *backend, enum report report)
{
	/* Linux 6.1 takes no key from the memory that a subprogram is given. */
	__u32 service = backend->service;
	__u64 *count = look_up_held(&fl_at_counts, &service);

	if (count && kind != EVENT_MOVE && report != REPORT_NEVER)
		__sync_fetch_and_add(count, 1);

	struct event *event = report == REPORT_NOW ? begin_event(kind, service, dialled) : NULL;

	if (!event)
		return;
	event->origin = origin;
	submit_event(event, &backend->endpoint);
}
