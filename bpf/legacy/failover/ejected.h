/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The backends that the agent has taken out. docs/services.md has the rules. */
#pragma once

#include "lib/maps.h"

/* What --failover, or the Service's annotation, says. */
INLINE bool has_failover(const struct service *service)
{
	const struct settings *settings = get_settings();

	return settings && service &&
	       (service->failover ? service->failover == FAILOVER_TRUE : settings->failover);
}

/* A port of 0 is that of a backend of port ranges. */
SUBPROG bool is_ejected(__u32 service, const struct ip_addr *addr, __u16 port, enum backend_set set)
{
	if (!addr)
		return false;

	struct backend_key key = {service, {.addr = *addr, .port = port}};
	const struct ejection *ejection = bpf_map_lookup_elem(&fl_ejected, &key);

	return ejection &&
	       (set == SET_LOCAL ? ejection->from_local_set : ejection->from_cluster_set) &&
	       bpf_ktime_get_coarse_ns() < ejection->until;
}
