/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The last step: the verdict or redirect that takes a packet to its next hop. */
#pragma once

#include "packet/context.h"
#include "packet/fib.h"
#include "packet/mark.h"

/* Lets the next program on the hook run, and then the kernel. */
#define NEXT TC_ACT_UNSPEC

INLINE int drop(const struct packet *pkt, enum drop_reason reason)
{
	count_drop(reason, pkt->service, &pkt->tuple);
	return TC_ACT_SHOT;
}

/* The MAC addresses that an answer to this packet would carry. */
INLINE void read_reply_macs(struct __sk_buff *skb, const struct packet *pkt, __u8 *macs)
{
	if (!pkt->l3)
		return;
	load(skb, ETH_ALEN, macs, ETH_ALEN);
	load(skb, 0, macs + ETH_ALEN, ETH_ALEN);
}

/* Whether the packet comes from another MAC address than the flow's replies go to. */
INLINE bool has_new_sender(const __u8 *source_mac, const struct translation *t)
{
	return !same_mac(source_mac, t->reply_macs);
}

/* Every redirect expects an Ethernet header, and takes it off again for a device without one. */
INLINE bool ensure_ethernet(struct __sk_buff *skb, const struct packet *pkt)
{
	__be16 type = bpf_htons(pkt->ipv6 ? ETH_P_IPV6 : ETH_P_IP);

	return pkt->l3 || (!bpf_skb_change_head(skb, ETH_HLEN, 0) &&
	                   store(skb, offsetof(struct ethhdr, h_proto), &type, sizeof(type)));
}

INLINE int redirect(struct __sk_buff *skb, const struct packet *pkt, __u32 ifindex, enum hook hook,
                    const __u8 *macs)
{
	if (!store(skb, 0, macs, 2 * ETH_ALEN))
		return drop(pkt, DROP_REWRITE_FAILED);
	skb->tc_index = HANDLED(hook);
	bpf_skb_change_type(skb, PACKET_HOST);
	return bpf_redirect(ifindex, hook == HOOK_INGRESS ? BPF_F_INGRESS : 0);
}

/*
 * This gives the packet a local route, so the stack takes it whatever its addresses are. That is
 * why localhost needs neither route_localnet nor a default route.
 */
INLINE int redirect_to_loopback(struct __sk_buff *skb)
{
	skb->tc_index = HANDLED(HOOK_EGRESS);
	bpf_skb_change_type(skb, PACKET_HOST);
	return bpf_redirect_neigh(LOOPBACK_IFINDEX, NULL, 0, 0);
}

/*
 * With a next hop given, the packet keeps the route that it carries: none at ingress, and at egress
 * the one to the frontend. With none given, the kernel routes it afresh.
 */
SUBPROG bool needs_own_route(const struct packet *pkt, const struct hop *hop)
{
	if (!pkt || !hop)
		return false;
	/* A packet that has waited for its neighbour goes to the next hop of its route. */
	if (hop->encapsulates || (hop->unresolved && pkt->tuple.hook == HOOK_EGRESS))
		return true;

	/* A tunnel with no fixed remote end, such as Calico's tunl0, sends it there too. */
	const struct device *device = get_device(hop->ifindex);

	return device && device->headerless;
}

/* The egress hook runs within this call, so the note is on its way before the packet. */
INLINE void send_copy_for_note(struct __sk_buff *skb, const struct packet *pkt, __u32 ifindex)
{
	/* Fragments have no ports. With their hash, the note gets their source port in an overlay.
	 */
	if (pkt->fragment)
		bpf_get_hash_recalc(skb);
	skb->tc_index = TO_NOTE;
	bpf_clone_redirect(skb, ifindex, 0);
}

INLINE int redirect_to_neighbour(struct __sk_buff *skb, const struct packet *pkt, struct hop *hop)
{
	/* Asked first, since the hook that makes a note overwrites `pkt`. */
	bool own_route = needs_own_route(pkt, hop);

	if (hop->with_note)
		send_copy_for_note(skb, pkt, hop->ifindex);
	skb->tc_index = hop->mtu ? TO_FRAGMENT : HANDLED(HOOK_EGRESS);
	if (own_route)
		return bpf_redirect_neigh(hop->ifindex, NULL, 0, 0);
	return bpf_redirect_neigh(hop->ifindex, &hop->neighbour, sizeof(hop->neighbour), 0);
}

SUBPROG bool answers_by_route(__u32 ifindex)
{
	const struct device *device = get_device(ifindex);

	return get_reply_path() == REPLY_PATH_ROUTE && device && device->role != ROLE_POD;
}

/* Finds the route for an answer to a packet that cannot simply be turned round at its device. */
INLINE bool must_route_back(struct __sk_buff *skb, const struct packet *pkt, struct hop *hop)
{
	struct context *ctx = get_context();
	bool by_table = answers_by_route(skb->ifindex);

	if (!ctx || pkt->tuple.hook != HOOK_INGRESS || (pkt->l3 && !by_table))
		return false;
	hop->ifindex = by_table ? 0 : skb->ifindex;
	reverse(&ctx->answer, &pkt->tuple, HOOK_EGRESS);
	return !find_route(skb, &ctx->answer, 1, hop);
}

SUBPROG int send_back(struct __sk_buff *skb, const struct packet *pkt)
{
	struct hop hop = {};

	if (!pkt)
		return TC_ACT_SHOT;
	if (skb->ifindex == LOOPBACK_IFINDEX)
		return redirect_to_loopback(skb);
	read_reply_macs(skb, pkt, hop.macs);
	if (!ensure_ethernet(skb, pkt))
		return drop(pkt, DROP_REWRITE_FAILED);
	if (must_route_back(skb, pkt, &hop))
		return redirect_to_neighbour(skb, pkt, &hop);
	return redirect(skb, pkt, skb->ifindex,
	                pkt->tuple.hook == HOOK_INGRESS ? HOOK_EGRESS : HOOK_INGRESS, hop.macs);
}

SUBPROG int redirect_as_received(struct __sk_buff *skb, const struct packet *pkt, __u32 ifindex)
{
	const struct device *device = get_device(ifindex);

	if (!pkt)
		return TC_ACT_SHOT;
	if (!device)
		return drop(pkt, DROP_NO_ROUTE);

	struct mac macs[] = {device->mac, device->mac};

	return redirect(skb, pkt, ifindex, HOOK_INGRESS, macs[0].octets);
}

INLINE int send(struct __sk_buff *skb, const struct packet *pkt, const struct translation *t,
                struct hop *hop)
{
	bool is_there = hop->way == WAY_LINK && pkt->tuple.hook == HOOK_EGRESS && pkt->l3 &&
	                hop->ifindex == skb->ifindex;

	if (is_there && !store(skb, 0, t->reply_macs, sizeof(t->reply_macs)))
		return drop(pkt, DROP_REWRITE_FAILED);
	if (hop->way == WAY_ON || is_there) {
		mark_passed(skb, pkt->tuple.hook);
		return NEXT;
	}
	if (hop->way == WAY_BACK)
		return send_back(skb, pkt);
	if (!ensure_ethernet(skb, pkt))
		return drop(pkt, DROP_REWRITE_FAILED);
	if (hop->way == WAY_LOOPBACK)
		return redirect_to_loopback(skb);
	if (hop->way == WAY_NEIGHBOUR)
		return redirect_to_neighbour(skb, pkt, hop);
	if (hop->way == WAY_RECEIVED)
		return redirect_as_received(skb, pkt, hop->ifindex);
	return redirect(skb, pkt, hop->ifindex, hop->way == WAY_IN ? HOOK_INGRESS : HOOK_EGRESS,
	                t->reply_macs);
}
