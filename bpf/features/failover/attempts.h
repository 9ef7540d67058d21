/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Counts the attempts that a backend leaves unanswered, and names it to the agent as a suspect.
 * Clients can cause all of this at will, so none of it ejects a backend.
 */
#pragma once

#include "features/failover/maps.h"
#include "lb/frontend.h"

/* src/features/failover/suspects.ts has the same number. */
#define SUSPECT_AFTER 3
/* The datagrams that open flows send within this time are one attempt. */
#define DATAGRAM_SPACING_MS 130

INLINE void report_suspect(__u32 service, const struct target *target)
{
	struct backend_key key = {service, {.addr = target->addr, .port = target->port}};
	bool present = true;

	/* An insert takes a lock, even if the entry is there. */
	if (!bpf_map_lookup_elem(&fl_suspects, &key))
		bpf_map_update_elem(&fl_suspects, &key, &present, BPF_NOEXIST);
}

/* Two CPUs may count as one. That only makes the backend a suspect one attempt later. */
SUBPROG int record_attempt(const struct backend_key *backend, enum protocol protocol,
                           __u32 spacing_ms)
{
	if (!backend)
		return 0;

	struct target target = target_of(&backend->endpoint, protocol);
	struct attempts *attempts = bpf_map_lookup_elem(&fl_attempts, &target);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!attempts) {
		struct attempts first = {0, now, 0, 1, backend->service};

		return bpf_map_update_elem(&fl_attempts, &target, &first, BPF_NOEXIST);
	}
	if (!attempts->unanswered)
		attempts->failing_since = now;
	if (now < attempts->failing_since + attempts->unanswered * spacing_ms * (SECOND / 1000))
		return 0;
	attempts->service = backend->service;
	if (attempts->unanswered >= SUSPECT_AFTER || ++attempts->unanswered >= SUSPECT_AFTER)
		report_suspect(backend->service, &target);
	return 0;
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

/* The answers of a backend on this node's host network pass no hook, so its listener counts as one.
 */
SUBPROG bool listens_on_node(struct __sk_buff *skb, const struct endpoint *backend,
                             enum protocol protocol)
{
	if (!backend)
		return false;

	struct tuple to = {.dst = backend->addr, .dport = backend->port, .protocol = protocol};
	struct ip_addr bound;

	return is_node_address(&to.dst) && (!to.dport || find_listener(skb, &to, &bound));
}

INLINE void record_flow_attempt(struct __sk_buff *skb, const struct backend_key *backend,
                                enum protocol protocol, __u32 spacing_ms)
{
	if (!listens_on_node(skb, &backend->endpoint, protocol))
		record_attempt(backend, protocol, spacing_ms);
}

/* A host sends only a few ICMP errors in a row, so the probe must go before they are used up. */
INLINE void record_error(const struct target *target)
{
	struct attempts *attempts = bpf_map_lookup_elem(&fl_attempts, target);

	if (!attempts)
		return;
	attempts->error_at = bpf_ktime_get_coarse_ns();
	report_suspect(attempts->service, target);
}
