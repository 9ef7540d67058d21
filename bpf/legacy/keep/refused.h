/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * If a signed note cannot be taken, the packet behind it must not go on as the entry node's, which
 * a policy may admit. So its tuple is remembered for a moment, in a bucket of its hash.
 */
#pragma once

#include "flow/table.h"
#include "lib/hash.h"

#define REFUSAL_TIME (SECOND / 4)
#define REFUSAL_BUCKETS 1024
/* This entry has the latest time of them all, so that other packets need no hash. */
#define ANY_REFUSAL REFUSAL_BUCKETS

struct refusal {
	__u64 until;
	__u32 hash;
	enum drop_reason reason;
};

MAP(fl_refused, ARRAY, 0, __u32, struct refusal, REFUSAL_BUCKETS + 1);

INLINE struct refusal *get_refusal(__u32 bucket)
{
	return bpf_map_lookup_elem(&fl_refused, &bucket);
}

INLINE bool has_refusals(void)
{
	const struct refusal *any = get_refusal(ANY_REFUSAL);

	return any && any->until;
}

/* DROP_NONE lifts the refusal. */
SUBPROG int set_refusal(const struct tuple *wire, enum drop_reason reason)
{
	__u32 hash = wire ? hash_tuple(wire->protocol, wire, wire->sport, 0) : 0;
	struct refusal *refusal = get_refusal(hash % REFUSAL_BUCKETS),
	               *any = get_refusal(ANY_REFUSAL);

	if (!refusal || !any)
		return 0;
	if (reason) {
		any->until = bpf_ktime_get_coarse_ns() + REFUSAL_TIME;
		*refusal = (struct refusal){any->until, hash, reason};
	} else if (refusal->hash == hash) {
		refusal->until = 0;
	}
	return 0;
}

/* An open TCP connection is spared, so that an old note that is sent again cannot stall it. */
SUBPROG enum drop_reason why_refused(const struct packet *pkt)
{
	struct refusal *any = get_refusal(ANY_REFUSAL);
	__u64 now = bpf_ktime_get_coarse_ns();
	struct tuple at;

	if (!pkt || !any)
		return DROP_NONE;
	if (now > any->until)
		any->until = 0;

	__u32 hash = hash_tuple(pkt->tuple.protocol, &pkt->tuple, pkt->tuple.sport, 0);
	const struct refusal *refusal = get_refusal(hash % REFUSAL_BUCKETS);

	if (!refusal || refusal->hash != hash || now > refusal->until)
		return DROP_NONE;
	return opens(pkt) || !find_entry(&pkt->tuple, &at) ? refusal->reason : DROP_NONE;
}
