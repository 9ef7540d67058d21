/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The entry node's part in a connection that a router moves here. Maglev gives the backend that the
 * connection has, and a note lets the backend's node find it again.
 */
#pragma once

#include "features/algorithms/choose.h"
#include "features/keep/restore.h"
#include "features/keep/send.h"
#include "tc.h"

/* After such a pause the connection may have been elsewhere, or a segment was lost. */
#define PAUSE (SECOND / 10)

/* Only an address that nodes share can move. */
SUBPROG bool find_movable(struct __sk_buff *skb, const struct tuple *dialled,
                          struct frontend *frontend)
{
	const struct device *device = receiving_device(skb);

	if (!dialled || !frontend || !device || is_loopback(&dialled->dst) ||
	    !look_up_frontend(dialled, frontend))
		return false;

	const struct service *service = get_service(frontend->service);

	return frontend->kind != KIND_NODE_PORT && algorithm_of(service) == ALGORITHM_MAGLEV &&
	       keeps_client(frontend, locate_client(dialled, device), service);
}

/* For a backend on this node. Conntrack would give the client another port, as its own is taken. */
SUBPROG int take_over_from_note(struct __sk_buff *skb, const struct tuple *dialled,
                                const struct endpoint *backend)
{
	if (!dialled || !backend)
		return 0;

	struct tuple replies = {backend->addr,  dialled->src,      backend->port ?: dialled->dport,
	                        dialled->sport, dialled->protocol, {}};
	enum holder holder = find_holder(skb, &replies, dialled);

	if (holder == HOLDER_SAME_BY_NOTE || holder == HOLDER_STRAY ||
	    (holder == HOLDER_UNKNOWN && dialled->protocol == PROTOCOL_TCP))
		delete_entry(skb, &replies);
	return 0;
}

/* Returns the tag. A guess would reset the connection, and the client sends a lost segment again.
 */
SUBPROG __u32 tag_mid_stream(struct __sk_buff *skb, const struct tuple *dialled,
                             const struct frontend *frontend, struct pick *pick)
{
	const struct service *service = frontend ? get_service(frontend->service) : NULL;

	if (!dialled || !frontend || !pick || !service)
		return NO_TAG;

	struct request request = {skb, dialled, frontend, {ORIGIN_OUTSIDE, false}, EVENT_MOVE};
	enum drop_reason reason = check_source(dialled, frontend);

	pick->client = (struct affinity_key){frontend->service, dialled->src};
	pick->client_port = dialled->sport;
	pick->mid_stream = true;
	if (!reason && service->cluster_count > 1 && maglev_slot(pick, 0) >= service->cluster_count)
		reason = DROP_BACKENDS_CHANGING;
	return reason ? tag_drop(reason, dialled, frontend) : tag_new_flow(&request, pick);
}

SUBPROG bool is_tracked(struct __sk_buff *skb, const struct tuple *dialled)
{
	struct entry entry = {};

	return find_entry(skb, dialled, &entry);
}

/* `known` says that the connection has come through this node before. False if it is not kept. */
SUBPROG bool adopt_mid_stream(struct __sk_buff *skb, const struct tuple *dialled, __u32 known)
{
	struct frontend frontend = {};
	struct pick pick = {};

	if (known && is_tracked(skb, dialled))
		return true;
	/* An entry that this node has not marked so far may be kube-proxy's, or older than keep. */
	if (!find_movable(skb, dialled, &frontend) || is_tracked(skb, dialled))
		return false;
	skb->priority = tag_mid_stream(skb, dialled, &frontend, &pick);
	if (names_backend(skb->priority) && pick.on_this_node)
		take_over_from_note(skb, dialled, &pick.backend.endpoint);
	return skb->tc_index == TO_KEEP;
}

SUBPROG int remember_movable(struct __sk_buff *skb, const struct tuple *dialled, __u32 is_syn)
{
	struct frontend frontend = {};

	if (!dialled)
		return 0;

	struct tuple key = *dialled;
	__u64 now = bpf_ktime_get_coarse_ns();
	/* Conntrack is liberal with a connection that it meets mid-stream. */
	struct movable movable = {now, now, !is_syn, {}};

	if (skb->tc_index == TO_KEEP && (!is_syn || find_movable(skb, &key, &frontend)))
		return bpf_map_update_elem(&fl_movable, &key, &movable, BPF_ANY);
	return bpf_map_delete_elem(&fl_movable, &key);
}

INLINE void follow_segment(struct __sk_buff *skb, const struct tuple *dialled)
{
	struct movable *movable = bpf_map_lookup_elem(&fl_movable, dialled);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!adopt_mid_stream(skb, dialled, !!movable))
		return;
	if (!movable) {
		remember_movable(skb, dialled, false);
		return;
	}

	bool paused = now > movable->seen + PAUSE;

	movable->seen = now;
	if (paused && !movable->liberal)
		movable->liberal = ask_to_loosen(dialled);

	bool with_note = paused || now > movable->noted + RENEW_AFTER;

	skb->tc_index = with_note ? TO_KEEP_WITH_NOTE : TO_KEEP;
	if (with_note)
		movable->noted = now;
}

/* Comes after the core has tagged the packet. */
SUBPROG int follow_move(struct __sk_buff *skb)
{
	struct segment segment = {};
	const struct tuple *dialled = &segment.packet.tuple;

	if (read_segment(skb, &segment) != READING_SEGMENT || !is_frontend_port(dialled))
		return 0;
	if (is_syn(&segment))
		return remember_movable(skb, dialled, true);
	if ((segment.tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_ACK)
		follow_segment(skb, dialled);

	bool is_local = skb->tc_index == TO_KEEP && !(skb->priority & TAG_MASQUERADE);
	const struct udp_flow *flow =
	        is_udp(&segment) && is_local ? look_up_udp_flow(dialled) : NULL;

	return flow ? take_over_from_note(skb, dialled, &flow->backend.endpoint) : 0;
}
