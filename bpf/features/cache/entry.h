/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The cache's entries, and when one applies to a packet. tc and XDP share them. */
#pragma once

#include "features/cache/vxlan.h"
#include "features/seams.h"

/* How an entry's packets reach their device. See drain.h. */
enum BYTE delivery {
	DELIVERY_TRANSMIT,
	DELIVERY_BEFORE_DRAIN,
	DELIVERY_DRAINING,
	DELIVERY_INTO_POD,
};

/* What an entry does with its outer headers. See tunnel.h. */
enum tunnel {
	TUNNEL_NONE,
	TUNNEL_WRAP,
	TUNNEL_UNWRAP,
};

/* What the stack did with a packet. */
struct cache_entry {
	struct signature signature;
	struct tuple to;
	__u64 until;
	__u64 version; /* if not 0, the entry ends when fl_version changes */
	__u32 generation;
	__u32 longest; /* the stack has passed a packet of this length whole */
	__u32 ifindex;
	__u32 mark;
	__u32 priority;
	__u16 macs[ETH_ALEN];
	__u16 address_change, port_change; /* as ones' complement sums */
	bool routed;                       /* the TTL went down by one */
	bool translated;
	bool unchanged; /* it only crossed a bridge */
	bool for_xdp;
	bool busy; /* it has been used, so the flow is learnt again with no delay */
	enum delivery delivery;
	bool queued;  /* a packet has entered the backlog behind the drain marker */
	__u8 packets; /* before the drain */
	enum tunnel tunnel;
	/* From the last segment, which conntrack may have missed. See reset.h. */
	__u32 next_sequence, ack;
	struct outer outer;
	__u32 outer_ifindex, outer_mark, outer_priority;
	__u32 last_outer; /* the stamp of the last packet that was left to the stack to unwrap */
	bool passes_ecn;  /* the stack has left those bits as they were */
	__u8 pad[3];
};

/* By the tuple with which a packet arrives. */
MAP(fl_cache, LRU_HASH, 0, struct tuple, struct cache_entry, 65536);

INLINE const struct fast_path *get_fast_path(void)
{
	return look_up_index(&fl_fast_path, 0);
}

INLINE void count_carried(void *counter, const struct frame *frame, const struct cache_entry *entry)
{
	__u64 *count = look_up_index(counter, 0);

	if (count)
		++*count;
	if (entry->translated)
		seam_packet_translated(&frame->tuple, &entry->to,
		                       frame->length - frame->header_bytes);
}

/* The flow is learnt again only if it stays busy. */
INLINE void end_entry(struct cache_entry *entry)
{
	entry->until = 0;
	entry->busy = false;
}

/* Ends both directions. Returns the other one's entry, if it has one. */
INLINE struct cache_entry *end_flow(struct cache_entry *entry)
{
	struct tuple reply = reversed(&entry->to);
	struct cache_entry *back = bpf_map_lookup_elem(&fl_cache, &reply);

	end_entry(entry);
	if (back)
		end_entry(back);
	return back;
}

/* For any packet but a SYN, FIN or reset. */
INLINE bool applies(struct cache_entry *entry, const struct frame *frame,
                    const struct fast_path *fast_path)
{
	/* A forger on another device must not end the entry. */
	if (frame->signature.ifindex != entry->signature.ifindex)
		return false;
	if (is_tcp_frame(frame)) {
		entry->next_sequence = frame->sequence + frame->length - frame->header_bytes;
		entry->ack = frame->ack;
	}

	__u64 now = bpf_ktime_get_coarse_ns();

	if (now >= entry->until)
		return false;
	entry->busy = true;
	if (same_signature(&frame->signature, &entry->signature) &&
	    frame->longest <= entry->longest && (!frame->ecn || entry->passes_ecn) &&
	    entry->generation == fast_path->generation &&
	    (!entry->version || entry->version == get_version()) && !seam_needs_every_packet(now))
		return true;
	/* This packet takes the stack, and those behind it must not overtake it. */
	entry->until = 0;
	return false;
}
