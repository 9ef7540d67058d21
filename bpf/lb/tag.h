/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A tag is a decision, which tc writes to skb->priority and the nftables table acts on.
 * src/datapath/nftables/tag.ts has the same numbers.
 *
 * A drop is a tag too. Only conntrack can tell a new flow from a reply to a client whose port
 * happens to be a frontend's.
 */
#pragma once

#include "lb/client.h"
#include "lb/select.h"
#include "lib/monitor.h"

#define NO_TAG 0
#define TAG_PREFIX 0xfb000000 /* sets a tag apart from a real priority, such as a VLAN's */
#define TAG_PREFIX_MASK 0xff000000
#define TAG_MASQUERADE 0x00800000
#define TAG_ZONE 0x00400000 /* track the packet in the conntrack zone of the id. See heal.h */
#define TAG_ID 0x001fffff   /* a backend's id, or below FIRST_BACKEND_ID a drop_reason */
#define FIRST_BACKEND_ID 64

INLINE bool is_tag(__u32 priority)
{
	return (priority & TAG_PREFIX_MASK) == TAG_PREFIX;
}

INLINE bool names_backend(__u32 tag)
{
	return (tag & TAG_ID) >= FIRST_BACKEND_ID;
}

SUBPROG __u32 tag_drop(enum drop_reason reason, const struct tuple *dialled,
                       const struct frontend *frontend)
{
	if (dialled && frontend)
		count_drop(reason, frontend->service, dialled);
	return TAG_PREFIX | reason;
}

/* Picks a backend for a client that the frontend has admitted. The pick must have its draw. */
INLINE __u32 tag_new_flow(const struct request *request, struct pick *pick)
{
	const struct tuple *dialled = request->dialled;

	pick->client = (struct affinity_key){request->frontend->service, dialled->src};
	pick->client_port = dialled->sport;
	pick->protocol = dialled->protocol;
	pick->set = set_for(request->frontend, request->client.origin);

	enum drop_reason reason = pick_backend(pick);

	if (reason && request->event != EVENT_MOVE)
		seam_flow_stopped(dialled, request->frontend->service, reason);
	if (reason)
		return tag_drop(reason, dialled, request->frontend);
	pick->features = seam_flow_opened(request, pick);
	count_connection(request->event, request->client.origin, dialled, &pick->backend,
	                 pick->report);

	bool hairpin = same_addr(&pick->backend.endpoint.addr, &dialled->src);
	bool masquerade =
	        needs_masquerade(request->frontend, request->client, pick->on_this_node, hairpin);

	return TAG_PREFIX | pick->backend_id | (masquerade ? TAG_MASQUERADE : 0);
}
