/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The packet path. tc ingress decides where a packet for a frontend goes, and writes that as a tag.
 * The packet itself is never changed or dropped here, so the node's firewall, IPsec policy and
 * routing see it as they would under kube-proxy.
 */
#pragma once

#include "lb/frontend.h"
#include "lb/heal.h"
#include "packet/parse.h"

#define VLAN_ID 0x0fff

/* NULL for a frame that is for another host, or for a VLAN or macvlan with a hook of its own. */
INLINE const struct device *receiving_device(struct __sk_buff *skb)
{
	const struct device *device = look_up_index(&fl_devices, skb->ifindex);

	if (!device || (skb->vlan_present && (skb->vlan_tci & VLAN_ID)))
		return NULL;
	/* On a bridge's port, frames for the bridge's own address are for "another host" too. */
	if (skb->pkt_type == PACKET_OTHERHOST && device->bridge_port)
		return device;
	return skb->pkt_type == PACKET_HOST ? device : NULL;
}

/* `flow` is what was remembered for a UDP datagram's tuple, if anything. */
INLINE __u32 decide(struct __sk_buff *skb, const struct tuple *dialled, struct udp_flow *flow,
                    __u64 version)
{
	struct search search = {};
	const struct frontend *frontend = &search.frontend;

	/* DNAT comes before the kernel's check for martians, and would open localhost to the LAN.
	 */
	if (is_loopback(&dialled->dst) || !find_frontend(dialled, &search))
		return NO_TAG;

	const struct device *device = receiving_device(skb);

	if (!device)
		return NO_TAG;
	if (yields_to_listener(dialled, frontend)) {
		if (has_listener(skb, dialled))
			return NO_TAG;
		/* A listener may come with no change to the maps, so each datagram is checked. */
		version = 0;
	}

	bool udp = dialled->protocol == PROTOCOL_UDP;
	enum drop_reason reason = check_source(dialled, frontend);

	if (reason)
		return tag_drop(reason, dialled, frontend) | (udp ? TAG_ZONE : 0);
	if (flow && udp_backend_valid(flow, frontend)) {
		flow->checked = version;
		return flow->tag;
	}
	if (flow)
		forget_udp_flow(dialled);

	struct request request = {dialled, frontend, locate_client(dialled, device),
	                          flow ? EVENT_MOVE : EVENT_FLOW};

	if (udp)
		return open_udp_flow(&request, version);

	struct pick pick = {.draw = bpf_get_prandom_u32()};

	return tag_new_flow(&request, &pick);
}

/*
 * An ICMP error from the client's side quotes a reply, and conntrack finds that flow only in its
 * zone. With no tag, the backend would never learn the path MTU.
 */
INLINE __u32 tag_icmp_error(struct __sk_buff *skb, struct packet *pkt)
{
	if (!parse_quoted_reply(skb, pkt) || pkt->tuple.protocol != PROTOCOL_UDP)
		return NO_TAG;

	const struct udp_flow *flow = look_up_udp_flow(&pkt->tuple);

	return flow ? flow->tag : NO_TAG;
}

/* TCP and SCTP need a tag only on their first packet. Conntrack knows the rest. */
INLINE __u32 tag_packet(struct __sk_buff *skb)
{
	struct packet pkt = {};

	if (!parse_ip(skb, &pkt))
		return NO_TAG;
	if (!may_open_flow(skb, &pkt))
		return is_icmp_error(skb, &pkt) ? tag_icmp_error(skb, &pkt) : NO_TAG;
	if (!parse_ports(skb, &pkt) || !is_frontend_port(&pkt.tuple))
		return NO_TAG;

	/* Read before the maps, so that a flow is never marked as checked against newer ones. */
	__u64 version = get_version();
	struct udp_flow *flow =
	        pkt.tuple.protocol == PROTOCOL_UDP ? find_udp_flow(&pkt.tuple) : NULL;

	if (flow && version && flow->checked == version)
		return flow->tag;
	return decide(skb, &pkt.tuple, flow, version);
}

INLINE int serve_ingress(struct __sk_buff *skb)
{
	__u32 tag = tag_packet(skb);

	/* This also clears a tag that we did not write. */
	if (tag || is_tag(skb->priority))
		skb->priority = tag;
	/* Other programs on the device still run. */
	return TC_ACT_UNSPEC;
}
