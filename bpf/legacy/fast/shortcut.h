/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* At ingress, before all else: repeats what was just done with a packet like this one. */
#pragma once

#include "fast/drain.h"
#include "fast/missed.h"
#include "fast/signature.h"
#include "flow/find.h"
#include "keep/refused.h"
#include "packet/nat.h"

/* Another flow may take a slot that has had no packet for this long. */
#define SHORTCUT_IDLE (SECOND / 50)

#define TCP_CONTROL (TCP_SYN | TCP_FIN | TCP_RST)

/*
 * Whether a hook would still turn `key` into `to`, and do no more. The table is asked each time,
 * since another CPU may have given the tuple to a new flow.
 */
INLINE bool leads_to(const struct flow *flow, const struct tuple *key, const struct tuple *to)
{
	if (!flow)
		return same_endpoints(key, to);

	const struct translation *t = &flow->translation;

	return same_endpoints(&t->to, to) && flow->phase >= PHASE_OPEN && t->kind != FLOW_NOTED &&
	       !is_kept_here(t);
}

/* Both in one call, for IPv4 that keeps its tuple. */
INLINE bool store_macs_and_ttl(struct __sk_buff *skb, const struct packet *pkt,
                               const struct shortcut *shortcut)
{
	const __u16 *frame = (void *)(long)skb->data;
	struct ipv4_tail tail = new_ipv4_tail(pkt, &pkt->tuple, 0, true);
	const int kept = (ETH_HLEN + offsetof(struct iphdr, ttl)) / 2;
	__u16 words[(ETH_HLEN + offsetof(struct iphdr, saddr)) / 2];

	if ((void *)(frame + kept) > (void *)(long)skb->data_end)
		return false;
#pragma unroll
	for (int i = 0; i < kept; i++)
		words[i] = i < ETH_ALEN ? ((const __u16 *)shortcut->macs)[i] : frame[i];
	__builtin_memcpy(&words[kept], &tail, offsetof(struct ipv4_tail, saddr));
	return store(skb, 0, words, sizeof(words));
}

INLINE bool rewrite_for_shortcut(struct __sk_buff *skb, const struct packet *pkt,
                                 const struct shortcut *shortcut)
{
	bool keeps_tuple = same_endpoints(&pkt->tuple, &shortcut->delivered);

	/* A bridge changes nothing. */
	if (keeps_tuple && !shortcut->routed)
		return store(skb, 0, shortcut->macs, sizeof(shortcut->macs));
	if (keeps_tuple && !pkt->ipv6)
		return store_macs_and_ttl(skb, pkt, shortcut);
	return rewrite(skb, pkt, &shortcut->delivered, shortcut->routed) &&
	       store(skb, 0, shortcut->macs, sizeof(shortcut->macs));
}

INLINE int deliver(struct __sk_buff *skb, const struct shortcut *shortcut)
{
	__u32 only = 0;
	__u64 *count = bpf_map_lookup_elem(&fl_fast_packets, &only);

	if (count)
		++*count;
	if (shortcut->delivery != DELIVERY_INTO_POD) {
		skb->tc_index = HANDLED(HOOK_EGRESS);
		skb->mark = shortcut->mark;
		skb->priority = shortcut->priority;
		return bpf_redirect(shortcut->ifindex, 0);
	}
	/* A veth would see to these. */
	skb->tc_index = 0;
	skb->mark = 0;
	skb->priority = 0;
	if (skb->pkt_type != PACKET_HOST)
		bpf_skb_change_type(skb, PACKET_HOST);
	return bpf_redirect_peer(shortcut->ifindex, 0);
}

/* Whether both hooks' flows still agree with the shortcut. If so, records the packet in them. */
INLINE bool follow_flows(struct packet *pkt, const struct shortcut *shortcut)
{
	struct flow *arriving = look_up_entry(&pkt->tuple);
	struct flow *leaving = look_up_entry(&shortcut->forwarded);

	if (!leads_to(arriving, &pkt->tuple, &shortcut->forwarded) ||
	    !leads_to(leaving, &shortcut->forwarded, &shortcut->delivered))
		return false;
	if (is_listening())
		hear_packet(pkt);
	if (arriving)
		touch(arriving, pkt, shortcut->used);
	if (leaving) {
		pkt->tuple = shortcut->forwarded;
		touch(leaving, pkt, shortcut->used);
		pkt->tuple = shortcut->signature.tuple;
	}
	return true;
}

/* For a packet that `find_shortcut` has found one for. */
SUBPROG int take_shortcut(struct __sk_buff *skb)
{
	struct context *ctx = get_context();
	struct shortcut *shortcut = ctx ? get_shortcut(ctx->arrival.slot) : NULL;

	if (!shortcut)
		return TC_ACT_SHOT;
	if (shortcut->delivery != DELIVERY_INTO_POD)
		count_queued(skb, shortcut);
	if (!rewrite_for_shortcut(skb, &ctx->packet, shortcut))
		return drop(&ctx->packet, DROP_REWRITE_FAILED);
	return deliver(skb, shortcut);
}

/* Where a datagram goes depends on the Services, so it follows a change of theirs at once. */
INLINE bool may_repeat(const struct packet *pkt, const struct arrival *arrival,
                       const struct shortcut *shortcut)
{
	if (arrival->length > shortcut->longest)
		return false;
	if (is_udp(pkt))
		return arrival->version && arrival->version == shortcut->version && !has_refusals();
	/* Conntrack must see all of a handshake, and of a connection's end. */
	return !(pkt->tcp_flags & TCP_CONTROL) && record_missed(&shortcut->forwarded, pkt);
}

INLINE bool may_learn_from(const struct packet *pkt, __u64 now)
{
	__u32 only = 0;
	const struct fast_path *fast_path = bpf_map_lookup_elem(&fl_fast_path, &only);

	return fast_path && now < fast_path->until &&
	       (is_udp(pkt) ? fast_path->udp : fast_path->tcp && !(pkt->tcp_flags & TCP_CONTROL));
}

INLINE bool is_free_for(const struct shortcut *shortcut, const struct tuple *tuple, __u64 now)
{
	return now >= shortcut->used + SHORTCUT_IDLE ||
	       (now >= shortcut->until && same_endpoints(tuple, &shortcut->signature.tuple));
}

/* False for a packet that must go the long way. */
SUBPROG bool find_shortcut(struct __sk_buff *skb)
{
	struct context *ctx = get_context();

	if (!ctx)
		return false;

	struct arrival *arrival = &ctx->arrival;
	struct packet *pkt = &ctx->packet;

	arrival->may_learn = false;
	if (!read_signature(skb, pkt, &arrival->signature))
		return false;
	arrival->slot = slot_of(&pkt->tuple);
	arrival->length = wire_length(skb, pkt);
	arrival->version = is_udp(pkt) ? get_version() : 0;

	struct shortcut *shortcut = get_shortcut(arrival->slot);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!shortcut)
		return false;
	if (now < shortcut->until && same_signature(&shortcut->signature, &arrival->signature)) {
		shortcut->used = now;
		if (!was_decrypted(skb) && may_repeat(pkt, arrival, shortcut) &&
		    follow_flows(pkt, shortcut))
			return true;
		shortcut->until = 0;
	}
	arrival->time = now;
	arrival->may_learn = is_free_for(shortcut, &pkt->tuple, now) && may_learn_from(pkt, now);
	return false;
}
