/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The flow table. A flow is two entries, one for each direction, and each names the other. It also
 * has an id, and whoever takes that back removes the entries. So no two CPUs remove the same flow.
 *
 * The kernel reuses a deleted entry's memory at once. Keep no pointer across a delete or an insert.
 */
#pragma once

#include "flow/maps.h"
#include "lb/load.h"
#include "packet/parse.h"

#define NO_ID 0xffffffffU

INLINE bool same_endpoints(const struct tuple *a, const struct tuple *b)
{
	return a->sport == b->sport && a->dport == b->dport && same_addr(&a->src, &b->src) &&
	       same_addr(&a->dst, &b->dst);
}

INLINE bool is_nat_port(__u16 port)
{
	const struct settings *settings = get_settings();

	return settings && port >= settings->first_nat_port && port <= settings->last_nat_port;
}

/* A write would take the line from the cache of every other CPU, so only the first is made. */
INLINE void set_once(bool *mark)
{
	if (!*mark)
		*mark = true;
}

/* Comes before the entries are added. Not the client's own port, or soon all would be marked. */
INLINE void mark_ports(const struct tuple *key, const struct tuple *to)
{
	struct flow_port *dialled = get_flow_port(key->dport), *target = get_flow_port(to->dport);

	if (!dialled || !target)
		return;
	if (key->protocol == PROTOCOL_TCP) {
		set_once(&dialled->to);
		set_once(&target->from);
	}
	if (to->sport != key->sport && !is_nat_port(to->sport))
		set_once(&target->spilled);
}

/* Most of a node's TCP has no flow, and its ports often tell so without a hash lookup. */
INLINE struct flow *look_up_entry(const struct tuple *key)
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
INLINE struct flow *find_entry(const struct tuple *key, struct tuple *at)
{
	if (!key)
		return NULL;
	*at = *key;
	return bpf_map_lookup_elem(&fl_flows, at);
}

/* Whether `entry` leads back to the entry at `key`. */
INLINE bool leads_back_to(const struct flow *entry, const struct tuple *key)
{
	const struct tuple *to = &entry->translation.to;

	return to->hook == key->hook && to->sport == key->dport && to->dport == key->sport &&
	       same_addr(&to->src, &key->dst) && same_addr(&to->dst, &key->src);
}

INLINE struct flow *find_partner(const struct tuple *key, const struct tuple *to, struct tuple *at)
{
	reverse(at, to, to->hook);

	struct flow *partner = bpf_map_lookup_elem(&fl_flows, at);

	return partner && leads_back_to(partner, key) ? partner : NULL;
}

/* Whether the backend is on this node and sees a kept client, which may come several ways. */
INLINE bool is_kept_here(const struct translation *t)
{
	return t->frontend_port;
}

/* For two that have the same client address and backend. */
INLINE bool same_connection(const struct translation *a, const struct translation *b)
{
	return a->frontend_port == b->frontend_port && a->client_port == b->client_port &&
	       same_addr(&a->frontend, &b->frontend);
}

/* Whether another CPU may be between adding this entry for replies and adding the client's. */
INLINE bool may_get_partner(const struct flow *flow)
{
	return flow->translation.side == SIDE_BACKEND &&
	       bpf_ktime_get_coarse_ns() < flow->started + SECOND;
}

/* An id that no flow has, or NO_ID. */
INLINE __u32 take_free_id(void)
{
	struct flow_table *table = get_flow_table();
	__u32 id = NO_ID;

	if (!bpf_map_pop_elem(&fl_free_ids, &id))
		return id;
	if (!table || !get_flow_id(table->ids_used))
		return NO_ID;
	id = __sync_fetch_and_add(&table->ids_used, 1);
	return get_flow_id(id) ? id : NO_ID;
}

INLINE void free_id(__u32 id)
{
	bpf_map_push_elem(&fl_free_ids, &id, 0);
}

/*
 * After an insert has failed. The map has two places for each id, so it is full only if a race has
 * left an entry with no flow. The id is then retired, or every new flow would get it and fail.
 */
INLINE void give_back_id(__u32 id, int error)
{
	if (error != -E2BIG)
		free_id(id);
}

/* What will name the flow that gets this id. */
INLINE struct flow_ref next_ref(__u32 id)
{
	const struct flow_id *holder = get_flow_id(id);

	return (struct flow_ref){id, holder ? holder->generation + 1 : 0};
}

/* Comes after the entries were added, or the sweep would take the flow for one that has gone. */
INLINE void assign_id(__u32 id, const struct tuple *key)
{
	struct flow_id *holder = get_flow_id(id);

	if (!holder)
		return;
	holder->key = *key;
	/* An exchange, so that no CPU sees the generation before the key. */
	__sync_lock_test_and_set(&holder->generation, holder->generation + 1);
}

/* Removes a flow's entries. True for only one caller, who must then free the id or use it. */
SUBPROG bool reclaim_id(__u32 id, __u32 generation)
{
	struct flow_id *holder = get_flow_id(id);
	struct tuple at;

	if (!holder || !(generation & 1) ||
	    __sync_val_compare_and_swap(&holder->generation, generation, generation + 1) !=
	            generation)
		return false;

	struct flow *flow = bpf_map_lookup_elem(&fl_flows, &holder->key);

	if (!flow || flow->ref.id != id || flow->ref.generation != generation)
		return true;
	end_load(flow);
	/* The client's entry goes last. While it is there, no CPU opens this flow again. */
	if (find_partner(&holder->key, &flow->translation.to, &at))
		bpf_map_delete_elem(&fl_flows, &at);
	bpf_map_delete_elem(&fl_flows, &holder->key);
	return true;
}

/* By either key. With `to`, only if it still leads there: another CPU may have replaced it. */
SUBPROG bool remove_flow(const struct tuple *key, const struct tuple *to)
{
	struct tuple at;
	const struct flow *flow = find_entry(key, &at), *client = flow;

	if (!flow || (to && !same_endpoints(&flow->translation.to, to)))
		return false;
	if (flow->translation.side == SIDE_BACKEND)
		client = find_partner(key, &flow->translation.to, &at);
	if (!client) {
		at = *key;
		return !may_get_partner(flow) && !bpf_map_delete_elem(&fl_flows, &at);
	}

	struct flow_ref ref = client->ref;

	if (!reclaim_id(ref.id, ref.generation))
		return false;
	free_id(ref.id);
	return true;
}
