/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Keeps two conversations from sharing a tuple. Whoever has it first keeps it. Traffic for no
 * frontend says that it has one by a direct flow.
 *
 * | the later one                    | meets                          | and so                    |
 * |----------------------------------|--------------------------------|---------------------------|
 * | any flow                         | a flow's entry for replies     | takes a NAT port (open.h) |
 * | a flow that spills               | a socket or frontend's port    | tries on (nat_port.h)     |
 * | a packet for no frontend         | a Service's flow               | gets a direct flow        |
 * | UDP or SCTP to a backend's port  | may meet one later             | gets a direct flow        |
 * | the node, from a NAT port        | may meet one later             | gets a direct flow        |
 * | the node, to a port that spilled | may meet one later             | gets a direct flow        |
 * | a packet from a frontend's port  | that frontend, on the way back | gets a direct flow        |
 * | UDP from the Service range       | its guard, on the way back     | gets a direct flow        |
 * | the same, but switched           | may meet one later             | is recorded (switched.h)  |
 * | a datagram for a frontend        | a conversation that it answers | is left alone             |
 * | a Service's SYN, to masquerade   | may meet one that has no flow  | takes a NAT port at once  |
 * | a Service's SYN                  | a connection that has no flow  | yields, and is sent again |
 */
#pragma once

#include "flow/state.h"
#include "flow/switched.h"
#include "keep/policy.h"
#include "lb/client.h"
#include "lb/route.h"
#include "lb/service_range.h"
#include "packet/context.h"

/* Whether source NAT could give a flow to the same destination this source port. */
INLINE bool has_nat_port(const struct tuple *tuple)
{
	const struct flow_port *target = get_flow_port(tuple->dport);

	return is_nat_port(tuple->sport) || (target && target->spilled);
}

/* TCP needs no such care, since a backend's answer to a SYN shows that it has the tuple. */
INLINE bool is_for_backend_port(const struct packet *pkt)
{
	const struct port_use *use = is_tcp(pkt) ? NULL : get_port_use(pkt->tuple.dport);

	return use && use->udp_or_sctp_backend;
}

/* Whether anything below could apply, by ports alone. This is asked of every packet with no flow.
 */
INLINE bool may_need_flow(const struct packet *pkt)
{
	const struct tuple *tuple = &pkt->tuple;
	bool leaving = tuple->hook == HOOK_EGRESS;

	/* An association may be older than the Service, and its heartbeats show that it lives. */
	if (is_sctp(pkt))
		return opens(pkt) ||
		       (!leaving && !pkt->fragment_offset && is_for_backend_port(pkt));
	if (!opens(pkt)) {
		/* A connection may be older than we are, and hold a NAT port. */
		return leaving &&
		       (pkt->tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST | TCP_FIN)) == TCP_ACK &&
		       has_nat_port(tuple) && is_node_address(&tuple->src);
	}
	return is_tcp(pkt) || is_frontend_port(tuple->dport, PROTOCOL_UDP) ||
	       is_for_backend_port(pkt) || is_frontend_port(tuple->sport, PROTOCOL_UDP) ||
	       (leaving ? has_nat_port(tuple) : may_be_in_service_range(&tuple->src));
}

/*
 * Many Services have the same port as their backends, as DNS does, so `may_need_flow` holds for all
 * their datagrams at the hook that does not translate them. This rules those out in one more step.
 */
SUBPROG bool is_passing_datagram(struct __sk_buff *skb, const struct packet *pkt)
{
	struct frontend frontend = {};
	struct tuple reply;

	if (!pkt)
		return false;
	reverse(&reply, &pkt->tuple, HOOK_EGRESS);
	if (pkt->tuple.hook == HOOK_INGRESS)
		return !find_frontend(&reply, &frontend);

	/* The flow's first datagram was looked at in full. */
	const struct flow *flow = skb->ingress_ifindex ? look_up_entry(&reply) : NULL;

	return flow && flow->translation.side == SIDE_BACKEND && flow->phase == PHASE_OPEN &&
	       !flow->translation.masquerade;
}

/* Those that it can judge: one that our ingress hook has passed, or one with only a source port of
 * ours. */
INLINE bool may_be_passing_datagram(const struct packet *pkt)
{
	if (!is_udp(pkt) || pkt->tuple.hook == HOOK_EGRESS)
		return is_udp(pkt) && pkt->marked;
	return !is_frontend_port(pkt->tuple.dport, PROTOCOL_UDP) && !is_for_backend_port(pkt) &&
	       !may_be_in_service_range(&pkt->tuple.src) &&
	       !may_be_in_service_range(&pkt->tuple.dst);
}

/*
 * A packet for no frontend gets a direct flow if its replies could be taken for another flow's, or
 * for a new client's. The flow keeps the source port if that is free, and then changes nothing.
 */
SUBPROG enum step plan_direct(struct __sk_buff *skb, struct packet *pkt, struct translation *t)
{
	struct frontend frontend = {};
	struct tuple reply;

	if (!pkt || !t)
		return STEP_NOT_OURS;
	reverse(&reply, &pkt->tuple, HOOK_EGRESS);

	const struct flow *translated = look_up_entry(&reply);

	if (translated && translated->translation.side != SIDE_BACKEND)
		translated = NULL;
	if (pkt->switched) {
		if (t->pod_device && is_for_backend_port(pkt))
			record_switched(&pkt->tuple);
		/* Both have one sender, who could not tell the answers apart. */
		return t->pod_device && translated &&
		                       translated->translation.ifindex == skb->ifindex
		               ? STEP_OK
		               : STEP_NOT_OURS;
	}
	if (pkt->tuple.hook == HOOK_INGRESS)
		return translated || is_for_backend_port(pkt) ||
		                       (is_udp(pkt) && (frontend_for(skb, &reply, &frontend) ||
		                                        look_up_service_range(&reply.dst)))
		               ? STEP_OK
		               : STEP_NOT_OURS;
	if (translated && translated->translation.masquerade && is_forwarded(skb, pkt))
		return ok_or_drop(pkt, translate_source(skb, &t->to, skb->ifindex));

	reply.hook = t->to.hook;
	if (!opens(pkt))
		return bpf_map_lookup_elem(&fl_flows, &reply) ? STEP_NOT_OURS : STEP_OK;
	if (has_nat_port(&pkt->tuple) && is_node_address(&pkt->tuple.src))
		return STEP_OK;
	if (is_udp(pkt))
		return frontend_for(skb, &reply, &frontend) ? STEP_OK : STEP_NOT_OURS;

	/* A SYN-ACK opens nothing, but may match the peer's flow. And what follows may be picked
	 * up. */
	return is_frontend_port(reply.dport, reply.protocol) &&
	                       (look_up_entry(&reply) || (frontend_for(skb, &reply, &frontend) &&
	                                                  takes_mid_stream(&frontend)))
	               ? STEP_OK
	               : STEP_NOT_OURS;
}

INLINE enum step choose_direct(struct __sk_buff *skb, struct packet *pkt, struct translation *t)
{
	t->kind = FLOW_DIRECT;

	enum step step = plan_direct(skb, pkt, t);

	return step == STEP_OK && !describe_client(skb, pkt, t) ? STEP_NOT_OURS : step;
}

/* Whether a connection of this node would get the packet. */
SUBPROG bool is_for_node_connection(struct __sk_buff *skb, const struct packet *pkt)
{
	struct bpf_sock *sk =
	        pkt ? find_socket(skb, &pkt->tuple, bpf_htons(pkt->tuple.sport)) : NULL;

	if (!sk)
		return false;

	__u32 state = sk->state;

	bpf_sk_release(sk);
	return state != BPF_TCP_LISTEN && state != BPF_TCP_TIME_WAIT && state != BPF_TCP_CLOSE;
}

/* A datagram for a frontend may be a reply, to a peer that sends from that address and port. */
SUBPROG bool is_reply(struct __sk_buff *skb, const struct packet *pkt)
{
	if (!pkt || !is_udp(pkt) || pkt->tuple.hook == HOOK_EGRESS)
		return false;

	struct tuple leaving = pkt->tuple;

	leaving.hook = HOOK_EGRESS;

	const struct flow *flow = bpf_map_lookup_elem(&fl_flows, &leaving);

	return (flow && flow->translation.side == SIDE_BACKEND &&
	        flow_state(&leaving) != STATE_GONE) ||
	       is_for_node_connection(skb, pkt);
}

/* Whether a reply is on its way to a client whose address and port the flow has kept. */
INLINE bool is_for_client(const struct packet *pkt, const struct translation *t)
{
	return t->kind == FLOW_NOTED ||
	       (t->exit == EXIT_CLIENT && same_addr(&pkt->tuple.dst, &t->to.dst) &&
	        pkt->tuple.hook == HOOK_EGRESS);
}

/*
 * The backend answered our SYN with a bare ACK. The client will answer that with a reset, and send
 * its SYN again at once. The reset ends a TIME_WAIT, but must not end someone's open connection.
 * After a closed flow of ours it is the former. On a NAT port too, unless the node has it open.
 */
INLINE bool may_hit_direct_connection(struct __sk_buff *skb, const struct packet *pkt,
                                      const struct flow *flow)
{
	if (!is_bare_ack_to_syn(flow, pkt) || flow->translation.follows_closed)
		return false;
	return is_for_client(pkt, &flow->translation) || !is_nat_port(pkt->tuple.dport) ||
	       is_for_node_connection(skb, pkt);
}

/*
 * Plans a direct flow in place of ours, as if that connection's client had sent the packet. The
 * next SYN to the frontend then finds the tuple taken, and gets another port.
 */
INLINE void plan_yield(struct __sk_buff *skb, struct context *ctx)
{
	const struct packet *pkt = &ctx->packet;
	struct translation *direct = &ctx->direct;
	bool of_node = !is_for_client(pkt, &ctx->translation);

	*direct = ctx->translation;
	if (of_node) {
		direct->origin = ORIGIN_NODE;
		direct->ifindex = skb->ifindex;
		direct->pod_device = false;
	}
	reverse(&direct->to, &pkt->tuple, pkt->tuple.hook);
	direct->kind = FLOW_DIRECT;
	direct->service = 0;
	direct->side = SIDE_CLIENT;
	direct->exit = EXIT_STACK;
	direct->masquerade = direct->sends_notes = false;
	direct->frontend_port = 0;
	ctx->direct_key = direct->to;
	ctx->direct_key.hook = of_node ? HOOK_EGRESS : HOOK_INGRESS;
}
