/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The maps of the flow table. They refer to each other, so the agent replaces all or none. */
#pragma once

#include "lib/maps.h"

#define LIST(name, kind, value_type)                                                               \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(value, value_type);                                                         \
		__uint(max_entries, SIZED_BY_AGENT);                                               \
	} name SEC(".maps")

/* Holds one hash map with these values, or nothing. */
#define OLD_TABLE(name, value_type)                                                                \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                                          \
		__type(key, __u32);                                                                \
		__uint(max_entries, 1);                                                            \
		__array(                                                                           \
		        values, struct {                                                           \
			        __uint(type, BPF_MAP_TYPE_HASH);                                   \
			        __uint(map_flags, ON_DEMAND);                                      \
			        __type(key, struct tuple);                                         \
			        __type(value, value_type);                                         \
			        __uint(max_entries, 1);                                            \
		        });                                                                        \
	} name SEC(".maps")

MAP(fl_flows, HASH, ON_DEMAND, struct tuple, struct flow, SIZED_BY_AGENT);
MAP(fl_flow_ports, ARRAY, 0, __u32, struct flow_port, 65536);
MAP(fl_flow_table, ARRAY, 0, __u32, struct flow_table, 1);

/* A hash map cannot be walked a little at a time, so each flow also has a place in an array. */
MAP(fl_flow_ids, ARRAY, 0, __u32, struct flow_id, SIZED_BY_AGENT);
LIST(fl_free_ids, STACK, __u32);

/* The candidates for eviction, oldest first. */
LIST(fl_finished, QUEUE, struct flow_ref);
LIST(fl_unanswered, QUEUE, struct flow_ref);
LIST(fl_handshakes, QUEUE, struct flow_ref);
LIST(fl_picked_up, QUEUE, struct flow_ref);

/* When the NAT ports towards a backend were last found used up, by a hash of that backend. */
#define BACKEND_BUCKETS 1024
MAP(fl_ports_full, ARRAY, 0, __u32, __u64, BACKEND_BUCKETS);

/* The only timer. Writing this entry from user space would cancel it. */
MAP(fl_sweeper, ARRAY, 0, __u32, struct sweeper, 1);

MAP(fl_handover, ARRAY, 0, __u32, enum handover, 1);
MAP(fl_old_programs, PROG_ARRAY, 0, __u32, __u32, 4);
OLD_TABLE(fl_old_flows, struct flow);
OLD_TABLE(fl_old_flows_v1, struct flow_v1);
KEEP_IN_BTF(flow_v1);

INLINE struct flow_port *get_flow_port(__u32 port)
{
	return bpf_map_lookup_elem(&fl_flow_ports, &port);
}

INLINE struct flow_table *get_flow_table(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&fl_flow_table, &only);
}

INLINE struct flow_id *get_flow_id(__u32 id)
{
	return bpf_map_lookup_elem(&fl_flow_ids, &id);
}

INLINE enum handover get_handover(void)
{
	__u32 only = 0;
	const enum handover *handover = bpf_map_lookup_elem(&fl_handover, &only);

	return handover ? *handover : HANDOVER_NONE;
}
