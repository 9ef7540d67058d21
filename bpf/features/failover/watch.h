/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Watches what backends send. Ingress sees a reply before conntrack does, so its source is still
 * the backend.
 *
 * While the agent probes a backend or a node, it is told of any packet from there. So it knows of a
 * backend that ignores the probe and serves others, and whether a refusal was the backend's own.
 */
#pragma once

#include "features/failover/attempts.h"
#include "packet/segment.h"

#define ICMP_UNREACHABLE 3
#define ICMP_FRAGMENTATION_NEEDED 4
#define ICMPV6_UNREACHABLE 1

INLINE void mark_heard(const struct target *target, bool refusal)
{
	const __u64 *until = look_up_index(&fl_listen_until, 0);
	struct heard *heard = until && *until && *until > bpf_ktime_get_coarse_ns()
	                              ? bpf_map_lookup_elem(&fl_heard, target)
	                              : NULL;

	if (heard && refusal)
		heard->refused_at = bpf_ktime_get_ns();
	else if (heard)
		heard->served_at = bpf_ktime_get_ns();
}

/* A backend of port ranges is known by port 0. */
INLINE void record_answer_on_any_port(struct target *sender)
{
	struct tuple dialled = {.dport = sender->port, .protocol = sender->protocol};

	record_answer(sender);
	sender->port = 0;
	if (may_be_in_port_range(&dialled))
		record_answer(sender);
}

SUBPROG int watch_segment(const struct segment *segment)
{
	if (!segment)
		return 0;

	const struct tuple *tuple = &segment->packet.tuple;
	struct target sender = {.addr = tuple->src};

	mark_heard(&sender, false);
	/* The kernel goes on sending the FINs of a process that has died. */
	if (segment->tcp_flags & TCP_FIN)
		return 0;
	sender.port = tuple->sport;
	sender.protocol = tuple->protocol;
	mark_heard(&sender, segment->tcp_flags & TCP_RST);
	if (!is_tcp(segment) || (segment->tcp_flags & (TCP_SYN | TCP_ACK)) == (TCP_SYN | TCP_ACK))
		record_answer_on_any_port(&sender);
	return 0;
}

INLINE bool says_unreachable(struct __sk_buff *skb, const struct packet *pkt)
{
	__u8 type_and_code[2];

	if (!load(skb, pkt->offset, type_and_code, sizeof(type_and_code)))
		return false;
	if (pkt->tuple.protocol == PROTOCOL_ICMPV6)
		return type_and_code[0] == ICMPV6_UNREACHABLE;
	return pkt->tuple.protocol == PROTOCOL_ICMP && type_and_code[0] == ICMP_UNREACHABLE &&
	       type_and_code[1] != ICMP_FRAGMENTATION_NEEDED;
}

SUBPROG int watch_other_packet(struct __sk_buff *skb, const struct packet *pkt)
{
	if (!pkt)
		return 0;

	struct packet reply = *pkt;
	struct target target = {.addr = pkt->tuple.src};

	mark_heard(&target, false);
	if (!says_unreachable(skb, pkt) || !parse_quoted_reply(skb, &reply))
		return 0;
	target = (struct target){reply.tuple.src, reply.tuple.sport, reply.tuple.protocol, 0};
	record_error(&target);
	if (same_addr(&pkt->tuple.src, &target.addr))
		mark_heard(&target, true);
	return 0;
}

/* The socket also knows of an answer that passed no hook. An IPv4 peer may be a mapped address. */
INLINE void watch_socket(const volatile struct bpf_sock_ops *ops)
{
	struct target peer = {.port = bpf_ntohl(ops->remote_port), .protocol = PROTOCOL_TCP};

	if (ops->op != BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB)
		return;
	set_ipv4(&peer.addr, ops->remote_ip4);
	if (ops->family != AF_INET)
		set_ipv6(&peer.addr, ops->remote_ip6);
	record_answer_on_any_port(&peer);
}
