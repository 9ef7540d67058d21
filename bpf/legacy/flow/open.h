/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens a flow: finds it a port, makes room in the table, and adds the reply's entry first. */
#pragma once

#include "flow/nat_port.h"
#include "lb/route.h"

/* Another CPU may take a port between the search and the insert. */
#define OPEN_ATTEMPTS 3

/* Adds the entry for one side of the flow at `key`. Returns 0, -EEXIST or another error. */
SUBPROG int insert_entry(const struct tuple *key, const struct translation *t, enum side side,
                         __u32 id)
{
	if (!key || !t)
		return -EINVAL;

	__u64 now = bpf_ktime_get_coarse_ns();
	struct flow entry = {.translation = *t, .started = now, .seen = now};
	struct tuple at = *key;

	if (side == SIDE_CLIENT) {
		entry.phase = t->picked_up ? PHASE_OPEN : PHASE_OPENING;
		/* A note is no datagram. */
		entry.sent = key->protocol == PROTOCOL_UDP && t->kind != FLOW_NOTED;
		entry.ref = next_ref(id);
	} else {
		reverse(&at, &t->to, t->to.hook);
		turn_round(&entry.translation, key);
		entry.phase = PHASE_SILENT;
	}
	return bpf_map_update_elem(&fl_flows, &at, &entry, BPF_NOEXIST);
}

/* A flow that has a source port keeps it, unless another conversation has the tuple. */
SUBPROG bool can_keep_port(struct __sk_buff *skb, const struct tuple *key, const struct tuple *to)
{
	struct tuple reply;

	if (!key || !to || !to->sport)
		return false;
	reverse(&reply, to, to->hook);
	return is_available(skb, key, &reply, RANK_GONE);
}

/* Evicts the flow that has the port that was chosen. */
SUBPROG int vacate_port(const struct tuple *key, struct translation *t)
{
	struct tuple reply;

	if (!key || !t)
		return 0;
	reverse(&reply, &t->to, t->to.hook);

	const struct flow *holder = bpf_map_lookup_elem(&fl_flows, &reply);

	if (!holder || leads_back_to(holder, key))
		return 0;

	enum rank rank = flow_rank(&reply);

	/* It has changed hands since the search. The insert will fail, and the search begin again.
	 */
	if (rank == RANK_KEPT || rank == RANK_ACTIVE_UDP)
		return 0;
	if (eviction_is_loss(rank))
		count_eviction(&reply);
	t->follows_closed = remove_flow(&reply, NULL) && rank != RANK_GONE;
	return 0;
}

/* Whether the entry for replies is there, though another CPU added it. */
SUBPROG bool is_reserved(const struct tuple *key, const struct tuple *to)
{
	struct tuple at;

	return key && to && find_partner(key, to, &at);
}

/* If another CPU has opened the flow first, both packets take that one. */
SUBPROG bool join_winner(const struct tuple *key, struct translation *t)
{
	struct tuple at;
	const struct flow *winner = find_entry(key, &at);

	if (!key || !t)
		return false;
	if ((!winner || !same_endpoints(&winner->translation.to, &t->to)) &&
	    find_partner(key, &t->to, &at))
		bpf_map_delete_elem(&fl_flows, &at);
	winner = find_entry(key, &at);
	if (winner)
		*t = winner->translation;
	return winner != NULL;
}

/* The reply's entry comes first, so no answer can come before we know what to do with it. */
SUBPROG enum drop_reason add_entries(const struct tuple *key, struct translation *t)
{
	__u32 id;

	if (!key || !t || !take_id(&id))
		return DROP_FLOW_TABLE_FULL;
	mark_ports(key, &t->to);

	struct flow_ref ref = next_ref(id);
	int error = insert_entry(key, t, SIDE_BACKEND, id);

	if (error && !is_reserved(key, &t->to)) {
		give_back_id(id, error);
		return error == -EEXIST ? DROP_NO_NAT_PORT : DROP_FLOW_TABLE_FULL;
	}
	error = insert_entry(key, t, SIDE_CLIENT, id);
	if (error) {
		bool joined = join_winner(key, t);

		give_back_id(id, error);
		return joined ? DROP_NONE : DROP_FLOW_TABLE_FULL;
	}
	assign_id(id, key);
	enqueue_opened(first_queue(t), ref.id, ref.generation);
	return DROP_NONE;
}

/* A source port of 0 asks for a NAT port. `previous` is where this tuple's last flow led, if known.
 */
SUBPROG enum drop_reason open_flow(struct __sk_buff *skb, const struct tuple *key,
                                   struct translation *t, const struct tuple *previous)
{
	enum drop_reason reason = DROP_NO_NAT_PORT;

	if (!key || !t)
		return reason;

	enum parity parity = parity_for(t);

	if (!has_parity(t->to.sport, parity))
		t->to.sport = 0;
#pragma nounroll
	for (int attempt = 0; attempt < OPEN_ATTEMPTS && reason == DROP_NO_NAT_PORT; attempt++) {
		if ((attempt || !can_keep_port(skb, key, &t->to)) &&
		    !choose_nat_port(skb, key, &t->to, parity))
			break;
		t->follows_closed = previous && same_endpoints(previous, &t->to);
		vacate_port(key, t);
		reason = add_entries(key, t);
	}
	return reason;
}

/* Lets `fairlead doctor` tell a table that refuses flows now from one that once did. */
INLINE void record_refusal(enum drop_reason reason)
{
	struct flow_table *table = get_flow_table();
	__u64 now = bpf_ktime_get_coarse_ns();

	if (table && reason == DROP_FLOW_TABLE_FULL)
		table->full_at = now;
	else if (table)
		table->no_nat_port_at = now;
}
