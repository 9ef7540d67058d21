/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Moves the flows of an earlier table, of another size or layout, into this one under traffic.
 *
 * Hooks are swapped one at a time, and a flow needs several of them. So until all are swapped, the
 * new programs pass each packet to the old. Then one write makes them serve. From there on a packet
 * imports its own flow, while the agent imports the rest. The agent may die at any point of this.
 */
#pragma once

#include "flow/evict.h"
#include "packet/context.h"

/* Returns only if the new programs are to serve. The order is that of
 * src/datapath/state/handover.ts. */
INLINE void defer_to_old_program(struct __sk_buff *skb, enum hook hook, __u16 l3)
{
	if (RARE(get_handover() == HANDOVER_ATTACHING))
		bpf_tail_call(skb, &fl_old_programs, hook + (l3 ? 0 : 2));
}

INLINE void *look_up_in(void *holder, const struct tuple *key)
{
	__u32 only = 0;
	void *table = bpf_map_lookup_elem(holder, &only);

	return table ? bpf_map_lookup_elem(table, key) : NULL;
}

/* An entry that was imported is marked by a start of 0. In layout 1 it holds a timer, and stays. */
INLINE struct flow *find_old_entry(const struct tuple *key)
{
	struct flow *old = look_up_in(&fl_old_flows, key);

	if (old)
		return old->started ? old : NULL;

	struct flow_v1 *v1 = look_up_in(&fl_old_flows_v1, key);

	/* Use only the fields of the translation that both layouts have. */
	return v1 && v1->started ? (struct flow *)v1 : NULL;
}

/* Finds a whole flow in the old table, by either key. */
SUBPROG bool find_old_flow(const struct tuple *key, struct flow_keys *keys)
{
	if (!key || !keys)
		return false;

	struct tuple at = *key;
	const struct flow *old = find_old_entry(&at);

	if (!old)
		return false;
	reverse(&at, &old->translation.to, old->translation.to.hook);
	keys->client = old->translation.side == SIDE_CLIENT ? *key : at;
	keys->backend = old->translation.side == SIDE_CLIENT ? at : *key;
	old = find_old_entry(&at);
	return old && leads_back_to(old, key);
}

INLINE void upgrade_from_v1(struct flow *entry, const struct flow_v1 *old)
{
	__builtin_memcpy(entry, old, sizeof(old->translation));
	entry->phase = old->phase;
	entry->started = old->started;
	entry->seen = old->seen;
	entry->checked = old->checked;
	entry->translation.kind = entry->translation.service ? FLOW_SERVICE : FLOW_DIRECT;
	if (entry->translation.to.protocol == PROTOCOL_UDP)
		entry->sent = entry->phase != PHASE_SILENT;
}

/* Returns 0, -EEXIST or another error. */
SUBPROG int copy_entry(const struct tuple *key, __u32 id)
{
	if (!key)
		return -EINVAL;

	struct tuple at = *key;
	struct flow entry = {};
	const struct flow *old = look_up_in(&fl_old_flows, &at);
	const struct flow_v1 *v1 = old ? NULL : look_up_in(&fl_old_flows_v1, &at);

	if (old)
		entry = *old;
	else if (v1)
		upgrade_from_v1(&entry, v1);
	if (!entry.started)
		return -ENOENT;
	if (entry.translation.side == SIDE_CLIENT) {
		entry.ref = next_ref(id);
		/* The old entry gives up its part of the count, and the sweep counts this one. */
		entry.load = LOAD_IDLE;
		mark_ports(&at, &entry.translation.to);
	}
	return bpf_map_update_elem(&fl_flows, &at, &entry, BPF_NOEXIST);
}

/* Without this, a flow that ends in the new table would be imported again. */
SUBPROG int mark_imported(const struct tuple *key)
{
	if (!key)
		return 0;

	struct tuple at = *key;
	struct flow *old = look_up_in(&fl_old_flows, &at);
	struct flow_v1 *v1 = look_up_in(&fl_old_flows_v1, &at);

	if (old) {
		old->started = 0;
		end_load(old);
	}
	if (v1)
		v1->started = 0;
	return 0;
}

SUBPROG int remove_reply_entry(const struct flow_keys *keys)
{
	struct tuple at;
	const struct flow *entry = keys ? find_entry(&keys->backend, &at) : NULL;

	return entry && leads_back_to(entry, &keys->client) && bpf_map_delete_elem(&fl_flows, &at);
}

/* By either key. `keys` is room to work in. False if there was nothing to import, or no room. */
SUBPROG bool import_flow(const struct tuple *key, struct flow_keys *keys)
{
	__u32 id;

	if (!keys || !find_old_flow(key, keys))
		return false;
	if (!take_id(&id)) {
		count_drop(DROP_FLOW_TABLE_FULL, 0, &keys->client);
		return false;
	}

	const struct tuple *client = &keys->client, *backend = &keys->backend;
	struct flow_ref ref = next_ref(id);
	int error = copy_entry(backend, id);

	/* Of two CPUs that import the same flow, the one that adds the client's entry has it. */
	if (!error || error == -EEXIST)
		error = copy_entry(client, id);
	if (error) {
		/* The old table's timer may have just removed the flow. */
		if (error != -EEXIST && flow_state(client) == STATE_GONE)
			remove_reply_entry(keys);
		give_back_id(id, error);
		return false;
	}
	assign_id(id, client);
	mark_imported(client);
	mark_imported(backend);

	enum rank rank = flow_rank(client);

	for (enum queue queue = QUEUE_FINISHED; queue <= QUEUE_PICKED_UP; queue++) {
		if (belongs_in(queue, rank) && enqueue(queue, ref))
			break;
	}
	return true;
}

/* For a client's entry whose connection has moved (keep/move.h). Gives the key of its replies. */
SUBPROG bool find_old_moved_entry(const struct tuple *key, struct tuple *replies)
{
	if (!key || !replies)
		return false;

	struct tuple at = *key;
	const struct flow *old = look_up_in(&fl_old_flows, &at);

	if (!old || !old->started || old->translation.side != SIDE_CLIENT ||
	    !is_kept_here(&old->translation))
		return false;
	reverse(replies, &old->translation.to, old->translation.to.hook);
	return true;
}

SUBPROG bool import_moved_entry(const struct tuple *key)
{
	__u32 id;

	if (!key || !take_id(&id))
		return false;

	int error = copy_entry(key, id);

	if (error) {
		give_back_id(id, error);
		return false;
	}
	assign_id(id, key);
	mark_imported(key);
	return true;
}

/* Imports the entry, and all that it needs. The other two arguments are room to work in. */
INLINE bool import_entry(const struct tuple *key, struct flow_keys *keys, struct tuple *replies)
{
	if (import_flow(key, keys))
		return true;
	if (!find_old_moved_entry(key, replies))
		return false;
	import_flow(replies, keys);
	return import_moved_entry(key);
}

/* Imports the flows that reserve.h looks for before it lets a packet open one of its own. */
INLINE void import_rivals(struct context *ctx, const struct tuple *key)
{
	reverse(&ctx->rival_key, key, HOOK_EGRESS);
	import_flow(&ctx->rival_key, &ctx->imported);
	ctx->rival_key = *key;
	ctx->rival_key.hook = HOOK_EGRESS;
	import_flow(&ctx->rival_key, &ctx->imported);
}

SUBPROG int import_for_packet(struct context *ctx, const struct tuple *key)
{
	if (ctx && key && !import_entry(key, &ctx->imported, &ctx->rival_key))
		import_rivals(ctx, key);
	return 0;
}
