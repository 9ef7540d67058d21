/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Stops packets for the Service range that no frontend takes. Sent on, they would circle between
 * the node and a router that has a route for the range.
 *
 * | the packet                       | for a ClusterIP of ours | for an address of no Service |
 * |----------------------------------|-------------------------|------------------------------|
 * | a SYN, an INIT or UDP            | is refused as it leaves | is dropped as it leaves      |
 * | the same, from an outside client | is refused at once      | is dropped as it leaves      |
 * | a ping                           | is dropped as it leaves | is dropped as it leaves      |
 * | any other that came by an uplink | is dropped as it leaves | is dropped as it leaves      |
 *
 * By the time that a packet leaves, netfilter and the node's sockets have taken what is theirs. Any
 * other packet of a pod or the node may be a reply, and passes. A UDP reply has a flow (reserve.h).
 */
#pragma once

#include "lb/client.h"
#include "lb/frontend.h"

/* Why a new connection to the address fails if no frontend has it. DROP_NONE if it is not ours. */
SUBPROG enum drop_reason look_up_service_range(const struct ip_addr *addr)
{
	if (!addr || !may_be_in_service_range(addr) || is_node_address(addr))
		return DROP_NONE;

	struct cidr_key key = {128, *addr};
	const enum cluster_ip *cluster_ip = bpf_map_lookup_elem(&fl_cluster_ips, &key.addr);

	if (cluster_ip)
		return *cluster_ip == CLUSTER_IP_SERVED ? DROP_UNDECLARED_PORT : DROP_NONE;
	return bpf_map_lookup_elem(&fl_svc_cidrs, &key) ? DROP_UNALLOCATED_ADDRESS : DROP_NONE;
}

/* For a packet that could open a flow, and is for no frontend. */
SUBPROG enum drop_reason why_stop_opening(struct __sk_buff *skb, const struct packet *pkt)
{
	if (!pkt)
		return DROP_NONE;

	enum drop_reason reason = look_up_service_range(&pkt->tuple.dst);

	if (pkt->tuple.hook == HOOK_EGRESS)
		return skb->ifindex == LOOPBACK_IFINDEX ? DROP_NONE : reason;

	/* The node's firewall may not let an outside client's packet get as far as egress. */
	const struct device *device =
	        reason == DROP_UNDECLARED_PORT ? get_device(skb->ifindex) : NULL;

	return device && origin_of(pkt, device) == ORIGIN_OUTSIDE ? reason : DROP_NONE;
}

/* A process may listen on an address that a local route gives the node, and no device has. */
SUBPROG bool is_for_listener(struct __sk_buff *skb, const struct packet *pkt)
{
	return pkt && pkt->tuple.hook == HOOK_INGRESS && has_listener(skb, &pkt->tuple);
}

/* The verdict on a packet that has no flow and can open none, at egress. */
SUBPROG int stop_if_stray(struct __sk_buff *skb, const struct packet *pkt)
{
	const struct device *from = get_device(skb->ingress_ifindex),
	                    *to = get_device(skb->ifindex);
	bool in_transit = from && from->role == ROLE_UPLINK;

	if (!pkt || opens(pkt) || !to || to->role != ROLE_UPLINK ||
	    !(in_transit || pkt->echo_request) || is_switched(skb, pkt, false))
		return NEXT;

	enum drop_reason reason = look_up_service_range(&pkt->tuple.dst);

	if (!reason)
		return NEXT;
	return drop(pkt, reason == DROP_UNDECLARED_PORT ? DROP_NO_FLOW : reason);
}

/* For a packet that is not ours. Its length is 0 unless its addresses have been read. */
INLINE int pass_unless_stray(struct __sk_buff *skb, const struct packet *pkt, enum hook hook)
{
	return hook == HOOK_EGRESS && pkt->length && RARE(may_be_in_service_range(&pkt->tuple.dst))
	               ? stop_if_stray(skb, pkt)
	               : NEXT;
}
