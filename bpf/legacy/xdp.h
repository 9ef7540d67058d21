/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The packet path in the driver, for flows between an outside client and a backend elsewhere. tc
 * opens them, and gets every packet unchanged that is anything but plain. Both use the same flows,
 * so XDP can come and go under load.
 */
#pragma once

#include "flow/find.h"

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

	*pkt = (struct packet){.tuple.hook = HOOK_INGRESS, .l3 = ETH_HLEN, .ipv6 = ipv6};

	struct tcp_header *l4 = parse_plain(start + ETH_HLEN, end, ipv6, pkt);

	if (!l4 || !covers(pkt, least_header(pkt), end - start))
		return false;

	__sum16 *checksum = (void *)l4 + (is_tcp(pkt) ? TCP_CHECKSUM : UDP_CHECKSUM);

	/* Linux 6.1 has forgotten that TCP got the longer bounds check, and clang must not drop
	 * this. */
	barrier_var(checksum);
	*frame = (struct frame){start, start + ETH_HLEN, l4, checksum};
	return (void *)(checksum + 1) <= end;
}

/* A sender on the same machine may have left the checksum to a device. Only tc can pass that on. */
INLINE bool has_unfinished_checksum(const struct packet *pkt, const struct frame *frame)
{
	return *frame->checksum ==
	       pseudo_sum(&pkt->tuple, pkt->tuple.protocol, pkt->length - (pkt->l4 - pkt->l3));
}

INLINE bool may_forward(struct xdp_md *ctx, const struct packet *pkt, struct flow *flow,
                        const struct translation *t, __u64 now)
{
	if (t->origin != ORIGIN_OUTSIDE || t->pod_device || t->kind != FLOW_SERVICE ||
	    pkt->ttl <= 1)
		return false;
	/*
	 * Only a packet that goes through the kernel makes it check that a neighbour is still
	 * there, so each flow sends one by tc about every four seconds.
	 */
	if (flow->phase == PHASE_SILENT || flow->seen >> 32 != now >> 32 ||
	    has_expired(&pkt->tuple, flow, now) || may_need_note(pkt, flow, now))
		return false;
	if (t->side == SIDE_BACKEND)
		return t->exit == EXIT_CLIENT;
	return t->exit == EXIT_ROUTE && t->ifindex == ctx->ingress_ifindex &&
	       (is_udp(pkt) ? is_upheld(pkt, flow, t) : !opens(pkt));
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

	if (ipv6) {
		struct ipv6hdr *ip = frame->ip;

		__builtin_memcpy(&ip->saddr, &to->src, sizeof(ip->saddr));
		__builtin_memcpy(&ip->daddr, &to->dst, sizeof(ip->daddr));
		ip->hop_limit--;
	} else {
		struct ipv4_tail *tail = frame->ip + offsetof(struct iphdr, ttl);

		*tail = new_ipv4_tail(pkt, to, change, true);
	}
	frame->l4->sport = bpf_htons(to->sport);
	frame->l4->dport = bpf_htons(to->dport);
	if (is_udp(pkt) && !*frame->checksum)
		return;

	__u16 sum = adjusted(*frame->checksum, change + port_change(&pkt->tuple, to));

	*frame->checksum = is_udp(pkt) && !sum ? 0xffff : sum;
}

/* Gives the device to leave by, or 0, and the MAC addresses. */
INLINE __u32 find_frame_hop(struct xdp_md *xdp, const struct packet *pkt, struct flow *flow,
                            struct translation *t, enum reply_path path)
{
	__u32 wanted = t->side == SIDE_BACKEND && path == REPLY_PATH_DEVICE ? t->ifindex : 0;
	bool remembers = may_remember_hop(pkt, t);
	struct bpf_fib_lookup fib;

	if (remembers && knows_hop(t, pkt->length))
		return t->next_hop_ifindex;
	if (look_up_route(xdp, &t->to, pkt->length, wanted, 0, &fib) != BPF_FIB_LKUP_RET_SUCCESS ||
	    (wanted && fib.ifindex != wanted))
		return 0;
	__builtin_memcpy(t->reply_macs, fib.dmac, ETH_ALEN);
	__builtin_memcpy(t->reply_macs + ETH_ALEN, fib.smac, ETH_ALEN);
	/* tc goes by it too, and must not do so for a device that needs the packet's route. */
	if (remembers && transmits_xdp(fib.ifindex))
		set_hop(flow, fib.ifindex, t->reply_macs, pkt->length);
	return fib.ifindex;
}

INLINE int serve_frame(struct xdp_md *xdp, bool ipv6)
{
	struct context *ctx = get_context();
	struct frame frame;

	if (!ctx || !parse_frame(xdp, ipv6, &ctx->packet, &frame))
		return XDP_PASS;

	const struct packet *pkt = &ctx->packet;
	struct translation *t = &ctx->translation;
	struct flow *flow = bpf_map_lookup_elem(&fl_flows, &pkt->tuple);

	if (!flow)
		return XDP_PASS;

	__u64 now = bpf_ktime_get_coarse_ns();

	read_translation(flow, now, t);

	enum reply_path path = reply_path_of(t);

	/* tc follows the sender, and answers it. */
	if (path == REPLY_PATH_SENDER &&
	    (t->side == SIDE_BACKEND || has_new_sender(frame.eth->h_source, t)))
		return XDP_PASS;
	if (!may_forward(xdp, pkt, flow, t, now) || has_unfinished_checksum(pkt, &frame))
		return XDP_PASS;

	__u32 ifindex = find_frame_hop(xdp, pkt, flow, t, path), only = 0;

	if (!ifindex || !transmits_xdp(ifindex))
		return XDP_PASS;

	__u64 *count = bpf_map_lookup_elem(&fl_xdp_packets, &only);

	if (count)
		++*count;
	if (is_listening())
		hear_packet(pkt);
	touch(flow, pkt, now);
	rewrite_frame(pkt, ipv6, &t->to, &frame);
	__builtin_memcpy(frame.eth, t->reply_macs, sizeof(t->reply_macs));
	return ifindex == xdp->ingress_ifindex ? XDP_TX : bpf_redirect(ifindex, 0);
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
