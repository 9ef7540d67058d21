/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Counts the attempts that a backend leaves unanswered, and names it to the agent as a suspect.
 * Clients can cause all of this at will, so none of it takes a backend out.
 */
#pragma once

#include "lib/maps.h"

/* src/features/failover/suspects.ts has the same number. */
#define SUSPECT_AFTER 3

INLINE void report_suspect(__u32 service, const struct target *target)
{
	struct backend_key key = {service, {.addr = target->addr, .port = target->port}};
	bool present = true;

	/* An insert takes a lock, even if the entry is there. */
	if (!bpf_map_lookup_elem(&fl_suspects, &key))
		bpf_map_update_elem(&fl_suspects, &key, &present, BPF_NOEXIST);
}

/* Two CPUs may count as one. That only makes the backend a suspect one attempt later. */
INLINE void record_attempt(__u32 service, const struct target *target)
{
	struct attempts *attempts = bpf_map_lookup_elem(&fl_attempts, target);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!attempts) {
		struct attempts first = {.failing_since = now, .unanswered = 1};

		bpf_map_update_elem(&fl_attempts, target, &first, BPF_NOEXIST);
		return;
	}
	if (!attempts->unanswered)
		attempts->failing_since = now;
	if (attempts->unanswered >= SUSPECT_AFTER || ++attempts->unanswered >= SUSPECT_AFTER)
		report_suspect(service, target);
}

INLINE void record_answer(const struct target *target)
{
	struct attempts *attempts = bpf_map_lookup_elem(&fl_attempts, target);
	__u64 now = bpf_ktime_get_coarse_ns();

	/* A write would take the line from the cache of every other CPU. */
	if (attempts && (attempts->unanswered || attempts->answered_at != now)) {
		attempts->unanswered = 0;
		attempts->answered_at = now;
	}
}

/* A host sends only a few ICMP errors in a row, so the probe must go before they are used up. */
INLINE void record_error(__u32 service, const struct target *target)
{
	struct attempts *attempts = bpf_map_lookup_elem(&fl_attempts, target);

	if (!attempts)
		return;
	attempts->error_at = bpf_ktime_get_coarse_ns();
	report_suspect(service, target);
}
