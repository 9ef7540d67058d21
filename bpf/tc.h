/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The packet path. tc ingress decides where a packet for a frontend goes, and writes that as a tag.
 * The packet itself is never changed or dropped here, so the node's firewall, IPsec policy and
 * routing see it as they would under kube-proxy.
 */
#pragma once

#include "lb/frontend.h"
#include "lb/heal.h"
#include "lb/lease.h"
#include "packet/parse.h"

INLINE __u32 tag_known_flow(struct __sk_buff *skb, const struct tuple *dialled,
                            const struct udp_flow *flow)
{
	if (flow->features)
		seam_datagram(skb, dialled, flow);
	return flow->tag;
}

SUBPROG bool is_for_listener(struct __sk_buff *skb, const struct tuple *dialled)
{
	return dialled && has_listener(skb, dialled);
}

/* `flow` is what was remembered for a UDP datagram's tuple, if anything. */
INLINE __u32 decide(struct __sk_buff *skb, const struct tuple *dialled, struct udp_flow *flow,
                    __u64 version)
{
	struct frontend found = {};
	const struct frontend *frontend = &found;

	/* DNAT comes before the kernel's check for martians, and would open localhost to the LAN.
	 */
	if (is_loopback(&dialled->dst) || !look_up_frontend(dialled, &found))
		return NO_TAG;

	const struct device *device = receiving_device(skb);

	if (!device)
		return NO_TAG;
	if (yields_to_listener(dialled, frontend)) {
		if (is_for_listener(skb, dialled))
			return NO_TAG;
		/* A listener may come with no change to the maps, so each datagram is checked. */
		version = 0;
	}

	bool udp = dialled->protocol == PROTOCOL_UDP;
	enum drop_reason reason = check_source(dialled, frontend);

	if (reason) {
		seam_flow_stopped(dialled, frontend->service, reason);
		return tag_drop(reason, dialled, frontend) | (udp ? TAG_ZONE : 0);
	}
	if (flow && udp_backend_valid(flow, frontend)) {
		flow->checked = version;
		return tag_known_flow(skb, dialled, flow);
	}
	if (flow)
		forget_udp_flow(dialled);

	struct request request = {skb, dialled, frontend, locate_client(dialled, device),
	                          flow ? EVENT_MOVE : EVENT_FLOW};
	/* For UDP the draw is a hash, so that two CPUs which race on a new flow agree. */
	struct pick pick = {.draw = udp ? hash_flow(dialled) : bpf_get_prandom_u32()};
	__u32 tag = tag_new_flow(&request, &pick) | (udp ? TAG_ZONE : 0);

	if (udp && names_backend(tag))
		remember_udp_flow(dialled, &pick, tag, version);
	return tag;
}

/*
 * An ICMP error from the client's side quotes a reply, and conntrack finds that flow only in its
 * zone. With no tag, the backend would never learn the path MTU.
 */
SUBPROG __u32 tag_icmp_error(struct __sk_buff *skb, struct packet *pkt)
{
	if (!pkt || !parse_quoted_reply(skb, pkt) || pkt->tuple.protocol != PROTOCOL_UDP)
		return NO_TAG;

	struct tuple dialled = pkt->tuple;
	const struct udp_flow *flow = look_up_udp_flow(&dialled);

	return flow ? flow->tag : NO_TAG;
}

/* TCP and SCTP need a tag only on their first packet. Conntrack knows the rest. */
INLINE __u32 tag_packet(struct __sk_buff *skb)
{
	struct packet pkt = {};

	if (!parse_ip(skb, &pkt))
		return NO_TAG;

	bool opens = may_open_flow(skb, &pkt);

	if (pkt.tcp_flags)
		seam_segment_read(skb, &pkt);
	if (!opens && is_icmp_error(skb, &pkt)) {
		seam_error_read(skb, &pkt);
		return tag_icmp_error(skb, &pkt);
	}
	if (!opens || !parse_ports(skb, &pkt) || !is_frontend_port(&pkt.tuple))
		return NO_TAG;

	/* Read before the maps, so that a flow is never marked as checked against newer ones. */
	__u64 version = get_version();
	struct udp_flow *flow =
	        pkt.tuple.protocol == PROTOCOL_UDP ? find_udp_flow(&pkt.tuple) : NULL;

	if (flow && version && flow->checked == version) {
		seam_datagram_tagged(skb, &pkt, flow);
		return tag_known_flow(skb, &pkt.tuple, flow);
	}

	__u32 tag = decide(skb, &pkt.tuple, flow, version);

	if ((tag & TAG_ZONE) && names_backend(tag))
		seam_datagram_tagged(skb, &pkt, NULL);
	return tag;
}

SUBPROG int write_tag(struct __sk_buff *skb)
{
	__u32 tag = tag_packet(skb) ?: check_lease(skb);

	/* This also clears a tag that we did not write. */
	if (tag || is_tag(skb->priority))
		skb->priority = tag;
	return 0;
}

INLINE int serve_ingress(struct __sk_buff *skb)
{
	seam_packet_arrives(skb);
	write_tag(skb);
	seam_packet_tagged(skb);
	/* Other programs on the device still run. */
	return TC_ACT_UNSPEC;
}
