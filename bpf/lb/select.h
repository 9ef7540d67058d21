/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How a backend is picked. Both paths use this. */
#pragma once

#include "lb/frontend.h"

INLINE bool external_ranges_apply(const struct frontend *frontend, const struct tuple *dialled)
{
	return frontend->has_external_ranges && !is_loopback(&dialled->dst);
}

/* DROP_NONE if the client is in both kinds of source ranges, where the frontend has them. */
SUBPROG enum drop_reason check_source(const struct frontend *frontend, const struct tuple *dialled)
{
	if (!frontend || !dialled)
		return DROP_SOURCE_RANGE;

	struct range_key key = {32 + 128, frontend->service, dialled->src};

	if (frontend->has_source_ranges && !bpf_map_lookup_elem(&fl_ranges, &key))
		return DROP_SOURCE_RANGE;
	if (external_ranges_apply(frontend, dialled) && !bpf_map_lookup_elem(&fl_ext_ranges, &key))
		return DROP_EXTERNAL_RANGE;
	return DROP_NONE;
}

INLINE enum backend_set set_for(const struct frontend *frontend, enum origin origin)
{
	return origin == ORIGIN_OUTSIDE ? frontend->outside : frontend->inside;
}

INLINE const struct backend *find_backend(__u32 service, const struct ip_addr *addr, __u16 port)
{
	struct backend_key key = {service, {.addr = *addr, .port = port}};
	const struct backend *backend = bpf_map_lookup_elem(&fl_backends, &key);

	return backend && backend->state != BACKEND_DOWN ? backend : NULL;
}

INLINE bool is_in_set(const struct backend *backend, enum backend_set set)
{
	return backend && (set == SET_LOCAL ? backend->in_local_set : backend->in_cluster_set);
}

INLINE bool recall_backend(const struct affinity_key *client, enum backend_set set, __u32 seconds,
                           struct endpoint *picked)
{
	struct affinity *affinity = bpf_map_lookup_elem(&fl_affinity, client);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!affinity || now > affinity->used + seconds * SECOND)
		return false;
	*picked = affinity->endpoint;
	if (!is_in_set(find_backend(client->service, &picked->addr, picked->port), set))
		return false;
	affinity->used = now;
	return true;
}

INLINE __u32 size_of_set(const struct service *service, enum backend_set set)
{
	return set == SET_LOCAL ? service->local_count : service->cluster_count;
}

/* No backend anywhere refuses the client. None on this node drops its packet. */
INLINE enum drop_reason why_set_is_empty(const struct service *service)
{
	return service->cluster_count ? DROP_NO_LOCAL_BACKEND : DROP_NO_BACKEND;
}

SUBPROG enum drop_reason pick_backend(const struct affinity_key *asker, enum backend_set set,
                                      struct endpoint *picked)
{
	if (!asker || !picked)
		return DROP_NO_BACKEND;

	const struct affinity_key copy = *asker, *client = &copy;

	/* The agent may shrink the set between our two lookups. Then we read the count again. */
	for (int attempt = 0; attempt < 4; attempt++) {
		const struct service *found = get_service(client->service);
		struct service service = found ? *found : (struct service){};
		__u32 count = size_of_set(&service, set);

		if (!count)
			return why_set_is_empty(&service);
		if (service.affinity_seconds &&
		    recall_backend(client, set, service.affinity_seconds, picked))
			return DROP_NONE;

		struct slot_key key = {client->service, bpf_get_prandom_u32() % count, set, {}};
		const struct endpoint *slot = bpf_map_lookup_elem(&fl_slots, &key);

		if (!slot)
			continue;
		*picked = *slot;
		if (service.affinity_seconds) {
			struct affinity affinity = {*picked, 0, bpf_ktime_get_coarse_ns()};

			bpf_map_update_elem(&fl_affinity, client, &affinity, BPF_ANY);
		}
		return DROP_NONE;
	}
	return DROP_BACKENDS_CHANGING;
}

INLINE void set_backend(struct translation *t, const struct endpoint *picked)
{
	const struct backend *backend = find_backend(t->service, &picked->addr, picked->port);

	t->backend_on_this_node = backend && backend->on_this_node;
	t->to.dst = picked->addr;
	t->to.dport = picked->port ?: t->to.dport;
}

SUBPROG enum drop_reason choose_backend(const struct frontend *frontend, struct translation *t)
{
	if (!frontend || !t)
		return DROP_NO_BACKEND;
	t->service = frontend->service;

	enum drop_reason reason = check_source(frontend, &t->to);

	if (reason)
		return reason;

	/* The node is one client, whichever of its addresses it uses. */
	struct affinity_key client = {.service = frontend->service};
	struct endpoint picked = {};

	if (t->origin != ORIGIN_NODE)
		client.client = t->to.src;
	reason = pick_backend(&client, set_for(frontend, t->origin), &picked);
	if (!reason)
		set_backend(t, &picked);
	return reason;
}
