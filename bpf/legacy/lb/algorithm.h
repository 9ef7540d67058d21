/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The algorithms that pick one backend of a set, and pass over those that failover has taken out.
 */
#pragma once

#include "failover/ejected.h"
#include "lb/load.h"
#include "lb/maglev.h"

/* At most two thirds of a set are out, so 32 random tries all but never fail. */
#define TRIES_BY_ALGORITHM 32
#define TRIES 64
#define TRIES_FOR_RIVAL 4

struct pick {
	struct affinity_key client;
	__u16 maglev_entry; /* or NO_ENTRY */
	enum backend_set set;
	enum protocol protocol;
	bool mid_stream; /* the connection has a backend already, and must find it again */
	/* `pick_backend` fills in the rest. */
	bool avoids_ejected;
	enum algorithm algorithm;
	__u32 count;
};

INLINE bool must_avoid(const struct pick *pick, const struct endpoint *backend)
{
	return pick->avoids_ejected &&
	       is_ejected(pick->client.service, &backend->addr, backend->port, pick->set);
}

INLINE bool read_slot(const struct pick *pick, __u32 slot, struct endpoint *backend)
{
	struct slot_key key = {pick->client.service, slot, pick->set, {}};
	const struct endpoint *found = bpf_map_lookup_elem(&fl_slots, &key);

	if (found)
		*backend = *found;
	return found;
}

/* Each node begins at a turn of its own, so that they do not all begin with the same backend. */
SUBPROG __u32 take_turn(__u32 service, enum backend_set set)
{
	struct turn_key key = {service, set, {}};
	__u32 *turn = bpf_map_lookup_elem(&fl_turns, &key);

	if (turn)
		return __sync_fetch_and_add(turn, 1);

	__u32 next = (bpf_get_prandom_u32() >> 16) + 1;

	bpf_map_update_elem(&fl_turns, &key, &next, BPF_NOEXIST);
	return next - 1;
}

/* It picks at random if the set has no such slot, as when it has shrunk before its Maglev table. */
INLINE __u32 next_slot(const struct pick *pick, enum algorithm algorithm, __u32 tries)
{
	__u32 slot = ANY_SLOT;

	if (algorithm == ALGORITHM_ROUND_ROBIN)
		slot = take_turn(pick->client.service, pick->set) % pick->count;
	else if (algorithm == ALGORITHM_MAGLEV && pick->maglev_entry != NO_ENTRY)
		slot = maglev_slot(pick->client.service, pick->maglev_entry + tries);
	return slot < pick->count ? slot : bpf_get_prandom_u32() % pick->count;
}

/* Returns the slot, or ANY_SLOT if it is empty. */
SUBPROG __u32 pick_once(const struct pick *pick, __u32 tries, struct endpoint *picked)
{
	if (!pick || !picked)
		return ANY_SLOT;

	__u32 slot = next_slot(
	        pick, tries < TRIES_BY_ALGORITHM ? pick->algorithm : ALGORITHM_RANDOM, tries);

	return read_slot(pick, slot, picked) ? slot : ANY_SLOT;
}

SUBPROG bool has_less_load(const struct endpoint *a, const struct endpoint *b,
                           enum protocol protocol)
{
	if (!a || !b)
		return false;

	struct target target = {a->addr, a->port, protocol, 0};
	__u64 load = load_of(&target);

	target = (struct target){b->addr, b->port, protocol, 0};
	return load < load_of(&target);
}

/* Replaces the backend of `slot` with another at random, if that has fewer connections. */
SUBPROG int prefer_less_loaded(const struct pick *pick, __u32 slot, struct endpoint *picked)
{
	struct endpoint rival = {};

	if (!pick || !picked)
		return 0;
#pragma nounroll
	for (int tries = 0; tries < TRIES_FOR_RIVAL; tries++) {
		__u32 other = (slot + 1 + bpf_get_prandom_u32() % (pick->count - 1)) % pick->count;

		if (!read_slot(pick, other, &rival) || must_avoid(pick, &rival))
			continue;
		if (has_less_load(&rival, picked, pick->protocol))
			*picked = rival;
		break;
	}
	return 0;
}

/* Like `pick_once`, but passes over backends that are out. If every try meets one, the last serves.
 */
SUBPROG __u32 pick_usable(const struct pick *pick, struct endpoint *picked)
{
	__u32 slot = ANY_SLOT;

	if (!pick || !picked)
		return slot;
#pragma nounroll
	for (__u32 tries = 0; tries < TRIES; tries++) {
		slot = pick_once(pick, tries, picked);
		if (slot == ANY_SLOT || !must_avoid(pick, picked))
			break;
	}
	return slot;
}

/* False if the set has shrunk meanwhile. */
INLINE bool pick_by_algorithm(const struct pick *pick, struct endpoint *picked)
{
	__u32 slot = pick_usable(pick, picked);

	if (slot != ANY_SLOT && pick->algorithm == ALGORITHM_LEAST_CONNECTIONS && pick->count > 1)
		prefer_less_loaded(pick, slot, picked);
	return slot != ANY_SLOT;
}

/* What a new connection must keep track of. Failover never takes out an only backend. */
INLINE __u8 tracking_for(const struct service *service)
{
	bool has_choice = service && (service->cluster_count > 1 || service->local_count > 1);

	return (has_choice && has_failover(service) ? TRACK_ANSWERS : 0) |
	       (algorithm_of(service) == ALGORITHM_LEAST_CONNECTIONS ? TRACK_LOAD : 0);
}
