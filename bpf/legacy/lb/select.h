/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How a backend is picked. Both paths use this. */
#pragma once

#include "lb/algorithm.h"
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

SUBPROG bool recall_backend(const struct pick *pick, __u32 seconds, struct endpoint *picked)
{
	if (!pick || !picked)
		return false;

	const struct affinity_key client = pick->client;
	struct affinity *affinity = bpf_map_lookup_elem(&fl_affinity, &client);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!affinity || now > affinity->used + seconds * SECOND)
		return false;
	*picked = affinity->endpoint;
	if (!is_in_set(find_backend(client.service, &picked->addr, picked->port), pick->set) ||
	    must_avoid(pick, picked))
		return false;
	affinity->used = now;
	return true;
}

SUBPROG int remember_backend(const struct pick *pick, const struct endpoint *picked)
{
	if (!pick || !picked)
		return 0;

	const struct affinity_key client = pick->client;
	struct affinity affinity = {*picked, 0, bpf_ktime_get_coarse_ns()};

	return bpf_map_update_elem(&fl_affinity, &client, &affinity, BPF_ANY);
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

SUBPROG enum drop_reason pick_backend(struct pick *pick, struct endpoint *picked)
{
	if (!pick || !picked)
		return DROP_NO_BACKEND;

	/* The agent may shrink the set between our two lookups. Then we read the count again. */
	for (int attempt = 0; attempt < 4; attempt++) {
		const struct service *service = get_service(pick->client.service);

		if (!service)
			return DROP_NO_BACKEND;
		pick->count = size_of_set(service, pick->set);
		pick->avoids_ejected = !pick->mid_stream && has_failover(service);
		pick->algorithm = algorithm_of(service);
		if (!pick->count)
			return why_set_is_empty(service);

		__u32 seconds = service->affinity_seconds;

		if (seconds && recall_backend(pick, seconds, picked))
			return DROP_NONE;
		if (!pick_by_algorithm(pick, picked))
			continue;
		if (seconds)
			remember_backend(pick, picked);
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

	struct pick pick = {.client.service = frontend->service,
	                    .maglev_entry = NO_ENTRY,
	                    .set = set_for(frontend, t->origin),
	                    .protocol = t->to.protocol,
	                    .mid_stream = t->picked_up};
	struct endpoint picked = {};

	/* The node is one client, whichever of its addresses it uses. */
	if (t->origin != ORIGIN_NODE)
		pick.client.client = t->to.src;
	if (pick.set == SET_CLUSTER)
		pick.maglev_entry = maglev_entry(t->service, &t->to);
	reason = pick_backend(&pick, &picked);
	if (!reason)
		set_backend(t, &picked);
	return reason;
}
