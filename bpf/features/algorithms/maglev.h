/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Looks a client up in its Service's Maglev table, which src/features/algorithms builds. */
#pragma once

#include "lb/seams.h"

/*
 * A table is stored in parts, since a hash map that allocates on demand takes at most 4 KB for an
 * entry. src/features/algorithms/maglev.ts has the same two numbers.
 */
#define MAGLEV_SIZE 31991
#define MAGLEV_PART 2000

#define NO_SLOT 0xffffffffU

struct maglev_key {
	__u32 service;
	__u32 part;
};

struct maglev_part {
	__u16 slots[MAGLEV_PART]; /* of the Cluster set */
};

GROWING_MAP(fl_maglev, fl_at_maglev, HASH, ON_DEMAND, struct maglev_key, struct maglev_part,
            SIZED_BY_AGENT);

/* Nodes of different releases must agree, so this never changes. */
INLINE __u32 hash_client(const struct ip_addr *addr, __u16 port)
{
	__u64 hash = mix(1, port);

	for (int i = 0; i < 4; i++)
		hash = mix(hash, bpf_ntohl(WORDS(addr)[i]));
	return mix(hash, 0) >> 32;
}

/*
 * The client's first choice, or with `skip` a later one. NO_SLOT if there is no table or no client.
 * With session affinity, all ports of an address are one client.
 */
SUBPROG __u32 maglev_slot(const struct pick *pick, __u32 skip)
{
	const struct service *service = pick ? get_service(pick->client.service) : NULL;

	if (!pick || !service || pick->set != SET_CLUSTER || is_unspecified(&pick->client.client))
		return NO_SLOT;

	__u16 port = service->affinity_seconds ? 0 : pick->client_port;
	__u32 entry = (hash_client(&pick->client.client, port) % MAGLEV_SIZE + skip) % MAGLEV_SIZE;
	struct maglev_key key = {pick->client.service, entry / MAGLEV_PART};
	const struct maglev_part *part = look_up_held(&fl_at_maglev, &key);
	__u64 index = entry % MAGLEV_PART;

	/* The verifier learns no bound from a remainder, and clang must not drop the test. */
	barrier_var(index);
	return part && index < MAGLEV_PART ? part->slots[index] : NO_SLOT;
}
