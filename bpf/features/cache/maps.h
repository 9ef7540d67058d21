/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the agent tells the cache, and its counts. These maps exist whether or not it is on. */
#pragma once

#include "lib/maps.h"

struct fast_path {
	__u64 until; /* the agent renews this, as long as it looks after fl_fast_devices */
	bool udp;
	bool tcp; /* conntrack will take the segments that follow those it has missed */
	bool xdp_only;
	__u8 pad;
	__u32 generation; /* rises when a device changes, which ends every entry */
};

/* No packet is cached to or from a device that has no entry. */
struct fast_device {
	__u32 bridge; /* that it is a port of, or 0 */
	bool from;    /* nobody else has a tc program on the way in */
	bool past;    /* a bridge with nothing else on its egress: its port takes its place */
	bool peer;    /* the same for a pod's veth, and its other end */
	bool to;      /* nobody else has a tc program on the way out */
	bool tunnel;  /* a VXLAN device with nothing else on its egress */
	__u8 pad[3];
};

enum BYTE xdp_state {
	XDP_ON,
	XDP_NO_DRIVER,
	XDP_BUSY,
	XDP_NO_TRANSMIT,
};

MAP(fl_fast_path, ARRAY, 0, __u32, struct fast_path, 1);
MAP(fl_fast_devices, HASH, ON_DEMAND, __u32, struct fast_device, 16384);
MAP(fl_xdp_devices, HASH, ON_DEMAND, __u32, enum xdp_state, 1024);
MAP(fl_fast_packets, PERCPU_ARRAY, 0, __u32, __u64, 1);
MAP(fl_xdp_packets, PERCPU_ARRAY, 0, __u32, __u64, 1);

/*
 * The cache's values of skb->tc_index, which outlasts routing, NAT and cloning. A *stamp* is the
 * index in fl_stamped of what a packet looked like at ingress. A VXLAN device moves it to the
 * second range.
 */
#define FIRST_STAMP 0x8000
#define STAMPS 4096
#define FIRST_WRAPPED_STAMP (FIRST_STAMP + STAMPS)
#define FALSE_FIN (FIRST_WRAPPED_STAMP + STAMPS)
#define REQUEUED_RESET (FALSE_FIN + 1)
#define DRAIN_MARKER (FALSE_FIN + 2)

INLINE bool is_cache_index(__u32 tc_index)
{
	return tc_index >= FIRST_STAMP && tc_index <= DRAIN_MARKER;
}
