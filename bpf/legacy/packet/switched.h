/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Tells the frames that the node only switches from those that it sends, routes or receives. */
#pragma once

#include "packet/fib.h"

/* A bridge may take a new port's MAC address while the agent is down. Routes back show it. */
SUBPROG bool is_answered_from(struct __sk_buff *skb, const struct packet *pkt,
                              const struct mac *mac)
{
	struct bpf_fib_lookup fib;
	struct tuple back;

	if (!pkt || !mac)
		return false;
	reverse(&back, &pkt->tuple, HOOK_EGRESS);
	make_unspecified(&back.src);
	return look_up_real_route(skb, &back, 1, 0, 0, &fib) == BPF_FIB_LKUP_RET_SUCCESS &&
	       same_mac(fib.smac, mac->octets);
}

/* A bridge takes frames for several MAC addresses, and its port knows only its own. */
INLINE bool is_for_other_host(struct __sk_buff *skb, const struct packet *pkt,
                              const struct device *device, bool matters)
{
	struct mac to;

	if (!device->bridge_port)
		return skb->pkt_type != PACKET_HOST;
	if (!load(skb, offsetof(struct ethhdr, h_dest), &to, sizeof(to)))
		return true;
	return !bpf_map_lookup_elem(&fl_macs, &to) && !(matters && is_answered_from(skb, pkt, &to));
}

/* What a pod sends by a macvlan crosses the egress hook of the device below that. */
INLINE bool is_from_other_host(struct __sk_buff *skb, const struct packet *pkt,
                               const struct device *device)
{
	struct mac from;

	if (device->headerless || device->role == ROLE_LOOPBACK || skb->ingress_ifindex ||
	    !load(skb, offsetof(struct ethhdr, h_source), &from, sizeof(from)))
		return false;
	return !same_mac(from.octets, device->mac.octets) && !is_node_address(&pkt->tuple.src);
}

/* `matters` is for a packet that would be translated, and so is worth a route lookup. */
SUBPROG bool is_switched(struct __sk_buff *skb, const struct packet *pkt, bool matters)
{
	const struct device *device = get_device(skb->ifindex);

	if (!pkt || !device)
		return false;
	return pkt->tuple.hook == HOOK_INGRESS ? is_for_other_host(skb, pkt, device, matters)
	                                       : is_from_other_host(skb, pkt, device);
}
