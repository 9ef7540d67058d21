/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Looks a client up in its Service's Maglev table, which src/features/algorithms/maglev.ts builds.
 */
#pragma once

#include "lib/hash.h"
#include "lib/maps.h"

#define ANY_SLOT 0xffffffffU
#define NO_ENTRY 0xffff

INLINE bool uses_maglev(const struct service *service)
{
	return algorithm_of(service) == ALGORITHM_MAGLEV;
}

/* Nodes of different releases must agree, so this never changes. */
INLINE __u32 hash_client(const struct ip_addr *addr, __u16 port)
{
	__u64 hash = mix(1, port);

	for (int i = 0; i < 4; i++)
		hash = mix(hash, bpf_ntohl(WORDS(addr)[i]));
	return mix(hash, 0) >> 32;
}

/* NO_ENTRY for another algorithm. With session affinity, all ports of an address are one client. */
SUBPROG __u32 maglev_entry(__u32 id, const struct tuple *dialled)
{
	const struct service *service = get_service(id);

	if (!dialled || !service || !uses_maglev(service))
		return NO_ENTRY;
	return hash_client(&dialled->src, service->affinity_seconds ? 0 : dialled->sport) %
	       MAGLEV_SIZE;
}

/* ANY_SLOT if there is no table. */
INLINE __u32 maglev_slot(__u32 id, __u32 entry)
{
	entry %= MAGLEV_SIZE;

	struct maglev_key key = {id, entry / MAGLEV_PART};
	const struct maglev_part *part = bpf_map_lookup_elem(&fl_maglev, &key);
	__u64 index = entry % MAGLEV_PART;

	/* The verifier learns no bound from a remainder, and clang must not drop the test. */
	barrier_var(index);
	return part && index < MAGLEV_PART ? part->slots[index] : ANY_SLOT;
}

/* Whether the pick for this client would be random, though it should not be. */
INLINE bool awaits_maglev_table(__u32 id, const struct tuple *dialled)
{
	const struct service *service = get_service(id);
	__u32 count = service ? service->cluster_count : 0;

	return count > 1 && maglev_slot(id, maglev_entry(id, dialled)) >= count;
}
