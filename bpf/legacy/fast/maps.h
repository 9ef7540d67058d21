/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The fast path's maps. docs/architecture.md has its rules. */
#pragma once

#include "lib/hash.h"
#include "lib/maps.h"

/* All of an arriving packet that we or the stack may go by. It must match to be treated alike. */
struct signature {
	struct tuple tuple;
	__u32 ifindex; /* for a bridge, the port */
	__u32 mark;
	__u8 macs[2 * ETH_ALEN];
	__u8 ttl;
	__u8 dscp;
	bool translated; /* by a hook before this one */
	__u8 pad;
} __attribute__((aligned(8)));

/* A packet as it came to the ingress hook. */
struct arrival {
	__u64 skb; /* its address */
	struct signature signature;
	struct tuple forwarded; /* as the hook left it */
	__u64 time;
	__u64 version;
	__u32 slot;
	__u32 length; /* on the wire */
	__u32 hash;
	bool may_learn;
	__u8 pad[3];
};

/* How a shortcut's packets reach their device. See drain.h. */
enum BYTE delivery {
	DELIVERY_TRANSMIT,
	DELIVERY_BEFORE_DRAIN,
	DELIVERY_DRAINING,
	DELIVERY_INTO_POD,
};

/* What our two hooks and the stack between them did with a packet. */
struct shortcut {
	struct signature signature;
	__u64 until;
	__u64 used;
	__u64 version;
	__u32 longest; /* of the packets that the stack passed whole */
	__u32 ifindex;
	__u32 mark;
	__u32 priority;
	__u8 macs[2 * ETH_ALEN];
	bool routed; /* the TTL went down by one */
	enum delivery delivery;
	bool queued;  /* a packet has entered the backlog behind the drain marker */
	__u8 packets; /* before the drain */
	__u8 lessons; /* how many packets in a row it was learnt from */
	__u8 pad[7];
	struct tuple forwarded; /* between the hooks */
	struct tuple delivered;
};

struct segment {
	__u32 end; /* the sequence number that follows it */
	__u32 ack;
};

/* A shortcut may lead to any device that has an entry. These say what else it may do. */
struct fast_device {
	__u32 bridge; /* that it is a port of, or 0 */
	bool from;
	bool past; /* a bridge with nothing else on its egress: its port may take its place */
	bool peer; /* the same for a pod's veth, and its other end */
	__u8 pad;
};

struct fast_path {
	__u64 until; /* the agent renews this, as long as it looks after fl_fast_devices */
	bool udp;
	bool tcp; /* conntrack will take the segments that follow those it has missed */
	__u8 pad[6];
};

/* A packet's slot follows from its tuple. Each CPU learns for itself, so nothing needs a lock. */
MAP(fl_shortcuts, PERCPU_ARRAY, 0, __u32, struct shortcut, SIZED_BY_AGENT);
#define SHORTCUTS 4096

/* The packets that are on their way through the stack, by address. A NIC brings up to 64 at once.
 */
#define ARRIVALS 128
MAP(fl_arrivals, PERCPU_ARRAY, 0, __u32, struct arrival, ARRIVALS);

/* The last segment of the TCP that conntrack misses, by the tuple that it sees. See missed.h. */
MAP(fl_shortened, LRU_HASH, 0, struct tuple, struct segment, SIZED_BY_AGENT);

MAP(fl_fast_devices, HASH, ON_DEMAND, __u32, struct fast_device, 16384);
MAP(fl_fast_path, ARRAY, 0, __u32, struct fast_path, 1);
MAP(fl_fast_packets, PERCPU_ARRAY, 0, __u32, __u64, 1);
/* Holds fl_fast_ingress and fl_fast_egress, by hook, while the fast path is on. */
MAP(fl_fast_hooks, PROG_ARRAY, 0, __u32, __u32, 2);

INLINE __u32 slot_of(const struct tuple *tuple)
{
	return hash_tuple(0, tuple, tuple->sport, 0) % SHORTCUTS;
}

INLINE struct shortcut *get_shortcut(__u32 slot)
{
	return bpf_map_lookup_elem(&fl_shortcuts, &slot);
}

INLINE const struct fast_device *get_fast_device(__u32 ifindex)
{
	return bpf_map_lookup_elem(&fl_fast_devices, &ifindex);
}
