/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The part of the backend's node: takes a note, and opens the flow that restores its client. */
#pragma once

#include "flow/find.h"
#include "keep/entry.h"
#include "keep/refused.h"

INLINE void read_noted_tuple(const struct signed_note *message, struct tuple *dialled)
{
	*dialled = (struct tuple){.src = message->note.client,
	                          .dst = message->note.frontend,
	                          .sport = message->note.client_port,
	                          .dport = message->note.frontend_port,
	                          .protocol = message->wire.protocol};
}

/* This node's id for the Service that was dialled, or 0 if it has not heard of that yet. */
SUBPROG __u32 find_service(const struct tuple *dialled)
{
	struct frontend frontend = {};

	if (!dialled || find_frontend(dialled, &frontend))
		return frontend.service;

	struct frontend_key key = {dialled->dst, dialled->dport, dialled->protocol,
	                           MATCH_NODE_PORT};

	make_unspecified(&key.addr);

	const struct frontend *node_port = bpf_map_lookup_elem(&fl_frontends, &key);

	return node_port ? node_port->service : 0;
}

/* Routes tell it before the endpoint is known. With some CNIs, only the endpoint does. */
SUBPROG bool is_local_backend(struct __sk_buff *skb, const struct packet *pkt)
{
	struct hop hop = {};

	if (!pkt || is_node_address(&pkt->tuple.dst))
		return true;

	const struct device *device =
	        find_route(skb, &pkt->tuple, 1, &hop) ? NULL : get_device(hop.ifindex);

	if (device && (device->role == ROLE_POD || device->role == ROLE_POD_BRIDGE))
		return true;

	const struct backend *backend =
	        find_backend(pkt->service, &pkt->tuple.dst, pkt->tuple.dport);

	return backend && backend->on_this_node;
}

/* A nested node's link to the other nodes may be a veth with no address, as a pod's is. */
SUBPROG bool is_from_pod(struct __sk_buff *skb, const struct packet *pkt)
{
	const struct device *device = get_device(skb->ifindex);

	if (!pkt || !device)
		return true;
	return device->role == ROLE_POD &&
	       (origin_of(pkt, device) == ORIGIN_POD ||
	        device_towards_sender(skb, &pkt->tuple, 0) != skb->ifindex);
}

/* Whether an undeliverable packet is a note for this node to judge, and not one that it routes. */
SUBPROG bool read_note(struct __sk_buff *skb, struct context *ctx)
{
	const struct device *device = get_device(skb->ifindex);

	if (!ctx || !device)
		return false;

	struct packet *pkt = &ctx->packet;
	struct note *note = &ctx->message.note;
	__u32 at = pkt->l4 + pkt->l4_length;

	if (pkt->fragment || pkt->l3 + pkt->length != at + sizeof(*note) ||
	    (!(device->role == ROLE_POD && device->bridge_port) && is_switched(skb, pkt, true)) ||
	    !load(skb, at, note, sizeof(*note)))
		return false;
	ctx->message.wire = pkt->tuple;
	read_noted_tuple(&ctx->message, &ctx->dialled);
	pkt->service = find_service(&ctx->dialled);
	return is_from_pod(skb, pkt) || is_local_backend(skb, pkt) || find_service(&pkt->tuple);
}

/* False for the cluster's own addresses: policies trust them, and replies may pass no uplink. */
SUBPROG bool route_to_outside_client(struct __sk_buff *skb, struct translation *t)
{
	struct hop hop = {};

	if (!t)
		return false;

	struct cidr_key client = {128, t->to.src};

	if (is_node_address(&client.addr) || bpf_map_lookup_elem(&fl_pod_cidrs, &client) ||
	    find_route_back(skb, &t->to, &hop))
		return false;

	const struct device *device = get_device(hop.ifindex);

	t->next_hop_ifindex = hop.ifindex;
	return device && device->role == ROLE_UPLINK;
}

/* Fills in the translation. False if the client is to keep its SNAT. */
SUBPROG bool plan_restore(struct __sk_buff *skb, struct context *ctx)
{
	struct frontend frontend = {};

	if (!ctx)
		return false;

	const struct packet *pkt = &ctx->packet;
	const struct note *note = &ctx->message.note;
	struct translation *t = &ctx->translation;

	/* A backend may be a frontend of this node, and a packet is translated only once. */
	if (frontend_for(skb, &pkt->tuple, &frontend) || !start_translation(skb, pkt, t) ||
	    !describe_client(skb, pkt, t))
		return false;
	t->to.src = note->client;
	t->to.sport = t->client_port = note->client_port;
	t->frontend = note->frontend;
	t->frontend_port = note->frontend_port;
	t->service = pkt->service;
	t->kind = FLOW_NOTED;
	t->exit = EXIT_RESTORE;
	t->origin = ORIGIN_OUTSIDE;
	t->pod_device = false;
	t->backend_on_this_node = true;
	t->picked_up = !note->opens;
	return route_to_outside_client(skb, t);
}

/* Whether the flow on the note's tuple is the one that the note asks for. */
INLINE bool is_repeat(const struct context *ctx, const struct flow *flow)
{
	const struct tuple *key = &ctx->packet.tuple;
	const struct translation *t = &ctx->translation;

	if (!same_addr(&flow->translation.to.src, &t->to.src) ||
	    !same_connection(&flow->translation, t))
		return false;
	return flow_state(key) != STATE_GONE &&
	       (is_udp(&ctx->packet) || t->picked_up || !is_closing(key));
}

SUBPROG int expect_syn(const struct signed_note *message)
{
	struct tuple at;
	struct flow *flow = message ? find_entry(&message->wire, &at) : NULL;

	if (flow && message->note.opens)
		flow->noted_syn = message->note.sequence;
	return 0;
}

/* STEP_OK if the flow is there already. Another flow on the note's tuple is removed. */
SUBPROG enum step find_noted_flow(struct __sk_buff *skb)
{
	/* Linux 6.1 takes a map's key from a map's value, but not from an argument. */
	struct context *ctx = get_context();

	if (!ctx)
		return STEP_NOT_OURS;

	const struct tuple *key = &ctx->packet.tuple;
	bool restores = plan_restore(skb, ctx);
	const struct flow *flow = look_up_entry(key);

	if (!flow)
		return restores ? STEP_NO_FLOW : STEP_NOT_OURS;
	/* This node's own conversation has the tuple. */
	if (flow->translation.side == SIDE_BACKEND ||
	    (!restores && flow->translation.kind != FLOW_NOTED))
		return STEP_NOT_OURS;
	if (restores && is_repeat(ctx, flow))
		return STEP_OK;
	ctx->previous = flow->translation.to;
	remove_flow(key, NULL);
	return restores ? STEP_STALE_FLOW : STEP_NOT_OURS;
}

/* For a note that is signed and fresh. */
INLINE enum drop_reason open_noted_flow(struct __sk_buff *skb, struct context *ctx)
{
	/* From within the next function, an import would pass Linux 6.1's limit of 8 frames. */
	if (get_handover() != HANDOVER_NONE)
		import_for_packet(ctx, &ctx->packet.tuple);

	enum step step = find_noted_flow(skb);

	if (step == STEP_OK || step == STEP_NOT_OURS)
		return step == STEP_OK ? DROP_NONE : DROP_DECLINED_NOTE;

	enum drop_reason reason = open_or_join(skb, ctx, step == STEP_STALE_FLOW);

	if (reason)
		record_refusal(reason);
	else
		publish(EVENT_FLOW | ORIGIN_OUTSIDE << 8, ctx->translation.service, &ctx->dialled,
		        &ctx->translation.to);
	return reason;
}

/* For what `read_note` has read. A note goes no further, whatever becomes of it. */
INLINE int take_note(struct __sk_buff *skb, struct context *ctx)
{
	const struct packet *pkt = &ctx->packet;
	enum drop_reason reason = is_from_pod(skb, pkt) ? DROP_BAD_NOTE : verify(&ctx->message);

	if (!reason)
		reason = open_noted_flow(skb, ctx);
	if (!reason)
		expect_syn(&ctx->message);
	/* Anyone can send a bad note, so that must not stop a packet. */
	if (reason != DROP_BAD_NOTE && reason != DROP_DECLINED_NOTE)
		set_refusal(&pkt->tuple, reason);
	return reason ? drop(pkt, reason) : TC_ACT_SHOT;
}
