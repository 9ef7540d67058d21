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

/* Entries take memory only once they exist. */
#define ON_DEMAND BPF_F_NO_PREALLOC
#define SIZED_BY_AGENT 1

MAP(fl_frontends, HASH, ON_DEMAND, struct frontend_key, struct frontend, SIZED_BY_AGENT);
MAP(fl_services, HASH, ON_DEMAND, __u32, struct service, SIZED_BY_AGENT);
MAP(fl_names, HASH, ON_DEMAND, __u32, struct service_name, SIZED_BY_AGENT);
MAP(fl_slots, HASH, ON_DEMAND, struct slot_key, struct endpoint, SIZED_BY_AGENT);
MAP(fl_backends, HASH, ON_DEMAND, struct backend_key, struct backend, SIZED_BY_AGENT);
MAP(fl_maglev, HASH, ON_DEMAND, struct maglev_key, struct maglev_part, SIZED_BY_AGENT);
/* loadBalancerSourceRanges, and the annotation's source ranges for all external frontends. */
MAP(fl_ranges, LPM_TRIE, ON_DEMAND, struct range_key, bool, SIZED_BY_AGENT);
MAP(fl_ext_ranges, LPM_TRIE, ON_DEMAND, struct range_key, bool, SIZED_BY_AGENT);
MAP(fl_ports, ARRAY, 0, __u32, struct port_use, 65536);
MAP(fl_port_ranges, LPM_TRIE, ON_DEMAND, struct port_block_key, struct port_block, SIZED_BY_AGENT);
MAP(fl_port_spans, ARRAY, 0, __u32, struct port_spans, 1);

MAP(fl_cluster_ips, HASH, ON_DEMAND, struct ip_addr, enum cluster_ip, SIZED_BY_AGENT);
MAP(fl_svc_cidrs, LPM_TRIE, ON_DEMAND, struct cidr_key, bool, 4096);
MAP(fl_svc_bounds, ARRAY, 0, __u32, struct service_bounds, 1);

/*
 * Names one state of the maps that a flow depends on. The agent sets it to 0 before it changes any
 * of them, and to a number that was never used once it is done.
 */
MAP(fl_version, ARRAY, 0, __u32, __u64, 1);

MAP(fl_settings, ARRAY, 0, __u32, struct settings, 1);
MAP(fl_addresses, HASH, ON_DEMAND, struct ip_addr, struct node_address, 65536);
MAP(fl_devices, HASH, ON_DEMAND, __u32, struct device, 16384);
MAP(fl_wiring, ARRAY, 0, __u32, struct wiring, 1);
/* The MAC addresses at which a bridge hands a frame to this node. */
MAP(fl_macs, HASH, ON_DEMAND, struct mac, bool, 16384);
MAP(fl_xdp_devices, HASH, ON_DEMAND, __u32, enum xdp_state, 1024);
MAP(fl_pod_cidrs, LPM_TRIE, ON_DEMAND, struct cidr_key, bool, 64);

/* By id. The one that this node signs with is also under SIGNING_KEY. */
#define SIGNING_KEY 0
MAP(fl_keys, HASH, ON_DEMAND, __u32, struct cluster_key, 16);

MAP(fl_affinity, LRU_HASH, 0, struct affinity_key, struct affinity, SIZED_BY_AGENT);
MAP(fl_datagrams, LRU_HASH, 0, struct datagram_key, struct datagram, SIZED_BY_AGENT);
MAP(fl_xdp_packets, PERCPU_ARRAY, 0, __u32, __u64, 1);
MAP(fl_drops, PERCPU_HASH, 0, enum drop_reason, __u64, 64);

/* The agent makes each Service's entry, and the programs count in it. */
MAP(fl_connections, HASH, ON_DEMAND, __u32, __u64, SIZED_BY_AGENT);

/* The programs add the entries of these two, and the agent removes those of backends that are gone.
 */
MAP(fl_loads, HASH, ON_DEMAND, struct target, __u64, SIZED_BY_AGENT);
MAP(fl_attempts, HASH, ON_DEMAND, struct target, struct attempts, SIZED_BY_AGENT);
/* The next turn of round-robin. */
MAP(fl_turns, LRU_HASH, 0, struct turn_key, __u32, SIZED_BY_AGENT);

/* The programs name suspects, and the agent takes them off the list and decides. */
MAP(fl_suspects, HASH, ON_DEMAND, struct backend_key, bool, 1024);
MAP(fl_ejected, HASH, ON_DEMAND, struct backend_key, struct ejection, SIZED_BY_AGENT);
/* The agent adds a target while it probes it, and the programs fill in its entry until that time.
 */
MAP(fl_heard, HASH, ON_DEMAND, struct target, struct heard, 32768);
MAP(fl_listen_until, ARRAY, 0, __u32, __u64, 1);

enum {
	MONITOR_LEASE,
	MONITOR_LOST
};
MAP(fl_monitor, ARRAY, 0, __u32, __u64, 2);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
} fl_events SEC(".maps");

/* What each socket dialled. It goes with the socket, so nothing leaks and nothing is evicted. */
MAP(fl_sockets, SK_STORAGE, ON_DEMAND, int, struct dialled, 0);

/* When the next refusal, and the next ICMP error, is due. */
MAP(fl_answer_times, ARRAY, 0, __u32, __u64, 2);

#define MAX_HEADERS 256        /* an IP header with its options or extension headers */
#define MAX_FRAGMENT_SIZE 4000 /* bpf_skb_adjust_room moves at most 4095 bytes */
#define MAX_ANSWER 512         /* bpf_csum_diff takes at most 512 bytes on Linux 6.1 */

struct scratch {
	__u8 answer[MAX_ANSWER];
	__u8 headers[MAX_HEADERS + 8];
	__u8 payload[65536 + 4096];
	__u32 crc; /* of as much of the payload as has been read */
	__u32 pad;
};

/* One entry for each CPU. A per-CPU map cannot hold a value this large. */
MAP(fl_scratch, ARRAY, 0, __u32, struct scratch, SIZED_BY_AGENT);

INLINE struct scratch *get_scratch(void)
{
	__u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&fl_scratch, &cpu);
}

INLINE const struct settings *get_settings(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&fl_settings, &only);
}

INLINE enum reply_path get_reply_path(void)
{
	const struct settings *settings = get_settings();

	return settings ? settings->reply_path : REPLY_PATH_DEVICE;
}

INLINE const struct wiring *get_wiring(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&fl_wiring, &only);
}

INLINE __u64 get_version(void)
{
	__u32 only = 0;
	const volatile __u64 *version = bpf_map_lookup_elem(&fl_version, &only);

	return version ? *version : 0;
}

INLINE const struct device *get_device(__u32 ifindex)
{
	return bpf_map_lookup_elem(&fl_devices, &ifindex);
}

INLINE const struct service *get_service(__u32 id)
{
	return bpf_map_lookup_elem(&fl_services, &id);
}

/* What --algorithm, or the Service's annotation, says. */
INLINE enum algorithm algorithm_of(const struct service *service)
{
	const struct settings *settings = get_settings();

	return settings && service ? service->algorithm ?: settings->algorithm : ALGORITHM_RANDOM;
}

INLINE const struct cluster_key *get_key(__u32 id)
{
	return bpf_map_lookup_elem(&fl_keys, &id);
}

INLINE const struct port_use *get_port_use(__u32 port)
{
	return bpf_map_lookup_elem(&fl_ports, &port);
}

INLINE bool is_declared_port(__u16 port, enum protocol protocol)
{
	const struct port_use *use = get_port_use(port);

	if (!use)
		return false;
	if (protocol == PROTOCOL_TCP)
		return use->tcp_frontend;
	return protocol == PROTOCOL_UDP ? use->udp_frontend : use->sctp_frontend;
}

INLINE bool may_be_in_port_range(__u16 port, enum protocol protocol)
{
	__u32 only = 0;
	const struct port_spans *spans = bpf_map_lookup_elem(&fl_port_spans, &only);

	if (!spans)
		return false;

	const struct port_span *span = protocol == PROTOCOL_TCP   ? &spans->tcp
	                               : protocol == PROTOCOL_UDP ? &spans->udp
	                                                          : &spans->sctp;

	return port <= span->last && port >= span->first;
}

/* False only if no frontend has the port. */
INLINE bool is_frontend_port(__u16 port, enum protocol protocol)
{
	return is_declared_port(port, protocol) || may_be_in_port_range(port, protocol);
}

INLINE bool may_be_in_service_range(const struct ip_addr *addr)
{
	__u32 only = 0, difference = 0;
	const struct service_bounds *all = bpf_map_lookup_elem(&fl_svc_bounds, &only);

	if (!all)
		return false;

	const struct address_bounds *bounds = is_ipv4(addr) ? &all->ipv4 : &all->ipv6;

#pragma unroll
	for (int i = 0; i < 4; i++)
		difference |= (WORDS(addr)[i] ^ WORDS(&bounds->addr)[i]) &
		              ~((__be32 *)bounds->free_bits)[i];
	return !difference;
}

INLINE bool is_node_address(const struct ip_addr *addr)
{
	struct ip_addr key = *addr;

	return bpf_map_lookup_elem(&fl_addresses, &key);
}
