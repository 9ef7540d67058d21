/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The SYNs that wait for an answer, by the number that it will acknowledge. Most are answered
 * before a later one needs their place in fl_last_syns, which is small enough for the CPU's cache
 * and takes no lock. The others move on to fl_syns.
 */
#pragma once

#include "features/traffic/maps.h"

INLINE struct waiting_syn *place_of_syn(__u32 ack)
{
	return look_up_index(&fl_last_syns, (mix(0, ack) >> 32) % LAST_SYNS);
}

INLINE void remember_syn(const struct tuple *dialled, __u32 ack)
{
	struct waiting_syn *syn = place_of_syn(ack);

	if (!syn)
		return;
	if (syn->ack && syn->ack != ack)
		update_held(&fl_at_syns, &syn->ack, &syn->dialled, BPF_ANY);
	syn->dialled = *dialled;
	syn->ack = ack;
}

/* Gives what the client dialled, and forgets the SYN. */
INLINE bool take_syn(struct tuple *dialled, __u32 ack)
{
	struct waiting_syn *syn = place_of_syn(ack);

	if (syn && syn->ack == ack) {
		*dialled = syn->dialled;
		syn->ack = 0;
		return true;
	}

	const struct tuple *earlier = look_up_held(&fl_at_syns, &ack);

	if (!earlier)
		return false;
	*dialled = *earlier;
	delete_held(&fl_at_syns, &ack);
	return true;
}
