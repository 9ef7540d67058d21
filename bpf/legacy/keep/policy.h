/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which flows keep their client's address, as far as the maps alone can tell. */
#pragma once

#include "lb/select.h"

/* Whether --client-address, or the Service's annotation, asks for it on this frontend. */
INLINE bool keeps_clients(const struct frontend *frontend)
{
	return frontend->kind != KIND_CLUSTER_IP &&
	       client_address_of(frontend) == CLIENT_ADDRESS_KEEP;
}

/* Whether the frontend takes TCP mid-stream. Only an address that nodes share can move. */
SUBPROG bool takes_mid_stream(const struct frontend *frontend)
{
	const struct settings *settings = get_settings();

	return frontend && settings && settings->picks_up && frontend->kind != KIND_NODE_PORT &&
	       keeps_clients(frontend) && uses_maglev(get_service(frontend->service));
}

/* For a translation that has its backend and exit. A backend on this node needs no note. */
SUBPROG bool may_keep_client(const struct frontend *frontend, const struct translation *t)
{
	if (!frontend || !t || t->origin != ORIGIN_OUTSIDE || t->pod_device ||
	    t->to.protocol == PROTOCOL_SCTP || !keeps_clients(frontend))
		return false;
	if (t->exit != EXIT_ROUTE)
		return t->exit == EXIT_STACK;

	const struct backend *backend = find_backend(t->service, &t->to.dst, t->to.dport)
	                                        ?: find_backend(t->service, &t->to.dst, 0);

	/* An endpoint that names no node is outside the cluster, where nobody reads notes. */
	return backend && backend->node[0] && get_key(SIGNING_KEY);
}
