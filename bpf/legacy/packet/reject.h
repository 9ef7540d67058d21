/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Turns a packet that cannot be delivered into the reset, abort or ICMP error that says so. */
#pragma once

#include "packet/nat.h"
#include "packet/send.h"

#define ANSWER_INTERVAL (SECOND / 1000)
#define ANSWER_BURST 50
#define ANSWER_TTL 64

struct icmp_header {
	__u8 type;
	__u8 code;
	__sum16 checksum;
	__be32 mtu;
};

INLINE bool is_refusal(enum drop_reason reason)
{
	return reason == DROP_NO_BACKEND || reason == DROP_UNDECLARED_PORT;
}

/* Refusals have an allowance of their own, so that a flood of them cannot stop MTU discovery. */
INLINE bool within_rate(enum drop_reason reason)
{
	__u32 kind = is_refusal(reason);
	__u64 now = bpf_ktime_get_ns(), *due = bpf_map_lookup_elem(&fl_answer_times, &kind);

	if (!due || *due > now + ANSWER_BURST * ANSWER_INTERVAL)
		return false;
	*due = (*due > now ? *due : now) + ANSWER_INTERVAL;
	return true;
}

/* These two return the length of what they wrote, or 0. */
INLINE __u32 write_reset(const struct packet *pkt, struct tcp_header *reset)
{
	*reset = (struct tcp_header){
	        .sport = bpf_htons(pkt->tuple.dport),
	        .dport = bpf_htons(pkt->tuple.sport),
	        .ack = bpf_htonl(pkt->tcp_seq + 1),
	        .words = sizeof(*reset) / 4 << 4,
	        .flags = TCP_RST | TCP_ACK,
	};
	return sizeof(*reset);
}

INLINE __u32 write_error(struct __sk_buff *skb, const struct packet *pkt, enum drop_reason reason,
                         __u32 mtu, struct icmp_header *icmp)
{
	const __u32 most = MAX_ANSWER - sizeof(*icmp);
	__u32 quoted = skb->len - pkt->l3;

	if (reason == DROP_TOO_BIG)
		*icmp = (struct icmp_header){pkt->ipv6 ? 2 : 3, pkt->ipv6 ? 0 : 4, 0,
		                             bpf_htonl(mtu)};
	else if (reason == DROP_TTL_EXCEEDED)
		*icmp = (struct icmp_header){.type = pkt->ipv6 ? 3 : 11};
	else /* port unreachable */
		*icmp = (struct icmp_header){.type = pkt->ipv6 ? 1 : 3, .code = pkt->ipv6 ? 4 : 3};

	if (quoted > most)
		quoted = most;
	return load_some(skb, pkt->l3, icmp + 1, quoted, most) ? sizeof(*icmp) + quoted : 0;
}

INLINE void set_answer_checksum(const struct packet *pkt, __u8 protocol, __u8 *body, __u32 length)
{
	__u32 pseudo = protocol == PROTOCOL_ICMP ? 0 : pseudo_sum(&pkt->tuple, protocol, length);
	__u16 sum = ~fold(bpf_csum_diff(NULL, 0, (__be32 *)body, MAX_ANSWER, pseudo));

	*(__u16 *)(body + (protocol == PROTOCOL_TCP ? TCP_CHECKSUM : ICMP_CHECKSUM)) = sum;
}

/* The answer comes from the address that was dialled, which the sender is sure to accept. */
SUBPROG bool store_reject_header(struct __sk_buff *skb, const struct packet *pkt, __u32 protocol,
                                 __u32 length)
{
	if (!pkt)
		return false;
	if (pkt->ipv6) {
		struct ipv6hdr ip = {.version = 6,
		                     .payload_len = bpf_htons(length),
		                     .nexthdr = protocol,
		                     .hop_limit = ANSWER_TTL};

		__builtin_memcpy(&ip.saddr, &pkt->tuple.dst, sizeof(ip.saddr));
		__builtin_memcpy(&ip.daddr, &pkt->tuple.src, sizeof(ip.daddr));
		return store(skb, pkt->l3, &ip, sizeof(ip));
	}

	struct iphdr ip = {.version = 4,
	                   .ihl = sizeof(ip) / 4,
	                   .tot_len = bpf_htons(sizeof(ip) + length),
	                   .frag_off = bpf_htons(IPV4_DONT_FRAGMENT),
	                   .ttl = ANSWER_TTL,
	                   .protocol = protocol};

	ip.saddr = WORDS(&pkt->tuple.dst)[3];
	ip.daddr = WORDS(&pkt->tuple.src)[3];
	ip.check = ~fold(bpf_csum_diff(NULL, 0, (__be32 *)&ip, sizeof(ip), 0));
	return store(skb, pkt->l3, &ip, sizeof(ip));
}

/* Counts the packet as dropped, and answers it. Only outside clients are rate-limited. */
SUBPROG int reject(struct __sk_buff *skb, const struct packet *pkt, enum drop_reason reason,
                   __u32 mtu, bool limited)
{
	struct scratch *scratch = get_scratch();

	if (!pkt)
		return TC_ACT_SHOT;
	count_drop(reason, pkt->service, &pkt->tuple);
	if (!scratch || pkt->icmp_error || pkt->fragment_offset)
		return TC_ACT_SHOT;
	if (limited && !within_rate(reason))
		return drop(pkt, DROP_ANSWER_RATE_LIMIT);

	__u8 *body = __builtin_assume_aligned(scratch->answer, 8);
	bool in_kind = is_refusal(reason) && !is_udp(pkt);
	__u8 protocol = in_kind ? pkt->tuple.protocol : pkt->ipv6 ? PROTOCOL_ICMPV6 : PROTOCOL_ICMP;
	__u32 header = pkt->ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);

	__builtin_memset(body, 0, MAX_ANSWER);

	__u64 length = !in_kind      ? write_error(skb, pkt, reason, mtu, (void *)body)
	               : is_tcp(pkt) ? write_reset(pkt, (void *)body)
	                             : write_abort(skb, pkt, (void *)body);

	if (protocol != PROTOCOL_SCTP)
		set_answer_checksum(pkt, protocol, body, length);
	if (!reset_payload(skb, pkt, header + length) ||
	    !store_reject_header(skb, pkt, protocol, length) ||
	    !store_some(skb, pkt->l3 + header, body, length, MAX_ANSWER))
		return drop(pkt, DROP_REWRITE_FAILED);
	return send_back(skb, pkt);
}
