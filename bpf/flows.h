/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The flow table. A flow is two entries, one for each direction, and each names the other. Each has
 * a timer, so flows expire with no agent, and an entry that lost its partner does not stay behind.
 */
#pragma once

#include "parse.h"

#define PORT_ATTEMPTS 64
#define EVICTION_ATTEMPTS 16

enum state {
	STATE_OPENING,  /* a TCP handshake, or UDP with no answer */
	STATE_ANSWERED, /* one UDP datagram and its answer */
	STATE_ESTABLISHED,
	STATE_HALF_CLOSED,
	STATE_CLOSED,
};

INLINE bool same_endpoints(const struct tuple *a, const struct tuple *b)
{
	return a->sport == b->sport && a->dport == b->dport && same_addr(&a->src, &b->src) &&
	       same_addr(&a->dst, &b->dst);
}

/* Comes before the entry is added. The client's own port is left out, or soon all would be noted.
 */
INLINE void note_port(const struct tuple *key, enum side side)
{
	struct flow_port *port = get_flow_port(side == SIDE_CLIENT ? key->dport : key->sport);

	if (!port || key->protocol != PROTOCOL_TCP)
		return;

	bool *used = side == SIDE_CLIENT ? &port->to : &port->from;

	/* A write would take the line from the cache of every other CPU. */
	if (!*used)
		*used = true;
}

/* Most of a node's TCP has no flow, and its ports often tell so without a hash lookup. */
INLINE struct flow *look_up_flow(const struct tuple *key)
{
	if (key->protocol == PROTOCOL_TCP) {
		const struct flow_port *dst = get_flow_port(key->dport);
		const struct flow_port *src = get_flow_port(key->sport);

		if (dst && src && !dst->to && !src->from)
			return NULL;
	}
	return bpf_map_lookup_elem(&fl_flows, key);
}

/* `at` is room on the caller's stack, which is too scarce for a copy of our own. */
INLINE struct flow *find_flow(const struct tuple *key, struct tuple *at)
{
	if (!key)
		return NULL;
	*at = *key;
	return bpf_map_lookup_elem(&fl_flows, at);
}

/* Whether `entry` leads back to the entry at `key`. */
INLINE bool answers(const struct flow *entry, const struct tuple *key)
{
	const struct tuple *to = &entry->translation.to;

	return to->hook == key->hook && to->sport == key->dport && to->dport == key->sport &&
	       same_addr(&to->src, &key->dst) && same_addr(&to->dst, &key->src);
}

INLINE struct flow *find_partner(const struct tuple *key, const struct tuple *to, struct tuple *at)
{
	reverse(at, to, to->hook);

	struct flow *partner = bpf_map_lookup_elem(&fl_flows, at);

	return partner && answers(partner, key) ? partner : NULL;
}

INLINE enum state state_of(const struct flow *flow, const struct flow *partner)
{
	if (!partner)
		return STATE_CLOSED;

	enum phase a = flow->phase, b = partner->phase;
	enum phase least = a < b ? a : b, most = a < b ? b : a;

	if (most == PHASE_RESET || least == PHASE_FINISHED)
		return STATE_CLOSED;
	if (least == PHASE_OPENING && flow->translation.to.protocol == PROTOCOL_UDP)
		return STATE_ANSWERED;
	if (least < PHASE_OPEN)
		return STATE_OPENING;
	return most == PHASE_FINISHED ? STATE_HALF_CLOSED : STATE_ESTABLISHED;
}

/* A flow that is not there counts as closed. */
STEP flow_state(const struct tuple *key)
{
	struct tuple at;
	const struct flow *flow = find_flow(key, &at);

	return flow ? state_of(flow, find_partner(key, &flow->translation.to, &at)) : STATE_CLOSED;
}

/* Windows are not checked, so a reset is not final: the sender's next segment takes it back. */
INLINE enum phase next_phase(enum phase phase, const struct packet *pkt)
{
	if (pkt->fragment_offset)
		return phase;
	if (!is_tcp(pkt))
		return PHASE_OPEN;
	if (pkt->tcp_flags & TCP_RST)
		return PHASE_RESET;
	if (phase == PHASE_FINISHED || !(pkt->tcp_flags & TCP_ACK))
		return phase;
	return pkt->tcp_flags & TCP_FIN ? PHASE_FINISHED : PHASE_OPEN;
}

INLINE void touch(struct flow *flow, const struct packet *pkt)
{
	flow->phase = next_phase(flow->phase, pkt);
	flow->seen = bpf_ktime_get_coarse_ns();
}

/* With `to`, only if the flow still leads there: another CPU may have replaced it already. */
STEP remove_flow(const struct tuple *key, const struct tuple *to)
{
	struct tuple at;
	const struct flow *flow = find_flow(key, &at);

	if (!flow || (to && !same_endpoints(&flow->translation.to, to)))
		return false;
	if (find_partner(key, &flow->translation.to, &at))
		bpf_map_delete_elem(&fl_flows, &at);
	at = *key;
	return bpf_map_delete_elem(&fl_flows, &at) == 0;
}

INLINE __u32 timeout_of(const struct timeouts *seconds, enum protocol protocol, enum state state)
{
	if (protocol == PROTOCOL_UDP)
		return state == STATE_ESTABLISHED ? seconds->udp_stream : seconds->udp;
	if (state == STATE_ESTABLISHED)
		return seconds->tcp_established;
	if (state == STATE_HALF_CLOSED)
		return seconds->tcp_half_closed;
	return state == STATE_CLOSED ? seconds->tcp_closed : seconds->tcp_opening;
}

INLINE __u64 last_seen(const struct tuple *key, const struct flow *flow, const struct flow *partner)
{
	const struct translation *t = &flow->translation;

	/*
	 * A direct UDP flow that left this node shields its replies from a frontend on the same
	 * port. Only the sender keeps that up, or a peer that never stops would be tied to a dead
	 * pod.
	 */
	if (!t->service && t->origin == ORIGIN_NODE && key->protocol == PROTOCOL_UDP &&
	    same_endpoints(key, &t->to))
		return t->side == SIDE_CLIENT ? flow->seen : partner->seen;
	return flow->seen > partner->seen ? flow->seen : partner->seen;
}

/* Packets never move a timer, so it sleeps no longer than the shortest timeout. */
INLINE __u64 longest_sleep(const struct timeouts *seconds)
{
	return (seconds->udp < seconds->tcp_closed ? seconds->udp : seconds->tcp_closed) * SECOND;
}

static int expire(void *map, const struct tuple *key, struct flow *flow)
{
	const struct settings *settings = get_settings();
	__u64 now = bpf_ktime_get_coarse_ns(), deadline = 0;
	struct tuple at;
	const struct flow *partner = find_partner(key, &flow->translation.to, &at);

	if (!settings)
		return 0;
	if (partner)
		deadline = last_seen(key, flow, partner) +
		           timeout_of(&settings->seconds, key->protocol, state_of(flow, partner)) *
		                   SECOND;
	if (deadline > now) {
		/* The coarse clock lags by up to a tick. Waking before it has caught up is no use.
		 */
		__u64 left = deadline - now + SECOND / 50,
		      longest = longest_sleep(&settings->seconds);

		bpf_timer_start(&flow->timer, left < longest ? left : longest, 0);
		return 0;
	}
	if (partner)
		bpf_map_delete_elem(map, &at);
	bpf_map_delete_elem(map, key);
	return 0;
}

INLINE bool start_timer(struct flow *flow, __u64 delay)
{
	const struct settings *settings = get_settings();

	/* This fails if the timer exists, which is fine. The next call fails if it does not. */
	bpf_timer_init(&flow->timer, &fl_flows, CLOCK_MONOTONIC);
	return settings && !bpf_timer_set_callback(&flow->timer, expire) &&
	       !bpf_timer_start(&flow->timer, longest_sleep(&settings->seconds) + delay, 0);
}

/* For an entry that was copied from another map. The delay keeps them from all waking at once. */
static int adopt_entry(void *map, const struct tuple *key, struct flow *flow, void *unused)
{
	(void)map, (void)unused;
	start_timer(flow, bpf_get_prandom_u32());
	if (flow->translation.side == SIDE_CLIENT)
		bpf_map_push_elem(&fl_recent_flows, key, BPF_EXIST);
	return 0;
}

INLINE enum exit reply_exit(const struct translation *t)
{
	if (!t->service)
		return EXIT_STACK;
	if (t->exit == EXIT_TURN)
		return EXIT_TURN;
	return t->origin == ORIGIN_NODE ? EXIT_NODE : EXIT_CLIENT;
}

/*
 * Adds an entry for the client's packets or, given the client's key, one for the replies to them.
 * Returns 0, -EEXIST, or another error if there is no room.
 */
STEP insert_entry(const struct tuple *key, const struct translation *t, const struct tuple *client)
{
	if (!key || !t)
		return -EINVAL;

	__u64 now = bpf_ktime_get_coarse_ns();
	struct flow entry = {
	        .translation = *t, .phase = PHASE_OPENING, .started = now, .seen = now};

	if (client) {
		reverse(&entry.translation.to, client, client->hook);
		entry.translation.side = SIDE_BACKEND;
		entry.translation.exit = reply_exit(t);
		entry.phase = PHASE_SILENT;
	}

	note_port(key, entry.translation.side);

	struct tuple at = *key;
	int error = bpf_map_update_elem(&fl_flows, &at, &entry, BPF_NOEXIST);

	if (error)
		return error;

	struct flow *flow = bpf_map_lookup_elem(&fl_flows, &at);

	if (flow && start_timer(flow, 0))
		return 0;
	bpf_map_delete_elem(&fl_flows, &at);
	return -ENOMEM;
}

/*
 * Removes a flow that can be spared: a closed one, one that has gone unanswered for `grace`, or a
 * direct one that only holds a tuple, which its next packet claims again. An entry with no partner
 * stays, since another CPU may be halfway through opening its flow.
 */
STEP give_up(const struct tuple *key, __u64 grace, bool direct_too)
{
	struct tuple at;
	const struct flow *flow = find_flow(key, &at);
	const struct flow *partner = flow ? find_partner(key, &flow->translation.to, &at) : NULL;

	if (!partner)
		return false;

	const struct translation *t = &flow->translation;
	__u32 service = t->service;
	enum state state = state_of(flow, partner);
	bool unanswered =
	        state == STATE_OPENING && bpf_ktime_get_coarse_ns() >= flow->started + grace;
	bool only_holds = direct_too && !service && same_endpoints(key, &t->to) &&
	                  !is_frontend_port(key->sport, key->protocol);

	if (state != STATE_CLOSED && !unanswered && !only_holds)
		return false;
	bpf_map_delete_elem(&fl_flows, &at);
	at = *key;
	if (bpf_map_delete_elem(&fl_flows, &at))
		return false;
	if (unanswered)
		count_drop(DROP_FLOW_EVICTED, service, key);
	return true;
}

/* Makes room for one flow. An answered flow to a backend is never pushed out. */
INLINE bool evict_flow(void)
{
	struct tuple key = {};

	for (int attempt = 0; attempt < EVICTION_ATTEMPTS; attempt++) {
		if (bpf_map_pop_elem(&fl_recent_flows, &key))
			return false;
		if (give_up(&key, 0, true))
			return true;
	}
	return false;
}

INLINE int add_entry(const struct tuple *key, const struct translation *t,
                     const struct tuple *client)
{
	int error = insert_entry(key, t, client);

	return error == -E2BIG && evict_flow() ? insert_entry(key, t, client) : error;
}

/* Whether the entry at `at` leads back to `key`. Then another CPU is opening the same flow. */
STEP is_reserved_for(const struct tuple *at, const struct tuple *key)
{
	struct tuple copy;
	const struct flow *entry = find_flow(at, &copy);

	return entry && key && answers(entry, key);
}

INLINE __u64 mix(__u64 hash, __u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

/*
 * A client's tuple tries the same ports each time. A backend in TIME_WAIT takes a new SYN only from
 * the socket that it last saw there, and a SYN that is sent again must find the port that its reset
 * has just freed. The secret keeps the ports from being guessed.
 */
STEP nat_port(const struct tuple *key, __u32 attempt)
{
	const struct settings *s = get_settings();

	if (!s || !key)
		return 0;

	__u64 hash =
	        mix(s->nat_secret, (__u64)attempt << 32 | (__u32)key->sport << 16 | key->dport);

	for (int i = 0; i < 4; i++)
		hash = mix(hash, (__u64)WORDS(&key->src)[i] << 32 | WORDS(&key->dst)[i]);
	return s->first_nat_port +
	       (__u32)(hash >> 32) % (s->last_nat_port - s->first_nat_port + 1U);
}

/* Adds the entry for replies, unless they belong to another flow. Port 0 asks for a NAT port. */
STEP reserve_reply(const struct tuple *key, struct translation *t, __u32 attempt)
{
	struct tuple at;

	if (!key || !t)
		return DROP_FLOW_TABLE_FULL;
	if (attempt || !t->to.sport)
		t->to.sport = nat_port(key, attempt);
	reverse(&at, &t->to, t->to.hook);
	/* A free port is best, since a backend may be in TIME_WAIT. A young handshake's is worst.
	 */
	if (attempt >= PORT_ATTEMPTS / 4)
		give_up(&at, attempt < PORT_ATTEMPTS * 3 / 4 ? SECOND : 0, false);

	int error = add_entry(&at, t, key);

	if (!error || is_reserved_for(&at, key))
		return DROP_NONE;
	return error == -EEXIST ? DROP_NO_NAT_PORT : DROP_FLOW_TABLE_FULL;
}

/* The reply's entry is there already, so no answer can come before we know what to do with it. */
STEP commit_flow(const struct tuple *key, struct translation *t)
{
	if (!key || !t)
		return DROP_FLOW_TABLE_FULL;

	struct tuple at = *key;

	if (!add_entry(key, t, NULL)) {
		bpf_map_push_elem(&fl_recent_flows, &at, BPF_EXIST);
		return DROP_NONE;
	}

	/* If another CPU was first, both packets take its flow. */
	const struct flow *winner = bpf_map_lookup_elem(&fl_flows, &at);

	if ((!winner || !same_endpoints(&winner->translation.to, &t->to)) &&
	    find_partner(key, &t->to, &at))
		bpf_map_delete_elem(&fl_flows, &at);
	if (!winner)
		return DROP_FLOW_TABLE_FULL;
	*t = winner->translation;
	return DROP_NONE;
}

INLINE enum drop_reason open_flow(const struct tuple *key, struct translation *t)
{
	enum drop_reason reason = DROP_NO_NAT_PORT;

#pragma nounroll
	for (__u32 attempt = 0; attempt < PORT_ATTEMPTS && reason == DROP_NO_NAT_PORT; attempt++)
		reason = reserve_reply(key, t, attempt);
	return reason ?: commit_flow(key, t);
}
