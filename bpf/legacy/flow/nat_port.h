/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Finds a source port whose replies would be no other conversation's. `choose_nat_port` at the end
 * has the order of preference.
 */
#pragma once

#include "flow/handover.h"
#include "keep/parity.h"
#include "lb/frontend.h"
#include "lib/hash.h"

#define FIRST_SPILL_PORT 1024
#define PORTS 65536
#define FEW_TRIES 16
#define MANY_TRIES 128
/* A walk through a whole range takes milliseconds, so one that fails is not repeated for this long.
 */
#define WALK_PAUSE SECOND

enum BYTE port_order {
	ORDER_SCATTERED, /* within the NAT port range */
	ORDER_WALK,      /* the same, and no port twice */
	ORDER_SPILL,     /* scattered outside it */
};

struct port_search {
	__u16 tries;
	enum port_order order;
	enum rank most; /* of a flow that must be evicted to free the port */
	enum parity parity;
};

/*
 * A client's tuple tries the same ports each time, since a backend in TIME_WAIT is surest to take a
 * SYN from the socket that it last saw there. The secret keeps the ports from being guessed.
 */
SUBPROG int nth_port(const struct tuple *key, const struct port_search *search, __u32 n)
{
	const struct settings *s = get_settings();

	if (!s || !key || !search)
		return 0;

	bool walk = search->order == ORDER_WALK;
	__u32 size = s->last_nat_port - s->first_nat_port + 1U;
	__u32 hash =
	        hash_tuple(s->nat_secret, key, key->sport, search->most << 16 | (walk ? 0 : n));

	if (search->order == ORDER_SPILL)
		return FIRST_SPILL_PORT + hash % (PORTS - FIRST_SPILL_PORT);
	return s->first_nat_port + (hash % size + (walk ? n : 0)) % size;
}

/* Whether any socket of this node would get the packet: a listener, a connection or a closed one.
 */
SUBPROG bool is_for_node_socket(struct __sk_buff *skb, const struct tuple *tuple)
{
	struct bpf_sock *sk = tuple ? find_socket(skb, tuple, bpf_htons(tuple->sport)) : NULL;

	if (!sk)
		return false;
	bpf_sk_release(sk);
	return true;
}

/* Whether the flow at `key` may have its replies come to `reply`. That must be on the stack. */
INLINE bool is_available(struct __sk_buff *skb, const struct tuple *key, const struct tuple *reply,
                         enum rank most)
{
	const struct flow *holder = bpf_map_lookup_elem(&fl_flows, reply);

	if (!holder)
		return get_handover() == HANDOVER_NONE || !find_old_entry(reply);
	/* Another CPU is opening the same flow. */
	if (leads_back_to(holder, key))
		return true;
	/* What is not ours keeps its port until it is over. */
	if (holder->translation.kind == FLOW_DIRECT && most > RANK_GONE)
		return flow_rank(reply) <= RANK_FINISHED && !is_for_node_socket(skb, reply);
	return flow_rank(reply) <= most;
}

/* Nothing in this changes during the loop, for the reason given at `struct eviction`. */
struct port_loop {
	struct __sk_buff *skb;
	const struct tuple *key;
	const struct port_search *search;
	struct tuple *to;
};

static long try_port(__u32 n, const struct port_loop *loop)
{
	__u16 port = nth_port(loop->key, loop->search, n);
	bool spill = loop->search->order == ORDER_SPILL;
	struct tuple reply;

	if (!has_parity(port, loop->search->parity))
		return LOOP_ON;
	reverse(&reply, loop->to, loop->to->hook);
	reply.dport = port;
	if (spill && (is_nat_port(port) || is_declared_port(port, reply.protocol) ||
	              is_for_node_socket(loop->skb, &reply)))
		return LOOP_ON;
	if (!is_available(loop->skb, loop->key, &reply, loop->search->most))
		return LOOP_ON;
	loop->to->sport = port;
	return LOOP_STOP;
}

SUBPROG bool search_ports(struct __sk_buff *skb, const struct tuple *key, struct tuple *to,
                          const struct port_search *search)
{
	struct port_loop loop = {skb, key, search, to};

	if (!key || !search || !to)
		return false;
	to->sport = 0;
	bpf_loop(search->tries, try_port, &loop, 0);
	return to->sport != 0;
}

/* The searches share one place on the stack. */
INLINE const struct port_search *plan_search(struct port_search *search, __u16 tries,
                                             enum port_order order, enum rank most)
{
	*search = (struct port_search){tries, order, most, search->parity};
	return search;
}

/* Sets `to->sport`. The flow that has that port now, if any, is the caller's to evict. */
SUBPROG bool choose_nat_port(struct __sk_buff *skb, const struct tuple *key, struct tuple *to,
                             enum parity parity)
{
	const struct settings *settings = get_settings();
	struct port_search search = {.parity = parity};

	if (!settings || !to)
		return false;

	/* Prefer a free port: reusing one may hit the backend's TIME_WAIT. */
	if (search_ports(skb, key, to,
	                 plan_search(&search, FEW_TRIES, ORDER_SCATTERED, RANK_GONE)) ||
	    search_ports(skb, key, to,
	                 plan_search(&search, FEW_TRIES, ORDER_SCATTERED, RANK_FINISHED)))
		return true;

	__u32 bucket = hash_tuple(to->protocol, to, 0, 0) % BACKEND_BUCKETS;
	__u64 *full_at = bpf_map_lookup_elem(&fl_ports_full, &bucket),
	      now = bpf_ktime_get_coarse_ns();

	if (!full_at)
		return false;

	/* Before it counts as used up, every port of the range is tried. */
	__u32 all = settings->last_nat_port - settings->first_nat_port + 1U;
	__u32 some = all < MANY_TRIES ? all : MANY_TRIES;
	bool paused = now < *full_at + WALK_PAUSE;

	if (search_ports(
	            skb, key, to,
	            plan_search(&search, paused ? some : all, ORDER_WALK, RANK_STALLED_HANDSHAKE)))
		return true;
	if (!paused)
		*full_at = now;

	if (settings->spill_nat_ports &&
	    (search_ports(skb, key, to, plan_search(&search, FEW_TRIES, ORDER_SPILL, RANK_GONE)) ||
	     search_ports(skb, key, to,
	                  plan_search(&search, MANY_TRIES, ORDER_SPILL, RANK_STALLED_HANDSHAKE))))
		return true;

	/* Only as a last resort is an exchange broken that may yet be answered. */
	enum rank most = to->protocol == PROTOCOL_UDP ? RANK_UNANSWERED : RANK_HANDSHAKE;

	return search_ports(skb, key, to, plan_search(&search, some, ORDER_WALK, most));
}
