/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the programs remember of kept flows. Conntrack is the truth: an entry that is evicted here
 * costs another note. A *wire* tuple is that of the packets between the two nodes, towards the
 * backend. Times are nanoseconds on the monotonic clock.
 */
#pragma once

#include "lib/maps.h"

#define PASS TC_ACT_UNSPEC
#define REMEMBERED_FLOWS 16384

/* The backend's node. */

enum BYTE ruling {
	RULING_RESTORE,
	RULING_WAIVE, /* the note cannot be used here, so the backend sees the entry node */
	RULING_STALE,
};

struct taken_note {
	struct tuple dialled;
	__u64 valid_until; /* for the one packet that it went ahead of */
	__u32 sequence;
	enum ruling ruling;
	__u8 pad[3];
};

/* The last note on each wire tuple. */
MAP(fl_notes, LRU_HASH, 0, struct tuple, struct taken_note, REMEMBERED_FLOWS);
/* Each address that signed notes have come from, and whether its node marks kept packets. */
MAP(fl_entry_nodes, LRU_HASH, 0, struct ip_addr, bool, REMEMBERED_FLOWS);

/* The entry node. */

struct receipt {
	struct tuple dialled;
	__u64 received;
	__u64 asked_again;
};

/* By wire tuple: the UDP client that the backend's node has confirmed. */
MAP(fl_receipts, LRU_HASH, 0, struct tuple, struct receipt, REMEMBERED_FLOWS);

/* Both. */

/* The agent makes Events of these. src/features/keep/obstacles.ts has the same order. */
enum count {
	COUNT_IPSEC,
	COUNT_HELPER,
	COUNT_TCP_NOTES,
	COUNT_TCP_MISSING,
	COUNT_UDP_NOTES,
	COUNT_UDP_MISSING,
	COUNTS,
};

MAP(fl_keep_counts, PERCPU_ARRAY, 0, __u32, __u64, COUNTS);

INLINE void count_packet(enum count what)
{
	__u64 *packets = look_up_index(&fl_keep_counts, what);

	if (packets)
		++*packets;
}

/* Connections that may move. */

struct movable {
	__u64 seen;
	__u64 noted;
	bool liberal;
	__u8 pad[7];
};

/* Whether a Service keeps its clients and has Maglev. */
MAP(fl_moves_on, ARRAY, 0, __u32, bool, 1);
/* The TCP connections of such Services that have come through this node, by what they dialled. */
MAP(fl_movable, LRU_HASH, 0, struct tuple, struct movable, REMEMBERED_FLOWS);
/* The conntrack entries that have missed segments. Only the agent can turn their window check off.
 */
MAP(fl_to_loosen, HASH, ON_DEMAND, struct tuple, bool, REMEMBERED_FLOWS);

SUBPROG bool ask_to_loosen(const struct tuple *tuple)
{
	if (!tuple)
		return false;

	struct tuple key = *tuple;
	bool yes = true;

	return !bpf_map_update_elem(&fl_to_loosen, &key, &yes, BPF_ANY);
}
