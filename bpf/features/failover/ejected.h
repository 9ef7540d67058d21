/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The backends that the agent has ejected. docs/services.md has the rules. */
#pragma once

#include "features/failover/maps.h"
#include "lb/seams.h"

#define FAULT_FOUND_WITHIN (3 * SECOND)

/* What --failover, or the Service's annotation, says. An only backend is never ejected. */
INLINE bool has_failover(const struct service *service)
{
	const struct settings *settings = get_settings();

	return settings && service &&
	       (service->failover ? service->failover == FAILOVER_TRUE : settings->failover) &&
	       (service->cluster_count > 1 || service->local_count > 1 || service->standby);
}

INLINE const struct ejection *find_ejection(const struct backend_key *key)
{
	const struct ejection *ejection = bpf_map_lookup_elem(&fl_ejected, key);

	return ejection && bpf_ktime_get_coarse_ns() < ejection->until ? ejection : NULL;
}

INLINE bool is_ejected(const struct pick *pick, const struct endpoint *backend)
{
	struct backend_key key = {pick->client.service, *backend};
	const struct ejection *ejection = find_ejection(&key);

	return ejection &&
	       (pick->set == SET_LOCAL ? ejection->from_local_set : ejection->from_cluster_set);
}

/*
 * A UDP flow outlasts a short fault, since its backend may hold a session for it. One that began
 * after the backend's last answer has none to lose. A backend that has never answered may serve
 * streams that need no answer, so there only a flow moves that is as young as the fault may be.
 */
SUBPROG bool must_leave_backend(const struct udp_flow *flow)
{
	if (!flow)
		return false;

	struct backend_key key = flow->backend;
	struct target target = target_of(&key.endpoint, PROTOCOL_UDP);
	const struct ejection *ejection = find_ejection(&key);

	if (!ejection || ejection->lasting)
		return ejection;

	const struct attempts *attempts = bpf_map_lookup_elem(&fl_attempts, &target);

	if (!attempts || attempts->answered_at)
		return attempts && flow->started > attempts->answered_at;
	return flow->started >= attempts->failing_since &&
	       flow->started + FAULT_FOUND_WITHIN > ejection->since;
}
