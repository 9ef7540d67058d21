/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * NetworkPolicy may be a stateful tc program on a pod's veth. It must see the frontend both ways,
 * as with kube-proxy, but its verdict ends the hook, so nothing can run behind it. A packet that
 * we would change therefore crosses the veth's ingress twice:
 *
 *   1. We flag it or address it to the macvlan of step 2, and leave it to the filter.
 *   2. If the filter lets it pass, it reaches the device above the veth: the bridge, or a macvlan
 *      that the agent adds. From there it goes back into the veth, with a proof that it passed.
 *   3. We serve it, and end the hook before the filter.
 */
#pragma once

#include "packet/send.h"
#include "packet/switched.h"

/* A bridge's flag is in skb->priority, with the veth's index. A veth clears that, so no pod can set
 * it. */
#define FILTER_FLAG 0xfa000000
#define FILTER_INDEX 0x00ffffff

/* src/plan/filters.ts has the same address. */
#define FILTER_EXIT_MAC 0x02fa141ead00ULL

/* A pod can set tc_index, so the proof is the node's secret, in the skb's control block. */
INLINE void give_proof(struct __sk_buff *skb)
{
	const struct settings *settings = get_settings();
	__u64 secret = settings ? settings->nat_secret : 0;

	skb->cb[0] = FILTER_FLAG;
	skb->cb[1] = secret;
	skb->cb[2] = secret >> 32;
}

INLINE bool take_proof(struct __sk_buff *skb)
{
	if (!RARE(skb->cb[0] == FILTER_FLAG))
		return false;

	const struct settings *settings = get_settings();
	bool valid = settings && ((__u64)skb->cb[2] << 32 | skb->cb[1]) == settings->nat_secret;

	skb->cb[0] = skb->cb[1] = skb->cb[2] = 0;
	return valid;
}

INLINE bool has_filtered_pods(void)
{
	const struct wiring *wiring = get_wiring();

	return wiring && wiring->has_filtered_pods;
}

/* Step 1. False if the packet need not wait for a filter. A switched frame cannot. */
SUBPROG bool leave_to_filter(struct __sk_buff *skb, const struct packet *pkt)
{
	const struct device *device = get_device(skb->ifindex);
	__be64 exit = bpf_cpu_to_be64(FILTER_EXIT_MAC << 16);

	if (!pkt || !device || !device->filtered || device->role != ROLE_POD ||
	    is_switched(skb, pkt, true))
		return false;
	if (!device->bridge_port)
		return store(skb, offsetof(struct ethhdr, h_dest), &exit, ETH_ALEN);
	skb->priority = FILTER_FLAG | skb->ifindex;
	return true;
}

INLINE bool is_flagged(struct __sk_buff *skb)
{
	return (skb->priority & ~FILTER_INDEX) == FILTER_FLAG;
}

/* Step 2. */
SUBPROG int return_to_veth(struct __sk_buff *skb, __u32 ifindex)
{
	const struct device *veth = get_device(ifindex);

	if (!veth || veth->role != ROLE_POD ||
	    (!veth->bridge_port &&
	     !store(skb, offsetof(struct ethhdr, h_dest), &veth->mac, sizeof(veth->mac))))
		return TC_ACT_SHOT;
	skb->priority = 0;
	skb->tc_index = 0;
	give_proof(skb);
	return bpf_redirect(ifindex, BPF_F_INGRESS);
}

/* The whole program of a pod bridge's ingress, and of the agent's macvlan. */
INLINE int serve_filter_exit(struct __sk_buff *skb)
{
	const struct device *device = get_device(skb->ifindex);

	/* A macvlan also gets a copy of each broadcast. */
	if (device && device->role == ROLE_FILTER_EXIT)
		return skb->pkt_type == PACKET_HOST ? return_to_veth(skb, device->stands_for)
		                                    : TC_ACT_SHOT;
	return is_flagged(skb) ? return_to_veth(skb, skb->priority & FILTER_INDEX) : NEXT;
}

/* Step 3: the verdict that skips the filter. It would overwrite tc_index with the class. */
INLINE int skip_filter(struct __sk_buff *skb)
{
	skb->tc_classid = skb->tc_index;
	return TC_ACT_OK;
}

/* br_netfilter joins fragments in step 2, and the kernel then forgets that they were any. */
INLINE __u32 mtu_if_reassembled(struct __sk_buff *skb, const struct packet *pkt)
{
	__u32 mtu = 0;

	return (is_udp(pkt) || is_sctp(pkt)) && !skb->gso_size &&
	                       bpf_check_mtu(skb, 0, &mtu, 0, 0) == BPF_MTU_CHK_RET_FRAG_NEEDED
	               ? mtu
	               : 0;
}
