/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Every map. The agent sets the sizes of those that flags govern before it loads the object. */
#pragma once

#include "lib/layout.h"

#define MAP(name, kind, flags, key_type, value_type, entries)                                      \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__uint(map_flags, flags);                                                          \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
	} name SEC(".maps")

/*
 * A map that begins small. The agent puts one of the full size into the holder when that is
 * needed, and so the programs name only the holder.
 */
#define GROWING_MAP(name, holder, kind, flags, key_type, value_type, entries)                      \
	struct name##_shape {                                                                      \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__uint(map_flags, flags);                                                          \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
	} name SEC(".maps");                                                                       \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                                          \
		__type(key, __u32);                                                                \
		__uint(max_entries, 1);                                                            \
		__array(values, struct name##_shape);                                              \
	} holder SEC(".maps") = {.values = {&name}}

/* Entries take memory only once they exist. */
#define ON_DEMAND BPF_F_NO_PREALLOC
#define SIZED_BY_AGENT 1

/* Services and hostPorts. */

GROWING_MAP(fl_frontends, fl_at_frontends, HASH, ON_DEMAND, struct frontend_key, struct frontend,
            SIZED_BY_AGENT);
GROWING_MAP(fl_services, fl_at_services, HASH, ON_DEMAND, __u32, struct service, SIZED_BY_AGENT);
MAP(fl_names, HASH, ON_DEMAND, __u32, struct service_name, SIZED_BY_AGENT);
GROWING_MAP(fl_slots, fl_at_slots, HASH, ON_DEMAND, struct slot_key, struct endpoint,
            SIZED_BY_AGENT);
GROWING_MAP(fl_backends, fl_at_backends, HASH, ON_DEMAND, struct backend_key, struct backend,
            SIZED_BY_AGENT);
/* loadBalancerSourceRanges, and the annotation's source ranges for all external frontends. */
MAP(fl_ranges, LPM_TRIE, ON_DEMAND, struct range_key, bool, SIZED_BY_AGENT);
MAP(fl_ext_ranges, LPM_TRIE, ON_DEMAND, struct range_key, bool, SIZED_BY_AGENT);
MAP(fl_ports, ARRAY, 0, __u32, struct port_use, 65536);
MAP(fl_port_ranges, LPM_TRIE, ON_DEMAND, struct port_block_key, struct port_block, SIZED_BY_AGENT);
MAP(fl_port_spans, ARRAY, 0, __u32, struct port_spans, 1);
/* The second on the monotonic clock at which a backend last gave up each conntrack zone. */
MAP(fl_zones, ARRAY, 0, __u32, __u32, 65536);

/*
 * Names one state of the maps that a UDP flow depends on. The agent sets it to 0 before it changes
 * any of them, and to a number that was never used once it is done.
 */
MAP(fl_version, ARRAY, 0, __u32, __u64, 1);

/* The Service range. */

GROWING_MAP(fl_cluster_ips, fl_at_ips, HASH, ON_DEMAND, struct ip_addr, enum cluster_ip,
            SIZED_BY_AGENT);
MAP(fl_svc_cidrs, LPM_TRIE, ON_DEMAND, struct cidr_key, bool, 4096);
MAP(fl_svc_bounds, ARRAY, 0, __u32, struct service_bounds, 1);

/* The node. */

MAP(fl_settings, ARRAY, 0, __u32, struct settings, 1);
MAP(fl_lease, ARRAY, 0, __u32, struct lease, 1);
MAP(fl_addresses, HASH, ON_DEMAND, struct ip_addr, struct node_address, 65536);
MAP(fl_devices, HASH, ON_DEMAND, __u32, struct device, 16384);
MAP(fl_wiring, ARRAY, 0, __u32, struct wiring, 1);
MAP(fl_pod_cidrs, LPM_TRIE, ON_DEMAND, struct cidr_key, bool, 64);

/* What the programs remember of clients. */

MAP(fl_affinity, LRU_HASH, 0, struct affinity_key, struct affinity, SIZED_BY_AGENT);
/* A UDP flow begins in the first. Streams move to the second, where no flood of lookups evicts
 * them. */
MAP(fl_udp_flows, LRU_HASH, 0, struct tuple, struct udp_flow, SIZED_BY_AGENT);
MAP(fl_udp_streams, LRU_HASH, 0, struct tuple, struct udp_flow, SIZED_BY_AGENT);
/* An entry goes with its socket, so nothing leaks and nothing is evicted. */
MAP(fl_sockets, SK_STORAGE, ON_DEMAND, int, struct dialled, 0);

/* Counts and events. */

MAP(fl_drops, PERCPU_HASH, 0, enum drop_reason, __u64, 64);
/* The agent makes each Service's entry, and the programs count in it. */
GROWING_MAP(fl_connections, fl_at_counts, HASH, ON_DEMAND, __u32, __u64, SIZED_BY_AGENT);

enum {
	MONITOR_LEASE,
	MONITOR_LOST
};
MAP(fl_monitor, ARRAY, 0, __u32, __u64, 2);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
} fl_events SEC(".maps");

INLINE void *look_up_index(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

/* A holder is never empty, but the verifier cannot know. */
INLINE void *look_up_held(void *holder, const void *key)
{
	void *map = look_up_index(holder, 0);

	return map ? bpf_map_lookup_elem(map, key) : NULL;
}

INLINE bool update_held(void *holder, const void *key, const void *value, __u64 flags)
{
	void *map = look_up_index(holder, 0);

	return map && !bpf_map_update_elem(map, key, value, flags);
}

INLINE void delete_held(void *holder, const void *key)
{
	void *map = look_up_index(holder, 0);

	if (map)
		bpf_map_delete_elem(map, key);
}

INLINE const struct settings *get_settings(void)
{
	return look_up_index(&fl_settings, 0);
}

INLINE const struct service *get_service(__u32 id)
{
	return look_up_held(&fl_at_services, &id);
}

INLINE const struct device *get_device(__u32 ifindex)
{
	return look_up_index(&fl_devices, ifindex);
}

INLINE bool is_node_address(const struct ip_addr *addr)
{
	return bpf_map_lookup_elem(&fl_addresses, addr);
}
