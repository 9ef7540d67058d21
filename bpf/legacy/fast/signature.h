/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the packets that can have a shortcut: plain TCP and UDP, to one MAC address. */
#pragma once

#include "fast/maps.h"
#include "packet/mark.h"

INLINE bool read_plain(struct __sk_buff *skb, bool ipv6, struct packet *pkt,
                       struct signature *signature)
{
	__u8 *frame = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	const __u8 *ip = frame + ETH_HLEN;

	*pkt = (struct packet){.l3 = ETH_HLEN, .ipv6 = ipv6};
	if (!parse_plain(frame + ETH_HLEN, end, ipv6, pkt) || pkt->undeliverable ||
	    !is_whole(skb, pkt, least_header(pkt)) || (frame[0] & 1) || skb->vlan_present)
		return false;
	signature->tuple = pkt->tuple;
	signature->ifindex = skb->ifindex;
	signature->mark = skb->mark;
	signature->translated =
	        skb->tc_index == HANDLED(HOOK_INGRESS) || skb->tc_index == PASSED_UP;
	signature->pad = 0;
	signature->ttl = pkt->ttl;
	signature->dscp = ipv6 ? (ip[0] & 0x0f) << 2 | ip[1] >> 6 : ip[1] >> 2;
#pragma unroll
	for (int i = 0; i < ETH_ALEN; i++)
		((__u16 *)signature->macs)[i] = ((const __u16 *)frame)[i];
	return true;
}

INLINE bool read_signature(struct __sk_buff *skb, struct packet *pkt, struct signature *signature)
{
	if (skb->protocol == bpf_htons(ETH_P_IPV6))
		return read_plain(skb, true, pkt, signature);
	return skb->protocol == bpf_htons(ETH_P_IP) && read_plain(skb, false, pkt, signature);
}

/* IPsec shows such a packet to this hook a second time, where a forged one could pass for it. */
INLINE bool was_decrypted(struct __sk_buff *skb)
{
	struct bpf_xfrm_state state;

	return !bpf_skb_get_xfrm_state(skb, 0, &state, sizeof(state), 0);
}

INLINE bool same_signature(const struct signature *a, const struct signature *b)
{
	__u64 difference = 0;

#pragma unroll
	for (unsigned i = 0; i < sizeof(*a) / sizeof(__u64); i++)
		difference |= ((const __u64 *)a)[i] ^ ((const __u64 *)b)[i];
	return !difference;
}
