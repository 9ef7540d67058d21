/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The packet path in the driver, for flows between an outside client and a backend elsewhere. tc
 * opens them, and gets every packet unchanged that is anything but plain. Both use the same flows,
 * so XDP can come and go under load.
 */
#pragma once

#include "nat.h"
#include "track.h"

/* The headers of a packet with no options, which is the only kind that is served here. */
struct frame {
	struct ethhdr *eth;
	void *ip;
	struct tcp_header *l4; /* UDP has only the first bytes of this */
	__sum16 *checksum;
};

INLINE bool parse_frame(struct xdp_md *ctx, bool ipv6, struct packet *pkt, struct frame *frame)
{
	void *start = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	void *ip = start + ETH_HLEN,
	     *l4 = ip + (ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));

	*pkt = (struct packet){.tuple.hook = HOOK_INGRESS, .l3 = ETH_HLEN, .ipv6 = ipv6};
	*frame = (struct frame){start, ip, l4, l4 + UDP_CHECKSUM};
	if (l4 + SHORT_HEADER > end || !(ipv6 ? read_ipv6(ip, pkt) : read_ipv4(ip, pkt)))
		return false;
	if (pkt->fragment || pkt->l4 != l4 - start || ETH_HLEN + pkt->length > end - start)
		return false;
	pkt->tuple.sport = bpf_ntohs(frame->l4->sport);
	pkt->tuple.dport = bpf_ntohs(frame->l4->dport);
	if (is_udp(pkt))
		return true;
	if (!is_tcp(pkt) || l4 + sizeof(struct tcp_header) > end)
		return false;
	pkt->tcp_flags = frame->l4->flags;
	frame->checksum = &frame->l4->checksum;
	return true;
}

/* A sender on the same machine may have left the checksum to a device. Only tc can pass that on. */
INLINE bool has_unfinished_checksum(const struct packet *pkt, const struct frame *frame)
{
	return *frame->checksum == fold(pseudo_sum(&pkt->tuple, pkt->tuple.protocol,
	                                           pkt->length - (pkt->l4 - pkt->l3)));
}

STEP udp_flow_holds(const struct packet *pkt, const struct translation *t)
{
	struct frontend frontend = {};

	return pkt && t && is_frontend_port(pkt->tuple.dport, PROTOCOL_UDP) && has_source(pkt, t) &&
	       find_frontend(&pkt->tuple, &frontend) &&
	       !yields_to_listener(&pkt->tuple, &frontend) && backend_holds(pkt, t, &frontend);
}

INLINE bool may_forward(struct xdp_md *ctx, const struct packet *pkt, const struct flow *flow,
                        const struct translation *t)
{
	if (t->origin != ORIGIN_OUTSIDE || t->pod_device || !t->service || pkt->ttl <= 1)
		return false;
	/*
	 * Only a packet that goes through the kernel makes it check that a neighbour is still
	 * there, so each flow sends one by tc about every four seconds.
	 */
	if (flow->phase == PHASE_SILENT || flow->seen >> 32 != bpf_ktime_get_coarse_ns() >> 32)
		return false;
	if (t->side == SIDE_BACKEND)
		return t->exit == EXIT_CLIENT;
	return t->exit == EXIT_ROUTE && t->ifindex == ctx->ingress_ifindex &&
	       (is_udp(pkt) ? udp_flow_holds(pkt, t) : !opens(pkt));
}

INLINE bool transmits_xdp(__u32 ifindex)
{
	const enum xdp_state *state = bpf_map_lookup_elem(&fl_xdp_devices, &ifindex);

	return state && *state == XDP_ON;
}

INLINE void rewrite_frame(const struct packet *pkt, bool ipv6, const struct tuple *to,
                          const struct frame *frame)
{
	__u32 change = address_change(&pkt->tuple, to);
	__be32 old_ports = ports_of(&pkt->tuple), ports = ports_of(to);

	if (ipv6) {
		struct ipv6hdr *ip = frame->ip;

		__builtin_memcpy(&ip->saddr, &to->src, sizeof(ip->saddr));
		__builtin_memcpy(&ip->daddr, &to->dst, sizeof(ip->daddr));
		ip->hop_limit--;
	} else {
		struct iphdr *ip = frame->ip;

		ip->saddr = WORDS(&to->src)[3];
		ip->daddr = WORDS(&to->dst)[3];
		ip->ttl--;
		ip->check = adjusted(ip->check, fold(change) + (__u16)~bpf_htons(0x100));
	}
	frame->l4->sport = bpf_htons(to->sport);
	frame->l4->dport = bpf_htons(to->dport);
	if (is_udp(pkt) && !*frame->checksum)
		return;

	__u16 sum = adjusted(*frame->checksum, bpf_csum_diff(&old_ports, sizeof(ports), &ports,
	                                                     sizeof(ports), change));

	*frame->checksum = is_udp(pkt) && !sum ? 0xffff : sum;
}

INLINE int serve_frame(struct xdp_md *ctx, bool ipv6)
{
	struct bpf_fib_lookup fib;
	struct packet pkt;
	struct frame frame;

	if (!parse_frame(ctx, ipv6, &pkt, &frame))
		return XDP_PASS;

	struct flow *flow = bpf_map_lookup_elem(&fl_flows, &pkt.tuple);

	if (!flow)
		return XDP_PASS;

	const struct translation t = flow->translation;
	__u32 wanted = t.side == SIDE_BACKEND ? t.ifindex : 0, only = 0;

	if (!may_forward(ctx, &pkt, flow, &t) || has_unfinished_checksum(&pkt, &frame) ||
	    look_up_route(ctx, &t.to, pkt.length, wanted, &fib) != BPF_FIB_LKUP_RET_SUCCESS ||
	    (wanted && fib.ifindex != wanted) || !transmits_xdp(fib.ifindex))
		return XDP_PASS;

	__u64 *count = bpf_map_lookup_elem(&fl_xdp_packets, &only);

	if (count)
		++*count;
	touch(flow, &pkt);
	rewrite_frame(&pkt, ipv6, &t.to, &frame);
	__builtin_memcpy(frame.eth->h_dest, fib.dmac, ETH_ALEN);
	__builtin_memcpy(frame.eth->h_source, fib.smac, ETH_ALEN);
	return fib.ifindex == ctx->ingress_ifindex ? XDP_TX : bpf_redirect(fib.ifindex, 0);
}

INLINE int serve_in_driver(struct xdp_md *ctx)
{
	const struct ethhdr *eth = (void *)(long)ctx->data;

	if ((void *)(eth + 1) > (void *)(long)ctx->data_end)
		return XDP_PASS;
	if (eth->h_proto == bpf_htons(ETH_P_IPV6))
		return serve_frame(ctx, true);
	return eth->h_proto == bpf_htons(ETH_P_IP) ? serve_frame(ctx, false) : XDP_PASS;
}
