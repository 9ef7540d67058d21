/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The entries of fl_followed, and the filter that stands before them. */
#pragma once

#include "features/traffic/count.h"
#include "lb/heal.h"

/* In each stamp, so that no sweep's number is that of a pair which was never noted. */
#define STAMPED 0x80

INLINE struct followed_flow *get_followed(const struct tuple *key)
{
	return look_up_held(&fl_at_followed, key);
}

/* Gives an entry to fill in. */
INLINE struct followed_flow *draft_followed(void)
{
	struct followed_flow *draft = look_up_index(&fl_next_flow, 0);

	if (draft)
		*draft = (struct followed_flow){};
	return draft;
}

/* NULL for the verifier alone. An answer is known by its sender, since its client may be hidden. */
INLINE __u8 *stamp_of_pair(const struct ip_addr *src, const struct ip_addr *dst)
{
	struct address_pairs *pairs = look_up_index(&fl_pairs, 0);
	__u64 hash = mix(0, (__u64)WORDS(src)[3] << 32 | (dst ? WORDS(dst)[3] : 0)) >> 50;

	return pairs ? &pairs->sweep_by_hash[hash] : NULL;
}

INLINE __u8 sweep_number(void)
{
	const __u32 *number = look_up_index(&fl_sweep_number, 0);

	return number ? *number | STAMPED : 0;
}

INLINE void note_pair(const struct ip_addr *src, const struct ip_addr *dst)
{
	__u8 *stamp = stamp_of_pair(src, dst);

	if (stamp && *stamp != sweep_number())
		*stamp = sweep_number();
}

/* A sweep that is under way has not come to every entry yet. */
INLINE bool has_pair(const struct ip_addr *src, const struct ip_addr *dst)
{
	const __u8 *stamp = stamp_of_pair(src, dst);

	return stamp && *stamp && (__u8)(sweep_number() - *stamp) % STAMPED <= 1;
}

INLINE bool may_be_followed(const struct tuple *tuple, __u8 flags)
{
	return has_pair(&tuple->src, &tuple->dst) ||
	       ((flags & (TCP_SYN | TCP_RST)) && has_pair(&tuple->src, NULL));
}

INLINE struct counted_backend backend_of(const struct udp_flow *flow)
{
	return (struct counted_backend){flow->backend, flow->tag & TAG_ID};
}

INLINE bool put_followed(const struct tuple *key, const struct followed_flow *draft)
{
	note_pair(&key->src, &key->dst);
	return update_held(&fl_at_followed, key, draft, BPF_ANY);
}

INLINE __u64 take(__u64 *count)
{
	return *count ? __sync_lock_test_and_set(count, 0) : 0;
}

INLINE void count_flow_bytes(struct followed_flow *flow)
{
	count_bytes(&flow->attempt.backend, take(&flow->sent), take(&flow->received));
}

INLINE void add_payload(struct followed_flow *flow, __u32 bytes)
{
	flow->seen = 0;
	add(flow->from_backend ? &flow->received : &flow->sent, bytes);
}
