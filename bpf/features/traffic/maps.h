/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What is counted of each Service's traffic. Times are nanoseconds on the monotonic clock.
 *
 *   count.h  adds to the counts              sockets.h  the socket path, and the node's TCP
 *   sweep.h  what the agent prompts          packets.h  the packet path, and the cache
 *   flows.h  the entries of the packet path  tcp.h      a connection there
 *   syns.h   the SYNs that wait there
 */
#pragma once

#include "lib/maps.h"
#include "packet/parse.h"

/* src/features/traffic/maps.ts has the upper bound of each. */
#define HANDSHAKE_BUCKETS 11

/*
 * A key of fl_traffic is a backend's id, or a service id with WHOLE_PORT. The agent writes the
 * entries that have BY_TABLE too, from the nftables table's counters.
 */
#define WHOLE_PORT 0x80000000
#define BY_TABLE 0x40000000

/* With no id and no endpoint if there is no backend, or the slots pick it. */
struct counted_backend {
	struct backend_key key;
	__u32 id;
};

/* Bytes are those of the payload. */
struct traffic {
	struct backend_key backend;
	__u64 connections; /* that were given a backend */
	__u64 refused, timeout, no_backend, denied;
	__u64 sent, received;
	__u64 sent_carried, received_carried; /* how much of a backend's bytes its port has */
	__u64 handshake_time;
	__u64 handshakes[HANDSHAKE_BUCKETS];
};

/* A new connection, from its pick until its outcome is counted. */
struct attempt {
	struct tuple dialled;
	struct counted_backend backend;
	__u32 outcome; /* a whole word, so that two CPUs can race for it */
	__u64 started;
	enum event_kind kind;
	enum origin origin;
	__u8 pad[6];
};

/* Whether a sweep has found a socket. */
enum BYTE sighting {
	SIGHTING_NONE,
	SIGHTING_FOUND,
	SIGHTING_HIDDEN,    /* as in a pod with no device on the node. It counts when it closes */
	SIGHTING_CONNTRACK, /* by the agent, when counting began. `dialled` has its backend */
};

/* A socket of a pod or the node. */
struct followed_socket {
	struct attempt attempt;
	__u64 sent, received;     /* how much of the socket's own counts has been counted */
	struct frontend frontend; /* only if connect() left it to the slots */
	__s32 netns;              /* by the node's id for it, or -1 for the node's own */
	enum sighting sighting;
	__u8 pad[7];
};

enum BYTE phase {
	PHASE_OPENING,
	PHASE_OPEN,
	PHASE_ENDING, /* or UDP, whose end no packet shows */
};

/* One direction of a flow on the packet path, by the tuple with which its packets arrive. */
struct followed_flow {
	struct attempt attempt;
	struct tuple other;   /* the key of the other direction */
	__u64 seen;           /* 0 if a packet has come since the last sweep */
	__u64 sent, received; /* since the last sweep */
	__u32 sequence;       /* of the SYN. With `by_acks`, what the client last acknowledged */
	__u32 counted_until;  /* the sequence number after the last segment */
	enum phase phase;
	bool from_backend;
	bool by_acks; /* the backend's packets pass no hook */
	__u8 pad[5];
};

/*
 * Spares most segments a lookup in fl_followed. By a hash of two addresses, it has the number of
 * the last sweep in which they had an entry there.
 */
struct address_pairs {
	__u8 sweep_by_hash[16384];
};

#define LAST_SYNS 256

struct waiting_syn {
	__u32 ack; /* 0 once it has its answer */
	struct tuple dialled;
};

/* The TCP segment at hand. It is followed once it has its tag, when the stack has room again. */
struct noted_segment {
	struct packet packet;
	struct tcp_start tcp;
	bool waits;
	/* For a SYN. It has a backend unless there is a reason. */
	enum origin origin;
	__u8 pad[2];
	enum drop_reason reason;
	struct counted_backend backend;
};

/* Only the agent turns it on, once it has made room and attached sock_ops. */
MAP(fl_traffic_on, ARRAY, 0, __u32, bool, 1);
/* `fairlead top` and `monitor` ask for that until this time. */
MAP(fl_traffic_till, ARRAY, 0, __u32, __u64, 1);
GROWING_MAP(fl_traffic, fl_at_traffic, HASH, ON_DEMAND, __u32, struct traffic, 131072);
GROWING_MAP(fl_followed, fl_at_followed, HASH, ON_DEMAND, struct tuple, struct followed_flow,
            262144);
/* From the number that will acknowledge a SYN to what its client dialled. */
GROWING_MAP(fl_syns, fl_at_syns, LRU_HASH, 0, __u32, struct tuple, 32768);
/* By the socket's cookie. Those that the agent lists have the highest bit. */
GROWING_MAP(fl_conns, fl_at_conns, HASH, ON_DEMAND, __u32, struct followed_socket, 262144);

MAP(fl_last_syns, ARRAY, 0, __u32, struct waiting_syn, LAST_SYNS);
MAP(fl_sweep_number, ARRAY, 0, __u32, __u32, 1);
MAP(fl_pairs, ARRAY, 0, __u32, struct address_pairs, 1);

/* The stack has no room for these values. The first stays zero. */
MAP(fl_no_traffic, ARRAY, 0, __u32, struct traffic, 1);
MAP(fl_next_flow, PERCPU_ARRAY, 0, __u32, struct followed_flow, 1);
MAP(fl_segment, PERCPU_ARRAY, 0, __u32, struct noted_segment, 1);

INLINE bool is_collecting(void)
{
	const bool *on = look_up_index(&fl_traffic_on, 0);

	return on && *on;
}
