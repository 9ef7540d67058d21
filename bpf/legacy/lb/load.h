/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The count of this node's open connections to each backend, for least-connections. */
#pragma once

#include "lib/maps.h"

INLINE __u64 load_of(const struct target *target)
{
	const __u64 *load = bpf_map_lookup_elem(&fl_loads, target);

	return load ? *load : 0;
}

/* False if the map has no room for the backend. */
INLINE bool add_load(const struct target *target)
{
	__u64 none = 0, *load = bpf_map_lookup_elem(&fl_loads, target);

	if (!load) {
		bpf_map_update_elem(&fl_loads, target, &none, BPF_NOEXIST);
		load = bpf_map_lookup_elem(&fl_loads, target);
	}
	if (load)
		__sync_fetch_and_add(load, 1);
	return load;
}

INLINE void remove_load(const struct target *target)
{
	__u64 *load = bpf_map_lookup_elem(&fl_loads, target);

	/* The count is short if someone has removed the map or the entry. */
	if (load && (__s64)__sync_fetch_and_add(load, -1) <= 0)
		__sync_fetch_and_add(load, 1);
}

INLINE void set_target(struct target *target, const struct ip_addr *addr, __u16 port,
                       enum protocol protocol, __u8 tracking)
{
	*target = (struct target){*addr, tracking & TRACK_ANY_PORT ? 0 : port, protocol, 0};
}

/* For a client's entry. */
INLINE void read_backend(const struct flow *flow, struct target *backend)
{
	const struct tuple *to = &flow->translation.to;

	set_target(backend, &to->dst, to->dport, to->protocol, flow->tracking);
}

/* Moves a client's entry to a state, unless another CPU has just moved it. */
SUBPROG int move_load(struct flow *flow, enum load_state from, enum load_state to)
{
	struct target backend;

	if (!flow)
		return 0;
	read_backend(flow, &backend);
	/* The count goes up first and down last, so that it never passes below the truth. */
	if (to == LOAD_COUNTED && !add_load(&backend))
		return 0;

	bool moved = __sync_val_compare_and_swap(&flow->load, from, to) == from;

	if (moved ? from == LOAD_COUNTED : to == LOAD_COUNTED)
		remove_load(&backend);
	return 0;
}

/* Before a client's entry is removed. From then on, no CPU can count it again. */
SUBPROG int end_load(struct flow *flow)
{
	struct target backend;

	if (!flow || __sync_lock_test_and_set(&flow->load, LOAD_ENDED) != LOAD_COUNTED)
		return 0;
	read_backend(flow, &backend);
	remove_load(&backend);
	return 0;
}
