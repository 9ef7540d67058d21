/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How a backend is picked. Both paths use this. */
#pragma once

#include "lib/maps.h"

/* The agent may shrink a set between two of our lookups. Then we read its size again. */
#define PICK_ATTEMPTS 4

struct pick {
	struct affinity_key client;
	enum backend_set set;
	__u32 draw; /* a random number, which selects the slot */
	/* The result. */
	struct backend_key backend;
	__u32 backend_id;
	bool on_this_node;
};

INLINE enum backend_set set_for(const struct frontend *frontend, enum origin origin)
{
	return origin == ORIGIN_OUTSIDE ? frontend->outside : frontend->inside;
}

INLINE __u32 size_of_set(const struct service *service, enum backend_set set)
{
	return set == SET_LOCAL ? service->local_count : service->cluster_count;
}

INLINE bool is_in_set(const struct backend *backend, enum backend_set set)
{
	return backend && (set == SET_LOCAL ? backend->in_local_set : backend->in_cluster_set);
}

/* No backend anywhere refuses the client. None on this node drops its packet. */
INLINE enum drop_reason why_set_is_empty(const struct service *service)
{
	return service && service->cluster_count ? DROP_NO_LOCAL_BACKEND : DROP_NO_BACKEND;
}

/* Makes the endpoint the pick's result. NULL if it is no backend of the Service any more. */
INLINE const struct backend *take_backend(struct pick *pick, const struct endpoint *endpoint)
{
	pick->backend = (struct backend_key){pick->client.service, *endpoint};

	const struct backend *backend = bpf_map_lookup_elem(&fl_backends, &pick->backend);

	if (backend) {
		pick->backend_id = backend->id;
		pick->on_this_node = backend->on_this_node;
	}
	return backend;
}

INLINE bool pick_by_affinity(struct pick *pick, __u32 seconds)
{
	struct affinity *affinity = bpf_map_lookup_elem(&fl_affinity, &pick->client);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!affinity || now > affinity->used + seconds * SECOND ||
	    !is_in_set(take_backend(pick, &affinity->endpoint), pick->set))
		return false;
	affinity->used = now;
	return true;
}

INLINE void remember_affinity(const struct pick *pick)
{
	struct affinity affinity = {pick->backend.endpoint, 0, bpf_ktime_get_coarse_ns()};

	bpf_map_update_elem(&fl_affinity, &pick->client, &affinity, BPF_ANY);
}

INLINE bool pick_by_draw(struct pick *pick, __u32 count, __u32 attempt)
{
	struct slot_key key = {pick->client.service, (pick->draw + attempt) % count, pick->set, {}};
	const struct endpoint *endpoint = bpf_map_lookup_elem(&fl_slots, &key);

	return endpoint && take_backend(pick, endpoint);
}

INLINE enum drop_reason pick_backend(struct pick *pick)
{
	for (int attempt = 0; attempt < PICK_ATTEMPTS; attempt++) {
		const struct service *service = get_service(pick->client.service);
		__u32 count = service ? size_of_set(service, pick->set) : 0;

		if (!service || !count)
			return why_set_is_empty(service);

		__u32 seconds = service->affinity_seconds;

		if (seconds && pick_by_affinity(pick, seconds))
			return DROP_NONE;
		if (!pick_by_draw(pick, count, attempt))
			continue;
		if (seconds)
			remember_affinity(pick);
		return DROP_NONE;
	}
	return DROP_BACKENDS_CHANGING;
}
