/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A packet can cross several of our hooks, as between a bridge and its port, or a macvlan and the
 * device below it. Once translated, its tuple could pass for someone else's there. So it says what
 * was done to it in tc_index, since firewalls and routing rules have claimed skb->mark.
 */
#pragma once

#include "packet/parse.h"

/* It was sent to such a hook, or has passed an egress hook. */
#define HANDLED(hook) (0xfa10 + (hook))
/* It is translated, and is to be fragmented at the egress of the device that it leaves by. */
#define TO_FRAGMENT 0xfa12
/* It has passed an ingress hook, and may go on to a device above that one. */
#define PASSED_UP 0xfa13
/* It is a copy, which is to become a note at the egress of the device that it leaves by. */
#define TO_NOTE 0xfa14
/* It is a copy, which the fast path has sent through the backlog queue. See fast/drain.h. */
#define DRAIN_MARKER 0xfa15
/* It is for conntrack alone. See fast/reset.h. */
#define FALSE_FIN 0xfa16

INLINE void mark_passed(struct __sk_buff *skb, enum hook hook)
{
	skb->tc_index = hook == HOOK_INGRESS ? PASSED_UP : HANDLED(HOOK_EGRESS);
}

/* At a tunnel, the mark is that of the outer packet. */
INLINE bool is_tunnel(__u32 ifindex)
{
	const struct device *device = get_device(ifindex);

	return device && device->tunnel;
}

/* Keeps the mark for the next hook of the same direction, and takes it off at any other. */
INLINE bool was_handled(struct __sk_buff *skb, struct packet *pkt)
{
	enum hook hook = pkt->tuple.hook;
	__u32 mark = skb->tc_index;

	pkt->marked =
	        mark == HANDLED(HOOK_INGRESS) || mark == HANDLED(HOOK_EGRESS) || mark == PASSED_UP;
	if (!pkt->marked)
		return false;
	if (mark == HANDLED((__u32)hook) ||
	    (mark == PASSED_UP && hook == HOOK_INGRESS && !is_tunnel(skb->ifindex))) {
		mark_passed(skb, hook);
		return true;
	}
	skb->tc_index = 0;
	return false;
}
