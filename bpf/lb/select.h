/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How a backend is picked. Both paths use this. */
#pragma once

#include "lb/seams.h"

/* The agent may shrink a set between two of our lookups. Then we read its size again. */
#define PICK_ATTEMPTS 4

/* In the key of an affinity: the backend that stands in while the client's own is avoided. */
#define STAND_IN 0x80000000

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

/* DROP_NONE if the set has a backend. */
INLINE enum drop_reason check_set(__u32 id, enum backend_set set)
{
	const struct service *service = get_service(id);

	return service && size_of_set(service, set) ? DROP_NONE : why_set_is_empty(service);
}

/* Makes the endpoint the pick's result. NULL if it is no backend of the Service any more. */
INLINE const struct backend *take_backend(struct pick *pick, const struct endpoint *endpoint)
{
	struct backend_key key = {pick->client.service, *endpoint};
	const struct backend *backend = look_up_held(&fl_at_backends, &key);

	pick->backend = key;
	if (backend) {
		pick->backend_id = backend->id;
		pick->on_this_node = backend->on_this_node;
	}
	return backend;
}

enum recall {
	RECALL_NONE,
	RECALL_AVOIDED,
	RECALL_PICKED,
};

/* `which` is 0 or STAND_IN. */
SUBPROG enum recall recall_affinity(struct pick *pick, __u32 which, __u32 seconds)
{
	if (!pick)
		return RECALL_NONE;

	struct affinity_key key = {pick->client.service | which, pick->client.client};
	struct affinity *affinity = bpf_map_lookup_elem(&fl_affinity, &key);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!affinity || now > affinity->used + seconds * SECOND ||
	    !is_in_set(take_backend(pick, &affinity->endpoint), pick->set))
		return RECALL_NONE;
	affinity->used = now;
	return seam_avoids(pick, &pick->backend.endpoint) ? RECALL_AVOIDED : RECALL_PICKED;
}

SUBPROG int remember_affinity(const struct pick *pick, __u32 which)
{
	if (!pick)
		return 0;

	struct affinity_key key = {pick->client.service | which, pick->client.client};
	struct affinity affinity = {pick->backend.endpoint, 0, bpf_ktime_get_coarse_ns()};

	return bpf_map_update_elem(&fl_affinity, &key, &affinity, BPF_ANY);
}

INLINE const struct endpoint *get_slot(const struct pick *pick, __u32 slot)
{
	struct slot_key key = {pick->client.service, slot, pick->set, {}};

	return look_up_held(&fl_at_slots, &key);
}

/* A subprogram, so that its keys are not on the stack while the algorithms run. */
SUBPROG bool take_slot(struct pick *pick, __u32 slot)
{
	const struct endpoint *endpoint = pick ? get_slot(pick, slot) : NULL;

	return endpoint && take_backend(pick, endpoint);
}

INLINE enum drop_reason pick_from_set(struct pick *pick)
{
	for (int attempt = 0; attempt < PICK_ATTEMPTS; attempt++) {
		const struct service *service = get_service(pick->client.service);
		__u32 count = service ? size_of_set(service, pick->set) : 0;

		if (!service || !count)
			return why_set_is_empty(service);
		if (take_slot(pick, seam_slot(pick, service, count)))
			return DROP_NONE;
		pick->draw++;
	}
	return DROP_BACKENDS_CHANGING;
}

/*
 * A client with affinity keeps its backend while that is only avoided, and has a stand-in
 * meanwhile. If the backend then goes for good, the stand-in takes its place.
 */
SUBPROG enum drop_reason pick_backend(struct pick *pick)
{
	const struct service *service = pick ? get_service(pick->client.service) : NULL;

	if (!pick || !service)
		return DROP_NO_BACKEND;

	__u32 seconds = size_of_set(service, pick->set) ? service->affinity_seconds : 0;
	enum recall own = seconds ? recall_affinity(pick, 0, seconds) : RECALL_NONE;

	if (own == RECALL_PICKED)
		return DROP_NONE;

	bool has_stand_in = seconds && recall_affinity(pick, STAND_IN, seconds) == RECALL_PICKED;
	enum drop_reason reason = has_stand_in ? DROP_NONE : pick_from_set(pick);

	if (seconds && !reason)
		remember_affinity(pick, own == RECALL_AVOIDED ? STAND_IN : 0);
	return reason;
}
