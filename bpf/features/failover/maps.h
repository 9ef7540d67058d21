/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What failover's programs and the agent tell each other. Times are on the monotonic clock, or 0.
 */
#pragma once

#include "lib/maps.h"

/* A backend, whatever its Service. A whole host has no port and no protocol. */
struct target {
	struct ip_addr addr;
	__u16 port;
	enum protocol protocol;
	__u8 pad;
};

/* How a backend has met this node's clients. */
struct attempts {
	__u64 answered_at;
	__u64 failing_since; /* the first of the unanswered attempts */
	__u64 error_at;      /* the last ICMP error that said it was unreachable */
	__u32 unanswered;    /* since its last answer. The count stops at SUSPECT_AFTER */
	__u32 service;       /* of the last attempt */
};

/* When the last packets came from a target that the agent listens for. */
struct heard {
	__u64 served_at;  /* of a whole host: any packet */
	__u64 refused_at; /* a reset, or an ICMP error from its own address */
};

enum BYTE cause {
	CAUSE_SILENT,
	CAUSE_REFUSED,
	CAUSE_DEAD_NODE,
};

struct ejection {
	__u64 since;
	__u64 until;
	enum cause cause;
	bool from_cluster_set;
	bool from_local_set;
	bool lasting; /* it has failed a second check too, so its UDP flows move */
	__u8 pad[4];
};

/* Whether a Service has failover. */
MAP(fl_failover_on, ARRAY, 0, __u32, bool, 1);
MAP(fl_attempts, HASH, ON_DEMAND, struct target, struct attempts, SIZED_BY_AGENT);
MAP(fl_suspects, HASH, ON_DEMAND, struct backend_key, bool, 1024);
MAP(fl_ejected, HASH, ON_DEMAND, struct backend_key, struct ejection, SIZED_BY_AGENT);
MAP(fl_heard, HASH, ON_DEMAND, struct target, struct heard, 32768);
MAP(fl_listen_until, ARRAY, 0, __u32, __u64, 1);

INLINE struct target target_of(const struct endpoint *backend, enum protocol protocol)
{
	return (struct target){backend->addr, backend->port, protocol, 0};
}
