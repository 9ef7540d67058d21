/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds a packet's flow, and checks that it is still the right one. */
#pragma once

#include "failover/heard.h"
#include "flow/handover.h"
#include "flow/next_hop.h"
#include "flow/reserve.h"
#include "flow/track.h"
#include "keep/entry.h"
#include "keep/move.h"
#include "keep/send_note.h"
#include "lb/select.h"
#include "packet/icmp.h"

/* The address that a flow's source is translated to may have left the node. */
INLINE bool has_source(const struct packet *pkt, const struct translation *t)
{
	return same_addr(&t->to.src, &pkt->tuple.src) || is_node_address(&t->to.src);
}

/* A flow that `may_move` leaves a backend that failover has taken out. */
INLINE bool backend_holds(const struct packet *pkt, const struct translation *t,
                          const struct frontend *frontend, bool may_move)
{
	__u16 port = t->to.dport;
	const struct backend *backend = find_backend(frontend->service, &t->to.dst, port);

	/* The backends of port ranges have no port of their own. */
	if (!backend && port == pkt->tuple.dport) {
		port = 0;
		backend = find_backend(frontend->service, &t->to.dst, port);
	}
	if (t->kind != FLOW_SERVICE || !backend || backend->on_this_node != t->backend_on_this_node)
		return false;
	if (may_move &&
	    is_ejected(frontend->service, &t->to.dst, port, set_for(frontend, t->origin)))
		return false;
	/* UDP stays while its backend serves. A SYN or an INIT needs an eligible one. */
	return is_udp(pkt) || (is_in_set(backend, set_for(frontend, t->origin)) &&
	                       !check_source(frontend, &pkt->tuple));
}

/* Whether a UDP flow holds by the maps alone, with no need to ask for the node's sockets. */
SUBPROG bool maps_uphold(const struct packet *pkt, const struct translation *t)
{
	struct frontend frontend = {};

	if (!pkt || !t || !has_source(pkt, t))
		return false;
	if (!is_frontend_port(pkt->tuple.dport, PROTOCOL_UDP) ||
	    !find_frontend(&pkt->tuple, &frontend))
		return t->kind == FLOW_DIRECT;
	return !yields_to_listener(&pkt->tuple, &frontend) &&
	       backend_holds(pkt, t, &frontend, true);
}

/* That takes up to seven lookups, so the answer stands until the agent next writes. */
INLINE bool is_upheld(const struct packet *pkt, struct flow *flow, const struct translation *t)
{
	/* Read first: an answer from a mix of old and new entries must not get the new version. */
	__u64 version = get_version();

	if (version && flow->checked == version)
		return true;
	if (!maps_uphold(pkt, t))
		return false;
	flow->checked = version;
	return true;
}

/*
 * Whether a SYN begins another connection. It does not if the backend has yet to take the first,
 * and that SYN must find the same backend and port, whose TIME_WAIT its reset has just ended.
 */
SUBPROG bool is_closing(const struct tuple *key)
{
	struct tuple at;
	const struct flow *flow = find_entry(key, &at);
	const struct flow *backend = flow ? find_partner(key, &flow->translation.to, &at) : NULL;

	return !backend || (backend->phase != PHASE_SILENT && flow_state(key) >= STATE_HALF_CLOSED);
}

/*
 * Asked of every SYN and INIT, and every UDP datagram that is not upheld. This is why no flow
 * outlives its backend, with no event, no scan and no agent.
 */
SUBPROG bool still_holds(struct __sk_buff *skb, const struct packet *pkt,
                         const struct translation *t)
{
	struct frontend frontend = {};

	if (!pkt || !t || (!is_udp(pkt) && is_closing(&pkt->tuple)) || !has_source(pkt, t))
		return false;
	if (is_forwarded(skb, pkt) || !frontend_for(skb, &pkt->tuple, &frontend))
		return t->kind == FLOW_DIRECT;
	/* A SYN on an open connection's tuple must not end it. */
	return backend_holds(pkt, t, &frontend,
	                     is_udp(pkt) || flow_state(&pkt->tuple) == STATE_OPENING);
}

/* The client's packet is at another device than the flow's first, or comes from another router. */
SUBPROG enum step follow_client(struct __sk_buff *skb, const struct packet *pkt,
                                const struct tuple *key)
{
	const struct device *device = get_device(skb->ifindex);
	struct tuple at;
	struct flow *flow = find_entry(key, &at);

	if (!pkt || !flow || !device || (key->hook == HOOK_EGRESS && device->bridge_port))
		return STEP_NOT_OURS;

	__u32 ifindex = arrival_device(skb, device);
	bool uplink = device->role == ROLE_UPLINK || device->role == ROLE_UPLINK_PORT;
	bool moved = ifindex != flow->translation.ifindex;

	if (!moved && reply_path_of(&flow->translation) != REPLY_PATH_SENDER)
		return STEP_OK;
	/* Routes move between uplinks. A pod does not, and must not take over another's flow. */
	if (moved && key->hook == HOOK_INGRESS && (flow->translation.pod_device || !uplink))
		return opens(pkt) && flow->translation.kind != FLOW_NOTED ? STEP_STALE_FLOW
		                                                          : STEP_NOT_OURS;

	/* The backend takes this flow's packets for the client's, by whichever uplink they come. */
	if (moved && flow->translation.sends_notes && !pkt->icmp_error &&
	    !can_vouch(skb, pkt, ifindex))
		return STEP_NOT_OURS;

	struct flow *partner = find_partner(key, &flow->translation.to, &at);

	if (!partner || pkt->icmp_error)
		return STEP_OK;
	partner->translation.ifindex = flow->translation.ifindex = ifindex;
	partner->translation.next_hop_ifindex = flow->translation.next_hop_ifindex = 0;
	read_reply_macs(skb, pkt, partner->translation.reply_macs);
	read_reply_macs(skb, pkt, flow->translation.reply_macs);
	return STEP_OK;
}

SUBPROG bool must_follow_sender(struct __sk_buff *skb, const struct translation *t)
{
	__u8 source[ETH_ALEN];

	return t && reply_path_of(t) == REPLY_PATH_SENDER &&
	       load(skb, offsetof(struct ethhdr, h_source), source, sizeof(source)) &&
	       has_new_sender(source, t);
}

INLINE enum step check_device(struct __sk_buff *skb, const struct packet *pkt,
                              const struct tuple *key, const struct translation *t)
{
	/* Of a pod's switched frames, only those of a direct flow are ours. See reserve.h. */
	if (key->hook == HOOK_INGRESS && skb->pkt_type == PACKET_OTHERHOST &&
	    !(t->pod_device && t->kind == FLOW_DIRECT) && is_switched(skb, pkt, true))
		return STEP_NOT_OURS;
	if (t->ifindex == skb->ifindex && !(RARE(get_reply_path() == REPLY_PATH_SENDER) &&
	                                    t->side == SIDE_CLIENT && must_follow_sender(skb, t)))
		return STEP_OK;
	if (t->side == SIDE_CLIENT)
		return follow_client(skb, pkt, key);
	/* A reply to a pod is undone last, at its own device, so that policy sees the backend. */
	return t->pod_device && key->hook == HOOK_EGRESS ? STEP_NOT_OURS : STEP_OK;
}

INLINE void touch(struct flow *flow, const struct packet *pkt, __u64 now)
{
	if (flow->tracking ? record_tracked_packet(flow, pkt, now) : record_packet(flow, pkt, now))
		enqueue_if_finished(&pkt->tuple);
}

INLINE struct flow *look_up_or_import(struct context *ctx, const struct tuple *key)
{
	struct flow *flow = look_up_entry(key);

	if (flow || !RARE(get_handover() != HANDOVER_NONE))
		return flow;
	import_for_packet(ctx, key);
	return look_up_entry(key);
}

INLINE enum step find_flow_of_error(struct __sk_buff *skb, struct context *ctx)
{
	const struct tuple *key = &ctx->error_key;

	if (!key_of_error(skb, &ctx->packet, &ctx->error_key))
		return STEP_NOT_OURS;
	if (is_listening())
		hear_error(&ctx->packet, key);

	const struct flow *flow = look_up_or_import(ctx, key);

	if (!flow || same_endpoints(key, &flow->translation.to))
		return STEP_NOT_OURS;
	if ((flow->tracking & TRACK_ANSWERS) && flow->translation.side == SIDE_BACKEND)
		track_error(skb, &ctx->packet, key, flow);
	ctx->translation = flow->translation;
	ctx->translation.next_hop_ifindex = 0;
	return check_device(skb, &ctx->packet, key, &ctx->translation);
}

/* What such a flow remembers holds until the next second. False if its connection has gone. */
INLINE bool refresh_kept_flow(struct context *ctx, struct flow *flow)
{
	if (flow->seen >> 30 != ctx->now >> 30) {
		flow->translation.next_hop_ifindex = ctx->translation.next_hop_ifindex = 0;
		flow->has_replies = false;
	}
	return ctx->translation.side == SIDE_BACKEND || flow->has_replies ||
	       take_replies(&ctx->packet.tuple);
}

/* For a client's packet that could have opened its flow. */
INLINE bool is_current(struct __sk_buff *skb, const struct packet *pkt, struct flow *flow,
                       const struct translation *t)
{
	/* The entry node checks the backend. It may have given the tuple to a flow with no note. */
	if (t->kind == FLOW_NOTED)
		return is_udp(pkt) || pkt->tcp_seq == flow->noted_syn;
	return (is_udp(pkt) && !is_forwarded(skb, pkt) && is_upheld(pkt, flow, t)) ||
	       still_holds(skb, pkt, t);
}

/* Fills in the translation of a packet's flow, by its own ports. */
INLINE enum step find_flow(struct __sk_buff *skb, struct context *ctx)
{
	const struct packet *pkt = &ctx->packet;
	const struct translation *t = &ctx->translation;
	struct flow *flow = look_up_or_import(ctx, &pkt->tuple);

	if (!flow)
		return STEP_NO_FLOW;
	ctx->now = bpf_ktime_get_coarse_ns();
	read_translation(flow, ctx->now, &ctx->translation);
	if (has_expired(&pkt->tuple, flow, ctx->now)) {
		remove_flow(&pkt->tuple, &t->to);
		return STEP_NO_FLOW;
	}

	enum step step = check_device(skb, pkt, &pkt->tuple, t);

	if (step != STEP_OK)
		return step;
	if (t->side == SIDE_CLIENT && opens(pkt) && !is_current(skb, pkt, flow, t))
		return STEP_STALE_FLOW;
	if (is_kept_here(t) && !refresh_kept_flow(ctx, flow))
		return STEP_STALE_FLOW;
	ctx->needs_note = t->sends_notes && needs_note(pkt, flow, ctx->now);
	if (may_hit_direct_connection(skb, pkt, flow))
		return STEP_TUPLE_TAKEN;
	/* It was recorded on its way to the filter. */
	if (!pkt->passed_filter)
		touch(flow, pkt, ctx->now);
	return STEP_OK;
}
