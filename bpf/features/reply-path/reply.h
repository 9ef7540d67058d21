/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * At a NIC's egress: sends a reply back the way that its request came.
 *
 * The reply has been through routing, the firewall and NAT by now. One that IPsec or a tunnel
 * carries is inside another packet here, matches no flow, and is left alone.
 */
#pragma once

#include "features/reply-path/flow.h"
#include "features/reply-path/maps.h"
#include "features/reply-path/route.h"
#include "packet/segment.h"

#define LEAVE_AS_ROUTED TC_ACT_UNSPEC

/* The kernel sends a datagram's fragments in order, so the first one leaves a note for the rest. */
INLINE const struct arrival *find_arrival(struct __sk_buff *skb, struct packet *pkt)
{
	bool has_transport_header = parse_ip(skb, pkt);
	struct tuple datagram = pkt->tuple;
	bool fragment = parse_datagram_id(skb, &datagram);

	if (!has_transport_header)
		return fragment ? look_up_held(&fl_at_arrivals, &datagram) : NULL;

	const struct arrival *arrival =
	        parse_reply(skb, pkt) ? look_up_held(&fl_at_arrivals, &pkt->tuple) : NULL;
	void *arrivals = fragment ? look_up_index(&fl_at_arrivals, 0) : NULL;

	if (arrivals && arrival) {
		struct arrival copy = *arrival;

		bpf_map_update_elem(arrivals, &datagram, &copy, BPF_ANY);
	} else if (arrivals) {
		bpf_map_delete_elem(arrivals, &datagram);
	}
	return arrival;
}

/*
 * Linux 6.1 cannot look a route up by mark. But a reply that is not on its way to the main table's
 * next hop has had its route picked by a rule.
 */
INLINE bool follows_main_table(struct __sk_buff *skb, const struct tuple *reply)
{
	struct bpf_fib_lookup route;
	struct macs macs;

	return find_main_route(skb, reply, &route) && route.ifindex == skb->ifindex &&
	       !bpf_skb_load_bytes(skb, 0, &macs, sizeof(macs)) && same_mac(macs.dst, route.dmac);
}

/* Nothing fragments a packet after this hook. */
INLINE bool fits(struct __sk_buff *skb, const struct packet *pkt, __u32 ifindex)
{
	/* For segments this is a lower bound: UDP's header is the shortest. */
	__u32 length = skb->gso_size ? pkt->offset + UDP_HEADER_BYTES + skb->gso_size
	                             : skb->len - ETH_HLEN;

	return !bpf_check_mtu(skb, ifindex, &length, 0, 0);
}

INLINE int send_to_next_hop(const struct bpf_fib_lookup *route)
{
	struct bpf_redir_neigh hop = {.nh_family = route->family};

	__builtin_memcpy(hop.ipv6_nh, route->ipv6_dst, sizeof(hop.ipv6_nh));
	return bpf_redirect_neigh(route->ifindex, &hop, sizeof(hop), 0);
}

INLINE int send_to_sender(struct __sk_buff *skb, const struct arrival *arrival)
{
	if (bpf_skb_store_bytes(skb, 0, &arrival->reply, sizeof(arrival->reply), 0) ||
	    arrival->ifindex == skb->ifindex)
		return LEAVE_AS_ROUTED;
	return bpf_redirect(arrival->ifindex, 0);
}

/* A reply that this redirects comes here again, on the right NIC, and then goes on. */
SUBPROG int steer_reply(struct __sk_buff *skb)
{
	struct packet pkt = {};
	struct bpf_fib_lookup route;
	/* A tagged frame has been through the hook of its VLAN device. */
	const struct arrival *found = skb->vlan_present ? NULL : find_arrival(skb, &pkt);

	if (!found)
		return LEAVE_AS_ROUTED;

	struct arrival arrival = *found;
	/* NULL if the NIC has gone, or is down. */
	const struct reply_nic *nic = get_reply_nic(arrival.ifindex);

	if (!nic || (arrival.ifindex == skb->ifindex && !nic->to_sender) ||
	    !fits(skb, &pkt, arrival.ifindex))
		return LEAVE_AS_ROUTED;
	if (nic->to_sender)
		return send_to_sender(skb, &arrival);
	if (!follows_main_table(skb, &pkt.tuple))
		return LEAVE_AS_ROUTED;
	if (find_route_out_of(skb, &pkt.tuple, arrival.ifindex, &route))
		return send_to_next_hop(&route);
	return send_to_sender(skb, &arrival);
}
