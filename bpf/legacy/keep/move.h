/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Follows a connection from one entry node to another, on the backend's node. The client's address
 * and port and the frontend name the connection. It has a client's entry for each way that it has
 * come, by a note or through this node's own frontend, and one entry for replies. That leads back
 * the way of the latest packet. The other entries last as long as the connection does, since the
 * node that it has left sends no note if it comes back.
 */
#pragma once

#include "flow/open.h"
#include "packet/context.h"

enum connection {
	CONNECTION_NEW,
	CONNECTION_REOPENED, /* its closed flow has just been removed */
	CONNECTION_OPEN,
};

/* The client's own port, and then those that `choose_nat_port` would try first. */
SUBPROG int nth_client_port(const struct translation *t, __u32 n)
{
	struct port_search search = {};

	if (!t || !n)
		return t ? t->client_port : 0;

	struct tuple dialled = {.src = t->to.src,
	                        .dst = t->frontend,
	                        .sport = t->client_port,
	                        .dport = t->frontend_port};

	return nth_port(&dialled, plan_search(&search, FEW_TRIES, ORDER_SCATTERED, RANK_GONE),
	                n - 1);
}

enum holder {
	HOLDER_NONE,
	HOLDER_OTHER,
	HOLDER_SAME,
	HOLDER_SAME_CLOSING,
};

/* Which connection has the tuple that the backend would see. */
SUBPROG enum holder find_holder(const struct translation *t)
{
	struct tuple key;

	if (!t)
		return HOLDER_OTHER;
	reverse(&key, &t->to, t->to.hook);

	const struct flow *replies = bpf_map_lookup_elem(&fl_flows, &key);

	if (!replies)
		return HOLDER_NONE;

	bool same = same_connection(&replies->translation, t),
	     silent = replies->phase == PHASE_SILENT;
	enum state state = flow_state(&key);

	if (state == STATE_GONE)
		return HOLDER_NONE;
	if (!same)
		return HOLDER_OTHER;
	return !silent && state >= STATE_HALF_CLOSED ? HOLDER_SAME_CLOSING : HOLDER_SAME;
}

SUBPROG bool remove_holder(const struct translation *t)
{
	struct tuple key;

	if (!t)
		return false;
	reverse(&key, &t->to, t->to.hook);
	return remove_flow(&key, NULL);
}

/* Sets the source port: the one that the connection has here, or else a free one, or else 0. */
SUBPROG enum connection find_connection(struct translation *t)
{
	if (!t)
		return CONNECTION_NEW;

	bool syn = t->to.protocol == PROTOCOL_TCP && !t->picked_up;
	__u16 free = 0;

#pragma nounroll
	for (__u32 n = 0; n <= FEW_TRIES && !(syn && free); n++) {
		t->to.sport = nth_client_port(t, n);

		enum holder holder = find_holder(t);

		if (holder == HOLDER_SAME_CLOSING && syn)
			return remove_holder(t) ? CONNECTION_REOPENED : CONNECTION_NEW;
		if (holder >= HOLDER_SAME)
			return CONNECTION_OPEN;
		if (holder == HOLDER_NONE && !free)
			free = t->to.sport;
	}
	t->to.sport = free;
	return CONNECTION_NEW;
}

/* Adds only a client's entry. The replies come this way once a packet has. */
SUBPROG enum drop_reason join_connection(const struct tuple *key, const struct translation *t)
{
	__u32 id;

	if (!key || !t || !take_id(&id))
		return DROP_FLOW_TABLE_FULL;
	mark_ports(key, &t->to);

	int error = insert_entry(key, t, SIDE_CLIENT, id);

	if (error)
		give_back_id(id, error);
	else
		assign_id(id, key);
	return error && error != -EEXIST ? DROP_FLOW_TABLE_FULL : DROP_NONE;
}

/* The same as `open_flow` for the packet in hand, but its connection may be here already. */
INLINE enum drop_reason open_or_join(struct __sk_buff *skb, struct context *ctx, bool has_previous)
{
	struct translation *t = &ctx->translation;
	enum connection found = is_kept_here(t) ? find_connection(t) : CONNECTION_NEW;

	if (found == CONNECTION_OPEN)
		return join_connection(&ctx->packet.tuple, t);
	if (found == CONNECTION_REOPENED)
		ctx->previous = t->to;
	return open_flow(skb, &ctx->packet.tuple, t,
	                 has_previous || found == CONNECTION_REOPENED ? &ctx->previous : NULL);
}

INLINE void inherit_state(struct flow *flow, const struct flow *from)
{
	flow->phase = from->phase;
	flow->started = from->started;
	flow->seen = from->seen;
	flow->has_sent = from->has_sent;
	flow->sent = from->sent;
	flow->has_acked = from->has_acked;
	flow->acked = from->acked;
}

/* Has the replies lead back to the client's entry at `key`. False if its connection has gone. */
SUBPROG bool take_replies(const struct tuple *key)
{
	struct tuple at;
	struct flow *flow = find_entry(key, &at);
	struct pair pair;

	if (!flow || !find_pair(key, flow, &at, &pair))
		return false;
	flow->has_replies = true;
	if (pair.client == flow)
		return true;
	((struct flow *)pair.client)->has_replies = false;
	inherit_state(flow, pair.client);

	/* Replaced whole, so that no reply finds half of it. */
	struct flow replies = *pair.backend;

	replies.translation = flow->translation;
	turn_round(&replies.translation, key);
	reverse(&at, &flow->translation.to, flow->translation.to.hook);
	return !bpf_map_update_elem(&fl_flows, &at, &replies, BPF_EXIST);
}
