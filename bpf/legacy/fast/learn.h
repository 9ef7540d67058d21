/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Follows a packet that has found no shortcut, from ingress through the stack to egress. */
#pragma once

#include "fast/missed.h"
#include "fast/signature.h"
#include "flow/table.h"
#include "lb/route.h"

/* The coarse clock may be a tick behind. */
#define SHORTCUT_LASTS (SECOND - SECOND / 100)

/* Conntrack sees all of a short TCP connection. */
#define TCP_LESSONS 3

/* The size of an sk_buff, and what a tunnel may want in front of a packet. */
#define SKB_SIZE 256
#define TUNNEL_HEADROOM 128

/* The verifier allows no arithmetic on a pointer, but forgets that one in a map is a pointer. */
INLINE struct arrival *place_of(struct __sk_buff *skb, struct context *ctx)
{
	volatile __u64 *address = &ctx->address;

	*address = (__u64)(long)skb;

	__u32 place = mix(0, *address / SKB_SIZE) >> 32 & (ARRIVALS - 1);

	return bpf_map_lookup_elem(&fl_arrivals, &place);
}

/* A freed packet's address is soon another's, which nearly always has another hash. */
INLINE struct arrival *find_arrival(struct __sk_buff *skb, struct context *ctx)
{
	struct arrival *arrival = place_of(skb, ctx);

	return arrival && arrival->skb == ctx->address && arrival->hash == skb->hash ? arrival
	                                                                             : NULL;
}

/* Or IPv6 would make that room in a copy, which has another address. TCP brings enough. */
INLINE bool make_headroom(struct __sk_buff *skb, const struct packet *pkt)
{
	const __u64 flags = BPF_F_ADJ_ROOM_NO_CSUM_RESET;

	return !pkt->ipv6 || !is_udp(pkt) || skb->gso_size ||
	       bpf_skb_adjust_room(skb, TUNNEL_HEADROOM, BPF_ADJ_ROOM_MAC, flags) ||
	       !bpf_skb_adjust_room(skb, -TUNNEL_HEADROOM, BPF_ADJ_ROOM_MAC, flags);
}

/* For a packet that the ingress hook leaves to the stack. */
SUBPROG int watch_entering(struct __sk_buff *skb)
{
	struct context *ctx = get_context();
	struct arrival *arrival = ctx ? place_of(skb, ctx) : NULL;
	struct signature entering;

	if (!arrival)
		return NEXT;
	if (arrival->skb == ctx->address)
		arrival->skb = 0;
	if (!ctx->arrival.may_learn || was_decrypted(skb) ||
	    !read_signature(skb, &ctx->packet, &entering))
		return NEXT;
	if (!make_headroom(skb, &ctx->packet))
		return drop(&ctx->packet, DROP_REWRITE_FAILED);
	*arrival = ctx->arrival;
	arrival->skb = ctx->address;
	arrival->hash = skb->hash;
	arrival->forwarded = entering.tuple;
	arrival->forwarded.hook = HOOK_EGRESS;
	return NEXT;
}

/* A bridge names itself as the device that its ports' packets came in by. */
INLINE bool may_have_come_by(struct __sk_buff *skb, __u32 ifindex)
{
	const struct fast_device *device = get_fast_device(ifindex);
	__u32 stated = skb->ingress_ifindex;

	return device && device->from && stated && (stated == ifindex || stated == device->bridge);
}

/* False if the stack has translated the packet, wrapped it, or changed its DSCP or length. */
INLINE bool is_only_forwarded(struct __sk_buff *skb, struct context *ctx)
{
	const struct arrival *arrival = &ctx->arrival;
	const struct signature *was = &arrival->signature;
	struct signature is;

	return read_signature(skb, &ctx->packet, &is) &&
	       same_endpoints(&is.tuple, &arrival->forwarded) &&
	       is.tuple.protocol == was->tuple.protocol &&
	       wire_length(skb, &ctx->packet) == arrival->length &&
	       (is.ttl == was->ttl || is.ttl == was->ttl - 1) && is.dscp == was->dscp;
}

/* Before the egress hook's work. True if the packet has an arrival, which is then in hand. */
SUBPROG bool watch_leaving(struct __sk_buff *skb)
{
	struct context *ctx = get_context();

	if (!ctx)
		return false;

	struct arrival *arrival = find_arrival(skb, ctx);
	__u32 trace = skb->len ^ skb->hash, before = ctx->unwatched;

	ctx->unwatched = arrival ? 0 : trace;
	if (!arrival)
		return false;

	const struct fast_device *device = get_fast_device(skb->ifindex);

	ctx->arrival = *arrival;

	/* A bridge that floods sends copies first, and then the packet itself to any port. */
	bool learns = device && !(device->bridge && before == trace) &&
	              may_have_come_by(skb, arrival->signature.ifindex) &&
	              is_only_forwarded(skb, ctx);

	/* A port may follow its bridge, and then counts. */
	if (!learns || !device->past)
		arrival->skb = 0;
	return learns;
}

/* After it, for a packet that it has let pass. */
SUBPROG int learn_shortcut(struct __sk_buff *skb)
{
	struct context *ctx = get_context();
	struct shortcut *shortcut = ctx ? get_shortcut(ctx->arrival.slot) : NULL;
	const struct fast_device *device = get_fast_device(skb->ifindex);
	struct signature leaving;

	if (!shortcut || !device || !read_signature(skb, &ctx->packet, &leaving))
		return NEXT;

	const struct arrival *arrival = &ctx->arrival;

	bool again = same_signature(&shortcut->signature, &arrival->signature);
	/* Its bridge has counted this packet already. */
	bool counted = again && device->bridge && shortcut->ifindex == device->bridge;

	if (!again)
		shortcut->lessons = 0;
	if (shortcut->lessons < TCP_LESSONS && !counted)
		shortcut->lessons++;

	bool ready = is_udp(&ctx->packet) || (shortcut->lessons == TCP_LESSONS &&
	                                      start_missing(&arrival->forwarded, &ctx->packet));

	shortcut->signature = arrival->signature;
	shortcut->forwarded = arrival->forwarded;
	shortcut->delivered = leaving.tuple;
	shortcut->used = arrival->time;
	shortcut->until = ready ? arrival->time + SHORTCUT_LASTS : 0;
	shortcut->version = arrival->version;
	shortcut->longest = arrival->length;
	shortcut->ifindex = leaving.ifindex;
	shortcut->mark = leaving.mark;
	shortcut->priority = skb->priority;
	__builtin_memcpy(shortcut->macs, leaving.macs, sizeof(shortcut->macs));
	shortcut->routed = leaving.ttl != arrival->signature.ttl;
	shortcut->delivery = device->peer ? DELIVERY_BEFORE_DRAIN : DELIVERY_TRANSMIT;
	shortcut->packets = 0;
	return NEXT;
}
