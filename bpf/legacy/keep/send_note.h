/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which packets of a flow get a note, and how a copy of such a packet becomes that note. */
#pragma once

#include "flow/state.h"
#include "packet/context.h"
#include "packet/nat.h"
#include "packet/send.h"

/*
 * All get one until the backend has answered. After that, a SYN does, and a datagram after a pause,
 * in which a full table on the backend's node may have evicted the flow. Ask before the packet is
 * recorded.
 */
INLINE bool may_need_note(const struct packet *pkt, const struct flow *flow, __u64 now)
{
	if (!flow->translation.sends_notes || flow->translation.side != SIDE_CLIENT ||
	    pkt->fragment_offset)
		return false;
	return !flow->answered || (is_udp(pkt) ? now > flow->seen + SHORT_EXCHANGE : opens(pkt));
}

INLINE bool has_answer(const struct tuple *key)
{
	struct tuple at;
	const struct flow *flow = find_entry(key, &at);
	const struct flow *backend = flow ? find_partner(key, &flow->translation.to, &at) : NULL;

	return backend && backend->phase != PHASE_SILENT;
}

/* For a flow that sends notes. */
SUBPROG bool needs_note(const struct packet *pkt, struct flow *flow, __u64 now)
{
	if (!pkt || !flow || !may_need_note(pkt, flow, now))
		return false;
	flow->answered = has_answer(&pkt->tuple);
	return may_need_note(pkt, flow, now);
}

/* For a packet that is translated already. */
SUBPROG bool write_note(const struct packet *pkt, struct signed_note *message)
{
	struct tuple key;

	if (!pkt || !message)
		return false;
	reverse(&key, &pkt->tuple, HOOK_INGRESS);

	const struct flow *replies = bpf_map_lookup_elem(&fl_flows, &key);

	if (!replies || !replies->translation.sends_notes)
		return false;

	const struct tuple *to_client = &replies->translation.to;

	reverse(&message->wire, &key, HOOK_INGRESS);
	__builtin_memset(&message->note, 0, sizeof(message->note));
	message->note.client = to_client->dst;
	message->note.client_port = to_client->dport;
	message->note.frontend = to_client->src;
	message->note.frontend_port = to_client->sport;
	message->note.sequence = pkt->tcp_seq;
	message->note.opens = opens(pkt);
	return sign(message);
}

/* The traffic class and flow label stay, so that routers and queues treat both packets alike. */
SUBPROG bool shorten_ip_header(struct __sk_buff *skb, const struct packet *pkt, __u32 length)
{
	struct iphdr ip;

	if (!pkt)
		return false;
	if (pkt->ipv6) {
		__be16 payload = bpf_htons(length);

		return store(skb, pkt->l3 + offsetof(struct ipv6hdr, payload_len), &payload,
		             sizeof(payload)) &&
		       store(skb, pkt->l3 + offsetof(struct ipv6hdr, nexthdr), &pkt->tuple.protocol,
		             sizeof(pkt->tuple.protocol));
	}
	if (!load(skb, pkt->l3, &ip, sizeof(ip)))
		return false;
	ip.ihl = sizeof(ip) / 4;
	ip.tot_len = bpf_htons(sizeof(ip) + length);
	ip.frag_off = bpf_htons(IPV4_DONT_FRAGMENT);
	ip.check = 0;
	ip.check = ~fold(bpf_csum_diff(NULL, 0, (__be32 *)&ip, sizeof(ip), 0));
	return store(skb, pkt->l3, &ip, sizeof(ip));
}

SUBPROG bool store_note(struct __sk_buff *skb, const struct packet *pkt, const struct note *note)
{
	if (!pkt || !note)
		return false;

	const struct tuple *tuple = &pkt->tuple;
	bool tcp = is_tcp(pkt);
	struct tcp_header l4 = {
	        .sport = bpf_htons(tuple->sport),
	        .dport = bpf_htons(tuple->dport),
	        .seq = bpf_htonl(tcp ? pkt->tcp_seq : NOTE_UDP_LENGTH << 16),
	        .words = tcp ? sizeof(l4) / 4 << 4 : 0,
	};
	__u32 ip = pkt->ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
	__u32 header = least_header(pkt), length = header + sizeof(*note), at = pkt->l3 + ip;
	__u32 sum = pseudo_sum(tuple, tuple->protocol, length);

	sum = bpf_csum_diff(NULL, 0, (__be32 *)&l4, sizeof(l4), sum);

	__u16 checksum = ~fold(bpf_csum_diff(NULL, 0, (__be32 *)note, sizeof(*note), sum));

	return reset_payload(skb, pkt, ip + length) && shorten_ip_header(skb, pkt, length) &&
	       store(skb, at, &l4, sizeof(l4)) && store(skb, at + header, note, sizeof(*note)) &&
	       store(skb, at + (tcp ? TCP_CHECKSUM : UDP_CHECKSUM), &checksum, sizeof(checksum));
}

/* At egress, for the copy that `send_copy_for_note` has made. Returns the verdict. */
SUBPROG int send_note(struct __sk_buff *skb, const struct packet *pkt, struct signed_note *message)
{
	struct hop hop = {.ifindex = skb->ifindex};

	if (!pkt || !message || !write_note(pkt, message))
		return TC_ACT_SHOT;
	if (!store_note(skb, pkt, &message->note) || !ensure_ethernet(skb, pkt))
		return drop(pkt, DROP_REWRITE_FAILED);

	enum drop_reason reason = find_route(skb, &pkt->tuple, 1, &hop);

	return reason ? drop(pkt, reason) : redirect_to_neighbour(skb, pkt, &hop);
}
