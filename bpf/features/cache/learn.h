/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Stamps a packet of a busy flow at ingress, and sees at egress what the stack has made of it. */
#pragma once

#include "features/cache/rewrite.h"

/* The coarse clock may be a tick behind. */
#define ENTRY_LASTS (SECOND - SECOND / 100)

/* A flow is busy once it has sent this many packets in one period of about half a second. */
#define BUSY_PACKETS 4
#define PERIOD_SHIFT 29

/* A longer frame may be in several buffers, which not every driver can send. */
#define LONGEST_FOR_XDP 1500

/* The table gives this priority to packets that conntrack must see. See src/features/cache. */
#define NOT_TO_CACHE 0xfd000001

struct stamped {
	struct frame frame;
	__u64 skb; /* its address */
	__u64 time;
	__u64 version;
	__u32 hash;
	__u32 generation;
	__u32 departures, outer_departures;
	struct outer outer;
};

/* Flows that share a hash share a count, and so are only learnt sooner. */
struct flow_counts {
	struct {
		__u8 period, packets;
	} by_hash[65536];
};

MAP(fl_stamped, ARRAY, 0, __u32, struct stamped, STAMPS);
MAP(fl_last_stamp, ARRAY, 0, __u32, __u32, 1);
MAP(fl_flow_counts, ARRAY, 0, __u32, struct flow_counts, 1);

/* True ever more rarely within a period, since many busy flows can never be learnt. */
INLINE bool is_worth_a_stamp(const struct frame *frame, __u64 now)
{
	const struct tuple *tuple = &frame->tuple;
	struct flow_counts *counts = look_up_index(&fl_flow_counts, 0);
	__u64 addresses = (__u64)WORDS(&tuple->src)[3] << 32 | WORDS(&tuple->dst)[3];
	__u32 hash = mix(mix(frame->signature.ifindex, addresses), ports_of(tuple)) >> 48;
	__u8 period = now >> PERIOD_SHIFT;

	if (!counts)
		return false;

	__u8 packets = counts->by_hash[hash].period == period ? counts->by_hash[hash].packets : 0;

	if (++packets == 0)
		return false;
	counts->by_hash[hash].period = period;
	counts->by_hash[hash].packets = packets;
	return packets >= BUSY_PACKETS && !(packets & (packets - 1));
}

/* NULL if nothing may be learnt from this packet. */
INLINE struct stamped *put_stamp(struct __sk_buff *skb, const struct frame *frame,
                                 const struct fast_path *fast_path)
{
	const struct fast_device *device = look_up_index(&fl_fast_devices, skb->ifindex);
	__u32 *last = look_up_index(&fl_last_stamp, 0);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!last || !device || !device->from || now >= fast_path->until ||
	    !(is_tcp_frame(frame) ? fast_path->tcp : fast_path->udp) || has_ipsec_state(skb))
		return NULL;

	__u32 index = __sync_fetch_and_add(last, 1) % STAMPS;
	struct stamped *stamped = look_up_index(&fl_stamped, index);

	if (!stamped)
		return NULL;
	stamped->frame = *frame;
	stamped->skb = (__u64)skb;
	stamped->hash = skb->hash;
	stamped->time = now;
	stamped->version = get_version();
	stamped->generation = fast_path->generation;
	stamped->departures = stamped->outer_departures = stamped->outer.flags = 0;
	skb->tc_index = FIRST_STAMP + index;
	return stamped;
}

/*
 * False if the packet has waited for so long that its stamp has gone to another. The stack copies a
 * packet that lacks headroom, and the copy keeps the hash of its flow.
 */
INLINE bool has_stamp(struct __sk_buff *skb, const struct stamped *stamped)
{
	return stamped->skb == (__u64)skb || (stamped->hash && stamped->hash == skb->hash);
}

/* For a packet that ingress leaves to the stack. */
INLINE void stamp_if_busy(struct __sk_buff *skb, const struct frame *frame,
                          struct cache_entry *entry, const struct fast_path *fast_path)
{
	__u64 now = bpf_ktime_get_coarse_ns();

	if (entry && entry->busy && now >= entry->until)
		entry->busy = false;
	else if (!is_worth_a_stamp(frame, now))
		return;
	put_stamp(skb, frame, fast_path);
}

/* A bridge names itself as the device that its ports' packets came in by. */
INLINE bool came_in_by(struct __sk_buff *skb, __u32 ifindex)
{
	const struct fast_device *device = look_up_index(&fl_fast_devices, ifindex);
	__u32 stated = skb->ingress_ifindex;

	return device && stated && (stated == ifindex || stated == device->bridge);
}

/* False if the stack has wrapped the packet, cut it up, or changed what an entry cannot repeat. */
INLINE bool is_only_forwarded(const struct frame *was, const struct frame *is)
{
	__u8 hops = was->signature.ttl - is->signature.ttl;

	return is->ipv6 == was->ipv6 && is->tuple.protocol == was->tuple.protocol &&
	       is->length == was->length && is->longest == was->longest && is->id == was->id &&
	       is->sequence == was->sequence && is->ack == was->ack &&
	       is->signature.dscp == was->signature.dscp && is->ecn == was->ecn && hops <= 1;
}

INLINE bool has_xdp(__u32 ifindex)
{
	const enum xdp_state *state = look_up_index(&fl_xdp_devices, ifindex);

	return state && *state == XDP_ON;
}

INLINE bool suits_xdp(const struct frame *was, __u32 leaves_by)
{
	return has_xdp(was->signature.ifindex) && has_xdp(leaves_by) && !was->signature.mark &&
	       was->longest <= LONGEST_FOR_XDP;
}

INLINE bool same_macs(const struct signature *a, const struct signature *b)
{
	const __u32 *x = (const __u32 *)a->macs, *y = (const __u32 *)b->macs;

	return !((x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2]));
}

INLINE void describe(struct cache_entry *entry, const struct frame *was, const struct frame *is)
{
	entry->signature = was->signature;
	entry->to = is->tuple;
	entry->longest = was->longest;
	entry->passes_ecn = was->ecn;
	entry->ifindex = is->signature.ifindex;
	entry->mark = is->signature.mark;
	__builtin_memcpy(entry->macs, is->signature.macs, sizeof(entry->macs));
	entry->address_change = fold(address_sum(&is->tuple) + (__u16)~address_sum(&was->tuple));
	entry->port_change = fold((__u64)ports_of(&is->tuple) + ~ports_of(&was->tuple));
	entry->routed = is->signature.ttl != was->signature.ttl;
	entry->translated = !same_tuple(&is->tuple, &was->tuple);
	entry->unchanged =
	        !entry->routed && !entry->translated && same_macs(&is->signature, &was->signature);
	entry->for_xdp =
	        suits_xdp(was, entry->ifindex) && !seam_needs_egress(&is->tuple, entry->ifindex);
	entry->next_sequence = was->sequence + was->length - was->header_bytes;
	entry->ack = was->ack;
}

/* A bridge that floods a frame sends it out of several ports, and none of them is the way. */
INLINE bool is_first_departure(struct stamped *stamped)
{
	if (__sync_fetch_and_add(&stamped->departures, 1) == 0)
		return true;

	struct cache_entry *entry = bpf_map_lookup_elem(&fl_cache, &stamped->frame.tuple);

	if (entry)
		end_entry(entry);
	return false;
}

/* For a stamped packet at egress. */
SUBPROG int learn(struct __sk_buff *skb)
{
	const struct fast_device *device = look_up_index(&fl_fast_devices, skb->ifindex);
	__u32 index = skb->tc_index - FIRST_STAMP;
	struct stamped *stamped = look_up_index(&fl_stamped, index);
	const struct fast_path *fast_path = get_fast_path();
	struct cache_entry entry = {};
	struct frame is;

	if (device && device->past)
		return 0;
	skb->tc_index = 0;
	if (!stamped || !fast_path || !is_first_departure(stamped) || !has_stamp(skb, stamped) ||
	    !device || !device->to)
		return 0;

	const struct frame *was = &stamped->frame;

	if (!read_skb(skb, &is) || !came_in_by(skb, was->signature.ifindex) ||
	    !is_only_forwarded(was, &is) || has_ipsec_state(skb))
		return 0;

	struct tuple reply = reversed(&is.tuple);
	bool tcp = is_tcp_frame(&is);

	describe(&entry, was, &is);
	entry.until = stamped->time + ENTRY_LASTS;
	entry.generation = stamped->generation;
	entry.priority = skb->priority;
	entry.delivery = device->peer ? DELIVERY_BEFORE_DRAIN : DELIVERY_TRANSMIT;
	/* Where a datagram goes depends on the Services, so it follows a change of theirs at once.
	 */
	if (!tcp && !same_addr(&is.tuple.dst, &was->tuple.dst)) {
		entry.version = stamped->version;
		if (!entry.version)
			return 0;
	}
	if ((fast_path->xdp_only && !entry.for_xdp && !device->tunnel) ||
	    (!tcp && (seam_needs_datagrams(&was->tuple) || seam_needs_datagrams(&reply))))
		return 0;
	bpf_map_update_elem(&fl_cache, &was->tuple, &entry, BPF_ANY);
	if (device->tunnel)
		skb->tc_index = FIRST_WRAPPED_STAMP + index;
	if (!tcp || bpf_map_lookup_elem(&fl_cache, &reply))
		return 0;
	/* So that a FIN or reset from the other end finds this entry. */
	entry = (struct cache_entry){.to = reversed(&was->tuple)};
	return bpf_map_update_elem(&fl_cache, &reply, &entry, BPF_NOEXIST);
}
