/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Joins each feature to the core. lb/seams.h says when each of these functions is called. */
#pragma once

#include "features/algorithms/choose.h"
#include "features/algorithms/load.h"
#include "features/cache/maps.h"
#include "features/failover/attempts.h"
#include "features/failover/ejected.h"
#include "features/failover/watch.h"
#include "features/keep/policy.h"
#include "features/reply-path/reply.h"
#include "features/reply-path/request.h"
#include "features/split/maps.h"
#include "features/traffic/sweep.h"

/* The bits of a UDP flow's `features`. src/features/keep/flows.ts has FLOW_KEPT too. */
#define FLOW_KEPT 1
#define FLOW_WATCHED 2
#define FLOW_COUNTED 4
/* Above them, a kept flow has the index of its client's device. */
#define FLOW_DEVICE_SHIFT 8

INLINE bool is_on(void *switch_map)
{
	const bool *on = look_up_index(switch_map, 0);

	return on && *on;
}

INLINE __u32 seam_slot(const struct pick *pick, const struct service *service, __u32 count)
{
	enum algorithm algorithm = algorithm_of(service);

	if (algorithm == ALGORITHM_RANDOM && !has_failover(service))
		return pick->draw % count;
	return choose_slot(pick, algorithm, count, service->weighted);
}

INLINE bool seam_avoids(const struct pick *pick, const struct endpoint *backend)
{
	return is_on(&fl_failover_on) && !pick->mid_stream && is_ejected(pick, backend);
}

INLINE void seam_socket_opened(struct bpf_sock_addr *ctx, const struct tuple *dialled,
                               enum origin origin, struct pick *pick)
{
	const struct service *service = get_service(pick->client.service);

	if (has_failover(service))
		record_attempt(&pick->backend, PROTOCOL_TCP, 0);
	if (algorithm_of(service) == ALGORITHM_LEAST_CONNECTIONS)
		prepare_socket_load(ctx, pick);
	if (is_collecting() && follow_socket(ctx, dialled, NULL, pick, origin))
		pick->report = REPORT_LATER;
}

INLINE void seam_socket_left(struct bpf_sock_addr *ctx, const struct tuple *dialled,
                             const struct frontend *frontend)
{
	if (is_collecting() && !is_for_host_process(ctx, dialled, frontend))
		follow_socket(ctx, dialled, frontend, NULL, ORIGIN_NODE);
}

INLINE void seam_socket_stopped(__u32 service, enum drop_reason reason)
{
	if (is_collecting())
		count_stopped(service, reason);
}

INLINE void seam_flow_stopped(const struct tuple *dialled, __u32 service, enum drop_reason reason)
{
	if (is_collecting())
		note_pick(dialled, NULL, service, 0, reason);
}

INLINE __u32 seam_flow_opened(const struct request *request, struct pick *pick)
{
	const struct service *service = get_service(pick->client.service);
	bool watched = has_failover(service);
	bool counted = algorithm_of(service) == ALGORITHM_LEAST_CONNECTIONS;
	bool kept = keeps_client(request->frontend, request->client, service) &&
	            start_keeping(request->skb, request->dialled);

	if (watched && !pick->mid_stream)
		record_flow_attempt(request->skb, &pick->backend, pick->protocol, 0);
	/* A SYN that is sent again gets a new pick, but conntrack keeps the first. UDP does move.
	 */
	if (counted && pick->protocol == PROTOCOL_UDP)
		end_flow_load(request->dialled);
	if (counted)
		start_flow_load(request->dialled, &pick->backend);
	if (is_collecting() && request->event != EVENT_MOVE)
		pick->report =
		        note_pick(request->dialled, pick, 0, request->client.origin, DROP_NONE);
	return (kept ? FLOW_KEPT | request->skb->ifindex << FLOW_DEVICE_SHIFT : 0) |
	       (watched ? FLOW_WATCHED : 0) | (counted ? FLOW_COUNTED : 0);
}

INLINE void seam_datagram(struct __sk_buff *skb, const struct tuple *dialled,
                          const struct udp_flow *flow)
{
	if (flow->features & FLOW_KEPT)
		keep_datagram(skb, dialled, flow->features >> FLOW_DEVICE_SHIFT == skb->ifindex);
	if (flow->features & FLOW_WATCHED)
		record_flow_attempt(skb, &flow->backend, PROTOCOL_UDP, DATAGRAM_SPACING_MS);
	if ((flow->features & FLOW_COUNTED) && !bpf_map_lookup_elem(&fl_load_flows, dialled))
		start_flow_load(dialled, &flow->backend);
}

INLINE void seam_datagram_tagged(struct __sk_buff *skb, const struct packet *pkt,
                                 const struct udp_flow *flow)
{
	if (is_collecting())
		count_datagram(skb, pkt, flow ?: look_up_udp_flow(&pkt->tuple));
}

INLINE bool seam_moves_flow(const struct udp_flow *flow)
{
	return is_on(&fl_failover_on) && must_leave_backend(flow);
}

SUBPROG int look_at_packet(struct __sk_buff *skb, __u32 replies, __u32 failover, __u32 loads)
{
	struct segment segment = {};
	enum reading reading = read_segment(skb, &segment);

	if (failover && reading == READING_OTHER_PROTOCOL)
		watch_other_packet(skb, &segment.packet);
	if (reading != READING_SEGMENT)
		return 0;
	if (replies)
		note_request(skb, &segment.packet);
	if (failover)
		watch_segment(&segment);
	if (loads && (segment.tcp_flags & (TCP_FIN | TCP_RST)))
		end_flow_load(&segment.packet.tuple);
	return 0;
}

INLINE void seam_segment_read(struct __sk_buff *skb, const struct packet *pkt)
{
	if (is_collecting() && is_worth_noting(pkt) && !count_plain_segment(skb, pkt))
		note_segment(skb, pkt);
}

INLINE void seam_error_read(struct __sk_buff *skb, const struct packet *pkt)
{
	if (is_collecting())
		note_error(skb, pkt);
}

INLINE void seam_packet_tagged(struct __sk_buff *skb)
{
	if (is_collecting())
		follow_noted_segment(skb);
}

INLINE void seam_packet_arrives(struct __sk_buff *skb)
{
	bool replies = is_on(&fl_reply_on), failover = is_on(&fl_failover_on);
	bool loads = is_on(&fl_loads_on);

	if (replies || failover || loads)
		look_at_packet(skb, replies, failover, loads);
}

INLINE bool seam_shows_client(const struct frontend *frontend, struct client client,
                              const struct backend *backend)
{
	return keeps_client(frontend, client, get_service(frontend->service)) &&
	       reads_notes(backend);
}

/* The cache calls these four, since no other feature sees a packet that it carries. */

INLINE void seam_packet_translated(const struct tuple *arrives, const struct tuple *leaves,
                                   __u32 payload)
{
	if (is_collecting())
		follow_cached(arrives, leaves, payload);
}

INLINE bool seam_needs_every_packet(__u64 now)
{
	const __u64 *until = look_up_index(&fl_listen_until, 0);

	return until && now < *until;
}

INLINE bool seam_needs_datagrams(const struct tuple *dialled)
{
	const struct udp_flow *flow = look_up_udp_flow(dialled);

	return flow && flow->features;
}

/* tc still runs a device's egress program for a cached packet, but XDP does not. */
INLINE bool seam_needs_egress(const struct tuple *leaving, __u32 ifindex)
{
	const struct reply_nic *nic = get_reply_nic(ifindex);
	const struct arrival *request = nic ? look_up_held(&fl_at_arrivals, leaving) : NULL;

	return request && (nic->to_sender || request->ifindex != ifindex);
}

/* fairlead.bpf.c calls the rest. */

/* No note can be sent until the hooks are swapped, and without one the client would pass for us. */
INLINE bool seam_waits_for_upgrade(struct __sk_buff *skb)
{
	return skb->tc_index == TO_KEEP && (skb->priority & TAG_MASQUERADE);
}

INLINE int seam_packet_leaves(struct __sk_buff *skb)
{
	return is_on(&fl_reply_on) && get_reply_nic(skb->ifindex) ? steer_reply(skb)
	                                                          : TC_ACT_UNSPEC;
}

INLINE void seam_socket_changed(struct bpf_sock_ops *ops)
{
	__u32 op = ops->op;

	/* The kernel calls about ten times for each connection, mostly to ask for a setting. */
	if (op != BPF_SOCK_OPS_TCP_CONNECT_CB && op != BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB &&
	    op != BPF_SOCK_OPS_STATE_CB)
		return;
	if (is_on(&fl_failover_on))
		watch_socket(ops);
	if (is_on(&fl_loads_on))
		count_socket_load(ops);
	if (is_collecting())
		follow_socket_change(ops);
}
