/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Skips a VXLAN device, and the outer packet's way through the stack. A stamp outlasts both
 * wrapping and unwrapping, so here too the cache repeats only what it has seen. An outer header
 * lasts no longer than the inner packet's entry.
 */
#pragma once

#include "features/cache/learn.h"

#define WRAP_FLAGS                                                                                 \
	(BPF_F_ADJ_ROOM_ENCAP_L3_IPV4 | BPF_F_ADJ_ROOM_ENCAP_L4_UDP |                              \
	 BPF_F_ADJ_ROOM_ENCAP_L2_ETH | BPF_F_ADJ_ROOM_ENCAP_L2(ETH_HLEN))
/* BPF_F_ADJ_ROOM_DECAP_L3_IPV6. Before Linux 6.3 the helper refuses it, and the stack unwraps. */
#define UNWRAP_IPV6 (1ULL << 8)

/* At egress, for what a VXLAN device has made of a stamped packet. */
SUBPROG int learn_outer(struct __sk_buff *skb)
{
	const struct fast_device *device = look_up_index(&fl_fast_devices, skb->ifindex);
	struct stamped *stamped = look_up_index(&fl_stamped, skb->tc_index - FIRST_WRAPPED_STAMP);
	struct frame frame, inner;
	struct outer outer;

	if (device && device->past)
		return 0;
	skb->tc_index = 0;

	struct cache_entry *entry =
	        stamped ? bpf_map_lookup_elem(&fl_cache, &stamped->frame.tuple) : NULL;

	if (!entry || entry->until != stamped->time + ENTRY_LASTS)
		return 0;
	/* The device has sent it to several remote ends. */
	if (__sync_fetch_and_add(&stamped->outer_departures, 1)) {
		end_entry(entry);
		return 0;
	}
	if (!device || !device->to || !read_skb(skb, &frame) || has_ipsec_state(skb) ||
	    !read_vxlan(skb, &frame, &outer, &inner) ||
	    !is_only_forwarded(&stamped->frame, &inner) || !same_tuple(&inner.tuple, &entry->to) ||
	    inner.signature.ttl != entry->signature.ttl - entry->routed)
		return 0;
	entry->outer = outer;
	entry->outer_ifindex = skb->ifindex;
	entry->outer_mark = skb->mark;
	entry->outer_priority = skb->priority;
	/* Atomic, so that no CPU sees this before the header. */
	__sync_lock_test_and_set(&entry->tunnel, TUNNEL_WRAP);
	entry->for_xdp = suits_xdp(&stamped->frame, skb->ifindex) &&
	                 !seam_needs_egress(&frame.tuple, skb->ifindex);
	return 0;
}

/*
 * For a packet that has been rewritten. If this returns TC_ACT_UNSPEC, the device must wrap it. So
 * it does for GSO, whose segments need that device's checksums and offloads.
 */
INLINE int wrap(struct __sk_buff *skb, const struct frame *frame, const struct cache_entry *entry)
{
	struct {
		struct outer outer;
		__u16 macs[ETH_ALEN];
		__be16 type;
	} headers = {.outer = entry->outer, .type = skb->protocol};

	if (skb->gso_size || ETH_HLEN + frame->length != skb->len)
		return TC_ACT_UNSPEC;
	/* The inner flow's hash picks the NIC's queue, as it does on the other way. */
	bpf_get_hash_recalc(skb);
	if (bpf_skb_adjust_room(skb, VXLAN_BYTES, BPF_ADJ_ROOM_MAC, WRAP_FLAGS))
		return TC_ACT_UNSPEC;
	complete_outer(&headers.outer, frame);
	rewrite_macs(headers.macs, entry);
	if (bpf_skb_store_bytes(skb, 0, headers.outer.macs, VXLAN_BYTES + ETH_HLEN, 0))
		return TC_ACT_SHOT;
	skb->mark = entry->outer_mark;
	skb->priority = entry->outer_priority;
	return bpf_redirect(entry->outer_ifindex, 0);
}

/*
 * At the VXLAN device's ingress, for a packet that is carried. If no later one of its flow is
 * waiting to be unwrapped, the next can skip that queue and overtake nothing.
 */
INLINE void learn_to_unwrap(struct __sk_buff *skb, struct cache_entry *entry, __u32 stamp)
{
	const struct stamped *stamped =
	        stamp == entry->last_outer ? look_up_index(&fl_stamped, stamp - FIRST_STAMP) : NULL;

	if (!stamped || !has_stamp(skb, stamped) || entry->delivery != DELIVERY_INTO_POD)
		return;
	entry->outer = stamped->outer;
	entry->outer_ifindex = stamped->frame.signature.ifindex;
	entry->outer_mark = stamped->frame.signature.mark;
	entry->tunnel = TUNNEL_UNWRAP;
}

INLINE bool strip_outer(struct __sk_buff *skb, const struct frame *inner)
{
	struct ethhdr eth = {.h_proto = bpf_htons(inner->ipv6 ? ETH_P_IPV6 : ETH_P_IP)};

	__builtin_memcpy(&eth, inner->signature.macs, sizeof(inner->signature.macs));
	if (bpf_skb_adjust_room(skb, -VXLAN_BYTES, BPF_ADJ_ROOM_MAC,
	                        BPF_F_ADJ_ROOM_FIXED_GSO | (inner->ipv6 ? UNWRAP_IPV6 : 0)))
		return false;
	bpf_skb_store_bytes(skb, 0, &eth, sizeof(eth), 0);
	return true;
}

/*
 * Turns a VXLAN packet for a pod into its inner one, `frame` too, and gives that one's entry. Only
 * a pod's own stack can take it from there, since GSO still has it down as tunnelled.
 */
INLINE struct cache_entry *unwrap(struct __sk_buff *skb, struct frame *frame,
                                  const struct fast_path *fast_path)
{
	struct frame inner;
	struct outer outer;

	if (!read_vxlan(skb, frame, &outer, &inner))
		return NULL;

	struct cache_entry *entry = bpf_map_lookup_elem(&fl_cache, &inner.tuple);

	if (!entry || entry->delivery != DELIVERY_INTO_POD)
		return NULL;
	inner.signature.ifindex = entry->signature.ifindex;
	inner.signature.mark = entry->signature.mark;
	if (entry->tunnel == TUNNEL_UNWRAP && entry->outer_ifindex == skb->ifindex &&
	    entry->outer_mark == skb->mark && same_outer(&outer, &entry->outer) &&
	    frame->ecn != ECN_CONGESTED && !(inner.tcp_flags & TCP_CONTROL) &&
	    !has_ipsec_state(skb) && applies(entry, &inner, fast_path) &&
	    strip_outer(skb, &inner)) {
		*frame = inner;
		return entry;
	}
	entry->tunnel = TUNNEL_NONE;

	struct stamped *stamped = put_stamp(skb, frame, fast_path);

	if (stamped)
		stamped->outer = outer;
	entry->last_outer = skb->tc_index;
	return NULL;
}
