/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Where a new flow's client is, and whether it may begin a flow at this device. */
#pragma once

#include "packet/send.h"
#include "packet/switched.h"

INLINE bool is_forwarded(struct __sk_buff *skb, const struct packet *pkt)
{
	return pkt->tuple.hook == HOOK_EGRESS && skb->ingress_ifindex;
}

INLINE enum origin origin_of(const struct packet *pkt, const struct device *device)
{
	struct cidr_key source = {128, pkt->tuple.src};

	if (pkt->tuple.hook == HOOK_EGRESS)
		return ORIGIN_NODE;
	if (device->clients_are_pods || bpf_map_lookup_elem(&fl_pod_cidrs, &source))
		return ORIGIN_POD;
	return ORIGIN_OUTSIDE;
}

INLINE bool came_in_hooked(struct __sk_buff *skb, const struct packet *pkt)
{
	const struct device *device = get_device(skb->ingress_ifindex);

	/* A bridge does not tell which port it was. */
	return pkt->marked || (device && device->role != ROLE_POD_BRIDGE);
}

/* The device that a client counts as coming in by, and that its replies leave by. */
INLINE __u32 arrival_device(struct __sk_buff *skb, const struct device *device)
{
	return device->role == ROLE_UPLINK_PORT && device->stands_for ? device->stands_for
	                                                              : skb->ifindex;
}

/* Whether a flow may begin with this packet at this device. Starts its translation. */
SUBPROG bool start_translation(struct __sk_buff *skb, const struct packet *pkt,
                               struct translation *t)
{
	const struct device *device = get_device(skb->ifindex);

	if (!pkt || !t || !device)
		return false;
	if (pkt->tuple.hook == HOOK_EGRESS) {
		/* The bridge itself has seen whatever this node sends to a port. */
		if (device->bridge_port)
			return false;
	} else {
		/* On a port, frames for the bridge's own address are for "another host" too. */
		bool for_us = skb->pkt_type == PACKET_HOST ||
		              (device->bridge_port && skb->pkt_type == PACKET_OTHERHOST);

		if (!for_us || !is_unicast(&pkt->tuple.src))
			return false;
	}
	*t = (struct translation){
	        .to = pkt->tuple,
	        .ifindex = arrival_device(skb, device),
	        .pod_device = pkt->tuple.hook == HOOK_INGRESS && device->role == ROLE_POD,
	};
	t->to.hook = pkt->tuple.hook == HOOK_INGRESS || skb->ifindex == LOOPBACK_IFINDEX
	                     ? HOOK_EGRESS
	                     : HOOK_INGRESS;
	return true;
}

/* Fills in what only a packet that does get a flow should pay for. */
SUBPROG bool describe_client(struct __sk_buff *skb, const struct packet *pkt, struct translation *t)
{
	const struct device *device = get_device(skb->ifindex);

	if (!pkt || !t || !device)
		return false;
	t->origin = origin_of(pkt, device);
	read_reply_macs(skb, pkt, t->reply_macs);
	return true;
}
