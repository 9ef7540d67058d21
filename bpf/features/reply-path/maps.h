/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The NICs that --reply-path applies to, and by which of them each flow's requests arrive. */
#pragma once

#include "lib/maps.h"

/* src/features/reply-path/nic-map.ts has the same layout. */
struct reply_nic {
	__u32 ifindex; /* the device itself, or for a bridge's port the bridge */
	bool to_sender;
	__u8 pad[3];
};

/* The start of an Ethernet header. */
struct macs {
	__u8 dst[ETH_ALEN];
	__u8 src[ETH_ALEN];
} __attribute__((aligned(4)));

struct arrival {
	__u32 ifindex;
	struct macs reply; /* the request's, turned round */
	__u64 seen;        /* nanoseconds on the monotonic clock */
};

MAP(fl_reply_on, ARRAY, 0, __u32, bool, 1);
MAP(fl_reply_nics, HASH, ON_DEMAND, __u32, struct reply_nic, 4096);
/*
 * By the tuple of the flow's replies. Any request puts an evicted entry back, so the map needs room
 * only for the flows that await a reply.
 */
GROWING_MAP(fl_arrivals, fl_at_arrivals, LRU_HASH, 0, struct tuple, struct arrival, 65536);

INLINE const struct reply_nic *get_reply_nic(__u32 ifindex)
{
	return look_up_index(&fl_reply_nics, ifindex);
}

INLINE bool same_mac(const __u8 *a, const __u8 *b)
{
	const __u16 *x = (const __u16 *)a, *y = (const __u16 *)b;

	return !((x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2]));
}
