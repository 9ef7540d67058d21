/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Each fragment that we make is charged the memory of its whole datagram. A receiver on this node
 * has 4 MB for reassembly, and two large datagrams at once would fill that and block it for 30 s.
 * So CPUs take turns at fragmenting those.
 */
#pragma once

#include "lib/maps.h"

#define HEAVY_BYTES (256 * 1024)
#define LONGEST_WAIT (SECOND / 250)
#define MOST_SPINS (1 << 20)

/* When the present turn began, or 0. */
MAP(fl_frag_turn, ARRAY, 0, __u32, __u64, 1);

INLINE __u64 *get_turn(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&fl_frag_turn, &only);
}

/* Nothing in this changes during the loop, since Linux 6.1 verifies the callback only once. */
struct waiting {
	__u64 since;
	bool *has_turn;
};

static long try_for_turn(__u32 n __attribute__((unused)), const struct waiting *waiting)
{
	__u64 *turn = get_turn(), now = bpf_ktime_get_ns();

	if (turn && !*(volatile __u64 *)turn && !__sync_val_compare_and_swap(turn, 0, now))
		*waiting->has_turn = true;
	return *waiting->has_turn || now > waiting->since + LONGEST_WAIT ? LOOP_STOP : LOOP_ON;
}

SUBPROG int wait_for_turn(bool *has_turn)
{
	struct waiting waiting = {bpf_ktime_get_ns(), has_turn};

	return has_turn ? bpf_loop(MOST_SPINS, try_for_turn, &waiting, 0) : 0;
}

INLINE void end_turn(void)
{
	__u64 *turn = get_turn();

	if (turn)
		*turn = 0;
}
