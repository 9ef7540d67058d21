/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The algorithms, which choose a slot of a set and pass over the backends that are avoided. */
#pragma once

#include "features/algorithms/load.h"
#include "features/algorithms/maglev.h"
#include "lb/select.h"

/* At most two thirds of a set are avoided, so 32 random tries all but never fail. */
#define TRIES_BY_ALGORITHM 32
#define TRIES 64
#define TRIES_FOR_RIVAL 32

struct turn_key {
	__u32 service;
	enum backend_set set;
	__u8 pad[3];
};

MAP(fl_turns, LRU_HASH, 0, struct turn_key, __u32, SIZED_BY_AGENT);

/* What --algorithm, or the Service's annotation, says. */
INLINE enum algorithm algorithm_of(const struct service *service)
{
	const struct settings *settings = get_settings();

	if (!service || !settings)
		return ALGORITHM_RANDOM;
	return service->algorithm ?: settings->algorithm;
}

/* Each node begins at a turn of its own, so that they do not all begin with the same backend. */
INLINE __u32 take_turn(const struct pick *pick)
{
	struct turn_key key = {pick->client.service, pick->set, {}};
	__u32 *turn = bpf_map_lookup_elem(&fl_turns, &key);

	if (turn)
		return __sync_fetch_and_add(turn, 1);

	__u32 next = (bpf_get_prandom_u32() >> 16) + 1;

	bpf_map_update_elem(&fl_turns, &key, &next, BPF_NOEXIST);
	return next - 1;
}

/* The pick's own draw comes first, so that a UDP flow which was forgotten finds its backend. */
INLINE __u32 nth_draw(const struct pick *pick, __u32 n)
{
	return n ? mix(pick->draw, n) >> 32 : pick->draw;
}

/* The choice is random if the set has no such slot, as when it has shrunk before its Maglev table.
 */
SUBPROG __u32 nth_choice(const struct pick *pick, enum algorithm algorithm, __u32 count, __u32 n)
{
	__u32 slot = NO_SLOT;

	if (!pick)
		return 0;
	if (n < TRIES_BY_ALGORITHM && algorithm == ALGORITHM_ROUND_ROBIN)
		slot = take_turn(pick) % count;
	else if (n < TRIES_BY_ALGORITHM && algorithm == ALGORITHM_MAGLEV)
		slot = maglev_slot(pick, n);
	return slot < count ? slot : nth_draw(pick, n) % count;
}

SUBPROG bool is_avoided(const struct pick *pick, __u32 slot)
{
	const struct endpoint *backend = pick ? get_slot(pick, slot) : NULL;

	return pick && backend && seam_avoids(pick, backend);
}

INLINE const struct backend *backend_in_slot(const struct pick *pick, __u32 slot)
{
	const struct endpoint *endpoint = get_slot(pick, slot);

	if (!endpoint)
		return NULL;

	struct backend_key key = {pick->client.service, *endpoint};

	return look_up_held(&fl_at_backends, &key);
}

/* Where shares are uneven, load must not move a connection to another group. */
SUBPROG bool are_rivals(const struct pick *pick, __u32 slot, __u32 other_slot)
{
	const struct backend *one = pick ? backend_in_slot(pick, slot) : NULL;
	const struct backend *other = pick ? backend_in_slot(pick, other_slot) : NULL;

	return one && other && one->id != other->id && one->group == other->group;
}

/* Of the slot and one other at random, the one whose backend has fewer connections. */
INLINE __u32 less_loaded(const struct pick *pick, __u32 count, __u32 slot, bool weighted)
{
#pragma nounroll
	for (__u32 n = 0; n < TRIES_FOR_RIVAL; n++) {
		__u32 rival = (slot + 1 + nth_draw(pick, TRIES + n) % (count - 1)) % count;

		if (!is_avoided(pick, rival) && (!weighted || are_rivals(pick, slot, rival)))
			return load_of_slot(pick, rival) < load_of_slot(pick, slot) ? rival : slot;
	}
	return slot;
}

/* If every try meets a backend that is avoided, the last one serves. */
SUBPROG __u32 choose_slot(const struct pick *pick, enum algorithm algorithm, __u32 count,
                          __u32 weighted)
{
	__u32 slot = 0;

	if (!pick)
		return 0;
#pragma nounroll
	for (__u32 n = 0; n < TRIES; n++) {
		slot = nth_choice(pick, algorithm, count, n);
		if (!is_avoided(pick, slot))
			break;
	}
	return algorithm == ALGORITHM_LEAST_CONNECTIONS && count > 1
	               ? less_loaded(pick, count, slot, weighted)
	               : slot;
}
