/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What flows tell failover and least-connections. socket_ops.h does the same for the socket path.
 */
#pragma once

#include "failover/attempts.h"
#include "flow/state.h"
#include "lb/select.h"

/* A handshake or a short UDP exchange is load for this long after its last packet. */
#define LOAD_LINGERS (2 * SECOND)

/* The datagrams that a flow sends within one of these periods, of 134 ms, are one attempt. */
#define ATTEMPT_PERIOD_BITS 27

#define ICMP_UNREACHABLE 3
#define ICMP_FRAGMENTATION_NEEDED 4
#define ICMPV6_UNREACHABLE 1

INLINE bool is_load(const struct pair *pair, __u64 now)
{
	enum state state = state_by_phases(pair);

	return state == STATE_ESTABLISHED ||
	       (state < STATE_ESTABLISHED && now < last_seen(pair) + LOAD_LINGERS);
}

/* Makes the count agree with the flow's state. By either key. */
SUBPROG int recount_load(const struct tuple *key)
{
	struct tuple at;
	struct flow *flow = find_entry(key, &at);
	struct pair pair;

	if (!flow || !(flow->tracking & TRACK_LOAD) || !find_pair(key, flow, &at, &pair))
		return 0;

	struct flow *client =
	        flow->translation.side == SIDE_CLIENT ? flow : (struct flow *)pair.client;
	enum load_state from = client->load;
	enum load_state to = is_load(&pair, bpf_ktime_get_coarse_ns()) ? LOAD_COUNTED : LOAD_IDLE;

	if (from != to && from != LOAD_ENDED)
		move_load(client, from, to);
	return 0;
}

SUBPROG int record_flow_attempt(const struct flow *client)
{
	struct target backend;

	if (!client)
		return 0;
	read_backend(client, &backend);
	record_attempt(client->translation.service, &backend);
	return 0;
}

/* Marks both entries of a flow. Returns the client's, by `key`. */
INLINE struct flow *mark_tracked(const struct tuple *key, __u8 tracking)
{
	struct tuple at;
	struct flow *client = find_entry(key, &at);
	struct flow *backend = client ? find_partner(key, &client->translation.to, &at) : NULL;

	if (!backend)
		return NULL;
	client->tracking = backend->tracking = tracking;
	return client;
}

/* For a Service's flow that has just been opened, before its first packet leaves. */
SUBPROG int start_tracking(const struct tuple *key, const struct translation *t)
{
	__u8 tracking = key && t && !t->picked_up ? tracking_for(get_service(t->service)) : 0;

	if (!tracking || !key || !t)
		return 0;
	if (!find_backend(t->service, &t->to.dst, t->to.dport))
		tracking |= TRACK_ANY_PORT;

	struct flow *client = mark_tracked(key, tracking);

	if (client && (tracking & TRACK_ANSWERS))
		record_flow_attempt(client);
	if (client && (tracking & TRACK_LOAD))
		move_load(client, LOAD_UNTRACKED, LOAD_COUNTED);
	return 0;
}

SUBPROG int record_flow_answer(const struct tuple *reply, __u8 tracking)
{
	struct target backend;

	if (!reply)
		return 0;
	set_target(&backend, &reply->src, reply->sport, reply->protocol, tracking);
	record_answer(&backend);
	return 0;
}

/* `record_packet`, for an entry that is tracked. */
SUBPROG bool record_tracked_packet(struct flow *flow, const struct packet *pkt, __u64 now)
{
	if (!flow || !pkt)
		return false;

	enum phase before = flow->phase;
	bool new_period = flow->seen >> ATTEMPT_PERIOD_BITS != now >> ATTEMPT_PERIOD_BITS;
	bool may_have_finished = record_packet(flow, pkt, now);
	bool accepts = flow->phase != before && flow->phase <= PHASE_OPEN;

	if (flow->tracking & TRACK_ANSWERS) {
		if (flow->translation.side == SIDE_BACKEND && (accepts || is_udp(pkt)))
			record_flow_answer(&pkt->tuple, flow->tracking);
		else if (flow->translation.side == SIDE_CLIENT && is_udp(pkt) && new_period)
			record_flow_attempt(flow);
	}
	if ((flow->tracking & TRACK_LOAD) && flow->phase != before)
		recount_load(&pkt->tuple);
	return may_have_finished;
}

/* For an ICMP error that belongs to the entry for replies at `key`. */
SUBPROG int track_error(struct __sk_buff *skb, const struct packet *error, const struct tuple *key,
                        const struct flow *flow)
{
	struct target backend;
	__u8 type_and_code[2];

	if (!error || !key || !flow || !load(skb, error->l4, type_and_code, sizeof(type_and_code)))
		return 0;
	if (error->ipv6 ? type_and_code[0] != ICMPV6_UNREACHABLE
	                : type_and_code[0] != ICMP_UNREACHABLE ||
	                          type_and_code[1] == ICMP_FRAGMENTATION_NEEDED)
		return 0;
	set_target(&backend, &key->src, key->sport, key->protocol, flow->tracking);
	record_error(flow->translation.service, &backend);
	return 0;
}
