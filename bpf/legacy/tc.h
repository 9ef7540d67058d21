/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The packet path: parse, find the flow, else choose and open one, rewrite, send. The steps stand
 * in that order, and `serve` at the end runs them.
 */
#pragma once

#include "flow/find.h"
#include "flow/open.h"
#include "keep/entry.h"
#include "keep/restore.h"
#include "packet/filter.h"
#include "packet/fragment.h"
#include "packet/fragment_ports.h"
#include "packet/placeholder.h"
#include "packet/placeholder_neighbour.h"
#include "packet/reject.h"

#define VLAN_ID 0x0fff

/* False for a packet that can have no flow. */
INLINE bool parse_packet(struct __sk_buff *skb, struct packet *pkt, enum hook hook, __u16 l3)
{
	bool ipv6 = skb->protocol == bpf_htons(ETH_P_IPV6);

	*pkt = (struct packet){.tuple.hook = hook, .l3 = l3, .ipv6 = ipv6};
	/* A tagged frame is served at its VLAN's own device. */
	if (RARE(was_handled(skb, pkt) || (skb->vlan_present && (skb->vlan_tci & VLAN_ID))))
		return false;
	if (RARE((!ipv6 && skb->protocol != bpf_htons(ETH_P_IP)) || !parse_outermost(skb, l3, pkt)))
		return false;
	if (RARE(is_sctp(pkt)) && !pkt->fragment_offset && !parse_chunks(skb, pkt))
		return false;
	return !RARE(pkt->fragment) || follow_datagram(pkt);
}

INLINE enum step choose_without_frontend(struct __sk_buff *skb, struct packet *pkt,
                                         struct translation *t)
{
	enum drop_reason reason =
	        opens(pkt) && !pkt->switched && may_be_in_service_range(&pkt->tuple.dst)
	                ? why_stop_opening(skb, pkt)
	                : DROP_NONE;

	if (reason && !is_reply(skb, pkt) && !is_for_listener(skb, pkt) &&
	    describe_client(skb, pkt, t))
		return ok_or_drop(pkt, reason);
	return may_need_flow(pkt) ? choose_direct(skb, pkt, t) : STEP_NOT_OURS;
}

/* Fills in the translation of a new flow: to a backend, or a direct one. */
SUBPROG enum step choose(struct __sk_buff *skb, struct packet *pkt, struct translation *t)
{
	struct frontend frontend = {};

	if (!pkt || !t || !start_translation(skb, pkt, t))
		return STEP_NOT_OURS;
	pkt->switched =
	        is_switched(skb, pkt, is_frontend_port(pkt->tuple.dport, pkt->tuple.protocol));
	if (pkt->switched || !opens(pkt) || !frontend_for(skb, &pkt->tuple, &frontend))
		return choose_without_frontend(skb, pkt, t);
	if (is_reply(skb, pkt))
		return STEP_NOT_OURS;
	if (is_forwarded(skb, pkt)) {
		/* Any other frontend is a real address, and may be the backend that we chose. */
		if (frontend.kind != KIND_CLUSTER_IP && came_in_hooked(skb, pkt))
			return choose_direct(skb, pkt, t);
		t->service = frontend.service;
		/* Served here or sent on, it would get round the NetworkPolicy for the backend. */
		return ok_or_drop(pkt, DROP_UNHOOKED_DEVICE);
	}
	if (!describe_client(skb, pkt, t))
		return STEP_NOT_OURS;

	enum drop_reason reason = choose_backend(&frontend, t) ?: choose_exit(skb, &frontend, t);

	if (!reason && t->pod_device && t->backend_on_this_node && was_switched(&t->to))
		t->to.sport = 0;
	if (!reason && t->origin == ORIGIN_OUTSIDE)
		keep_client(skb, pkt, &frontend, t);
	return ok_or_drop(pkt, reason);
}

/* For a packet with no flow, or with the stale one that the translation holds. */
INLINE enum step choose_and_open(struct __sk_buff *skb, struct context *ctx, bool stale)
{
	struct packet *pkt = &ctx->packet;
	struct translation *t = &ctx->translation;
	enum event_kind event =
	        stale && is_udp(pkt) && t->kind == FLOW_SERVICE ? EVENT_MOVE : EVENT_FLOW;

	if (stale) {
		ctx->previous = t->to;
		remove_flow(&pkt->tuple, &t->to);
	}

	bool matters =
	        may_need_flow(pkt) || (opens(pkt) && may_be_in_service_range(&pkt->tuple.dst));

	if (matters && may_be_passing_datagram(pkt) && is_passing_datagram(skb, pkt))
		return STEP_NOT_OURS;

	enum step step = matters                        ? choose(skb, pkt, t)
	                 : is_mid_stream_candidate(pkt) ? pick_up(skb, pkt, t)
	                                                : STEP_NOT_OURS;

	if (step != STEP_OK)
		return step;

	enum drop_reason reason = open_or_join(skb, ctx, stale);

	/* A full table must not stop traffic that would have passed unchanged. */
	if (reason && t->kind == FLOW_DIRECT && same_endpoints(&pkt->tuple, &t->to))
		return STEP_NOT_OURS;
	if (reason) {
		record_refusal(reason);
	} else if (t->kind == FLOW_SERVICE) {
		count_connection(event, t->origin, t->service, &pkt->tuple, &t->to);
		start_tracking(&pkt->tuple, t);
	}
	if (!reason && is_kept_here(t))
		take_replies(&pkt->tuple);
	ctx->needs_note = t->sends_notes;
	return ok_or_drop(pkt, reason);
}

/*
 * The backend has another connection on our flow's tuple, so a direct flow takes the tuple over.
 * The backend's ACK still goes to our client, which then sends its SYN again at once, for a new
 * flow.
 */
INLINE enum step yield_tuple(struct __sk_buff *skb, struct context *ctx)
{
	plan_yield(skb, ctx);
	remove_flow(&ctx->packet.tuple, NULL);
	open_flow(skb, &ctx->direct_key, &ctx->direct, NULL);
	return STEP_OK;
}

/* A neighbour's queue could not hold its fragments, since each is charged the whole datagram. */
INLINE bool must_wait_whole(struct __sk_buff *skb, const struct packet *pkt,
                            const struct translation *t, struct hop *hop)
{
	return hop->way == WAY_NEIGHBOUR && !pkt->fragment && !find_route(skb, &t->to, 1, hop) &&
	       hop->unresolved;
}

/* For such a datagram, once its neighbour has answered. */
SUBPROG int fragment_after_waiting(struct __sk_buff *skb, const struct packet *pkt)
{
	struct hop hop = {.ifindex = skb->ifindex};

	if (!pkt)
		return TC_ACT_SHOT;

	enum drop_reason reason = find_route(skb, &pkt->tuple, pkt->length, &hop);

	if (reason)
		return drop(pkt, reason);
	skb->tc_index = HANDLED(HOOK_EGRESS);
	return hop.mtu ? fragment(skb, pkt, hop.mtu, hop.ifindex) : NEXT;
}

/* All checks come before the rewrite, so that an ICMP error quotes what its receiver sent. */
SUBPROG int rewrite_and_send(struct __sk_buff *skb, const struct packet *pkt,
                             const struct translation *t, bool with_note)
{
	struct hop hop = {.with_note = with_note};

	if (!pkt || !t)
		return TC_ACT_SHOT;

	enum drop_reason reason = find_next_hop(skb, pkt, t, &hop);

	if (reason)
		return drop(pkt, reason);
	if (t->origin == ORIGIN_NODE && t->side == SIDE_CLIENT)
		heed_learnt_mtu(skb, pkt, &hop);
	if (is_sctp(pkt) && skb->gso_size)
		check_sctp_segments(skb, &hop);

	/* Where the packet skips the stack on its way through the node, we are its router. */
	bool routing = pkt->tuple.hook == HOOK_INGRESS && t->origin != ORIGIN_NODE &&
	               (hop.way == WAY_NEIGHBOUR || hop.way == WAY_LINK);

	if (routing && pkt->ttl <= 1)
		return reject(skb, pkt, DROP_TTL_EXCEEDED, 0, true);
	if (hop.mtu && !may_fragment(skb, pkt, t))
		return reject(skb, pkt, DROP_TOO_BIG, hop.mtu, t->origin == ORIGIN_OUTSIDE);
	if (hop.mtu && !must_wait_whole(skb, pkt, t, &hop))
		return fragment(skb, pkt, hop.mtu, hop.ifindex);

	if ((pkt->icmp_error && !rewrite_quoted(skb, pkt, &t->to)) ||
	    !rewrite(skb, pkt, &t->to, routing))
		return drop(pkt, DROP_REWRITE_FAILED);
	if (t->origin == ORIGIN_NODE && cannot_learn_mtu(skb, pkt, &hop) && !hop.mtu &&
	    !allow_fragments(skb, pkt->l3))
		return drop(pkt, DROP_REWRITE_FAILED);
	return send(skb, pkt, t, &hop);
}

INLINE int serve_packet(struct __sk_buff *skb, enum hook hook, __u16 l3, bool passed_filter)
{
	struct context *ctx = get_context();

	if (!ctx)
		return NEXT;
	if (!parse_packet(skb, &ctx->packet, hook, l3))
		return pass_unless_stray(skb, &ctx->packet, hook);

	struct packet *pkt = &ctx->packet;
	struct translation *t = &ctx->translation;
	__u32 mtu = RARE(passed_filter) ? mtu_if_reassembled(skb, pkt) : 0;

	pkt->passed_filter = passed_filter;
	ctx->needs_note = false;
	if (RARE(mtu)) {
		give_proof(skb);
		return fragment(skb, pkt, mtu, skb->ifindex);
	}
	if (RARE(hook == HOOK_EGRESS && skb->tc_index == TO_FRAGMENT))
		return fragment_after_waiting(skb, pkt);
	if (RARE(hook == HOOK_EGRESS && skb->tc_index == TO_NOTE))
		return send_note(skb, pkt, &ctx->message);
	if (hook == HOOK_INGRESS && RARE(pkt->undeliverable) && read_note(skb, ctx))
		return take_note(skb, ctx);

	enum drop_reason refusal =
	        hook == HOOK_INGRESS && RARE(has_refusals()) ? why_refused(pkt) : DROP_NONE;

	if (refusal)
		return drop(pkt, refusal);

	if (RARE(is_listening()))
		hear_packet(pkt);

	enum step step = RARE(pkt->icmp_error) ? find_flow_of_error(skb, ctx) : find_flow(skb, ctx);

	if (step == STEP_TUPLE_TAKEN)
		step = yield_tuple(skb, ctx);
	else if (step == STEP_NO_FLOW || step == STEP_STALE_FLOW)
		step = choose_and_open(skb, ctx, step == STEP_STALE_FLOW);
	if (step != STEP_OK && step != STEP_DROP)
		return pass_unless_stray(skb, pkt, hook);
	if (step == STEP_OK && t->exit == EXIT_STACK && !pkt->icmp_error &&
	    same_endpoints(&pkt->tuple, &t->to)) {
		mark_passed(skb, hook);
		return NEXT;
	}
	if (hook == HOOK_INGRESS && !passed_filter && has_filtered_pods() &&
	    leave_to_filter(skb, pkt))
		return NEXT;

	pkt->service = t->service;
	if (step == STEP_DROP && is_refusal(pkt->drop_reason))
		return reject(skb, pkt, pkt->drop_reason, 0, t->origin == ORIGIN_OUTSIDE);
	if (step == STEP_DROP)
		return drop(pkt, pkt->drop_reason);
	if (pkt->lost_fragments)
		count_drop(DROP_EARLY_FRAGMENT, pkt->service, &pkt->tuple);
	return rewrite_and_send(skb, pkt, t, ctx->needs_note);
}

INLINE int serve(struct __sk_buff *skb, enum hook hook, __u16 l3)
{
	bool may_have_filter = hook == HOOK_INGRESS && l3;

	if (RARE(may_have_filter && is_flagged(skb)))
		return return_to_veth(skb, skb->priority & FILTER_INDEX);

	bool passed_filter = may_have_filter && take_proof(skb);
	int verdict = serve_packet(skb, hook, l3, passed_filter);

	if (verdict == NEXT && hook == HOOK_EGRESS && l3 && RARE(may_ask_for_neighbour(skb)))
		verdict = answer_for_placeholder(skb);
	if (verdict != NEXT)
		return verdict;
	if (RARE(hook == HOOK_EGRESS && l3 && is_for_placeholder(skb)))
		return send_by_real_route(skb);
	return passed_filter ? skip_filter(skb) : NEXT;
}

INLINE int serve_device(struct __sk_buff *skb, enum hook hook, __u16 l3)
{
	defer_to_old_program(skb, hook, l3);
	/* This returns only if the fast path is off. */
	if (l3)
		bpf_tail_call(skb, &fl_fast_hooks, hook);
	return serve(skb, hook, l3);
}
