/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A redirect does not fragment, so this does. The fragments go to the same hook again, and are
 * served there like any others.
 */
#pragma once

#include "packet/fragment_ports.h"
#include "packet/fragment_turn.h"
#include "packet/nat.h"
#include "packet/send.h"

#define MAX_FRAGMENTS 128
#define MAX_PAYLOAD 0xffff
#define SUM_CHUNK 512
#define NET_XMIT_DROP 1
#define TUNNEL_HEADROOM 128

struct fragmenting {
	__u32 headers; /* the length of what each piece repeats */
	__u32 payload;
	__u32 piece;
	__u32 id;
	__u32 sent;
};

SUBPROG int sum_chunk(__u32 offset, __u32 length, __u32 sum)
{
	struct scratch *scratch = get_scratch();

	if (!scratch || offset >= length)
		return sum;
	return bpf_csum_diff(NULL, 0,
	                     (__be32 *)&scratch->payload[bounded(offset + 1, MAX_PAYLOAD) - 1],
	                     bounded((length - offset + 3) & ~3, SUM_CHUNK), sum);
}

/* A checksum that was left to the device holds only the pseudo-header's sum. No device will see it.
 */
SUBPROG bool finish_checksum(const struct packet *pkt, __u32 length)
{
	struct scratch *scratch = get_scratch();

	if (!pkt || !scratch)
		return false;

	__u16 *checksum = (__u16 *)&scratch->payload[is_tcp(pkt) ? TCP_CHECKSUM : UDP_CHECKSUM];
	__u32 sum = 0;

	if (*checksum != pseudo_sum(&pkt->tuple, pkt->tuple.protocol, length))
		return false;
	__builtin_memset(&scratch->payload[bounded(length, MAX_PAYLOAD)], 0, 3);
	for (__u32 offset = 0; offset <= MAX_PAYLOAD; offset += SUM_CHUNK)
		sum = sum_chunk(offset, length, sum);
	*checksum = (__u16)~fold(sum) ?: 0xffff;
	return true;
}

INLINE bool store_ipv4_fragment(struct __sk_buff *skb, const struct packet *pkt,
                                const struct fragmenting *c, __u32 offset, __u32 length, bool more)
{
	struct scratch *scratch = get_scratch();

	if (!scratch)
		return false;

	struct iphdr *ip = (struct iphdr *)scratch->headers;

	ip->tot_len = bpf_htons(c->headers + length);
	ip->id = c->id;
	ip->frag_off = bpf_htons(offset / 8 | (more ? IPV4_MORE_FRAGMENTS : 0));
	ip->check = 0;
	ip->check = ~fold(
	        bpf_csum_diff(NULL, 0, (__be32 *)ip, bounded(c->headers, MAX_IPOPTLEN + 20), 0));
	return store_some(skb, pkt->l3, ip, c->headers, MAX_HEADERS);
}

INLINE bool store_ipv6_fragment(struct __sk_buff *skb, const struct packet *pkt,
                                const struct fragmenting *c, __u32 offset, __u32 length, bool more)
{
	struct fragment_header header = {pkt->tuple.protocol, 0,
	                                 bpf_htons(offset | (more ? IPV6_MORE_FRAGMENTS : 0)),
	                                 c->id};
	__u32 at = pkt->l3 + c->headers - sizeof(header);
	struct scratch *scratch = get_scratch();
	__u8 next = IPPROTO_FRAGMENT;

	if (!scratch)
		return false;
	((struct ipv6hdr *)scratch->headers)->payload_len =
	        bpf_htons(c->headers + length - sizeof(struct ipv6hdr));
	if (!store_some(skb, pkt->l3, scratch->headers, c->headers, sizeof(scratch->headers)))
		return false;
	if (pkt->fragment)
		return store(skb, at + offsetof(struct fragment_header, offset), &header.offset,
		             sizeof(header.offset));
	return store(skb, pkt->next_header, &next, sizeof(next)) &&
	       store(skb, at, &header, sizeof(header));
}

/* Turns the packet into the next piece. */
SUBPROG bool make_fragment(struct __sk_buff *skb, const struct packet *pkt, struct fragmenting *c)
{
	struct scratch *scratch = get_scratch();

	if (!pkt || !c || !scratch)
		return false;

	__u32 start = c->sent;
	bool last = start + c->piece >= c->payload, more = !last || pkt->more_fragments;
	__u32 length = last ? c->payload - start : c->piece, offset = pkt->fragment_offset + start;

	if (length < c->piece && bpf_skb_adjust_room(skb, length - c->piece, BPF_ADJ_ROOM_NET, 0))
		return false;
	if (!(pkt->ipv6 ? store_ipv6_fragment(skb, pkt, c, offset, length, more)
	                : store_ipv4_fragment(skb, pkt, c, offset, length, more)) ||
	    !store_some(skb, pkt->l3 + c->headers,
	                &scratch->payload[bounded(start + 1, MAX_PAYLOAD) - 1], length,
	                MAX_FRAGMENT_SIZE))
		return false;
	c->sent += length;
	return true;
}

/*
 * Each fragment is a copy of the datagram's buffer, and is charged that much memory. The receiver
 * joins the others into the first one's buffer if they fit, and its socket then pays for only one.
 */
INLINE bool restore_tailroom(struct __sk_buff *skb)
{
	__u32 length = skb->len;

	return !bpf_skb_adjust_room(skb, RESET_SURPLUS - TUNNEL_HEADROOM, BPF_ADJ_ROOM_NET, 0) &&
	       !bpf_skb_change_tail(skb, length, 0);
}

/*
 * In place of `reset_payload`, for SCTP on its way into a tunnel. That cancels the wait for a
 * checksum, but the kernel remembers that it was a CRC, and writes one over the tunnel's own
 * header. It forgets only once it has written the CRC. So the place for that stays, behind the IP
 * packet.
 */
INLINE bool move_crc_to_trailer(struct __sk_buff *skb, const struct packet *pkt, __u32 length)
{
	return !bpf_skb_change_tail(skb, pkt->l4 + sizeof(struct sctp_header), 0) &&
	       !bpf_skb_adjust_room(skb, pkt->l3 + length - pkt->l4, BPF_ADJ_ROOM_NET, 0);
}

SUBPROG int send_fragments(struct __sk_buff *skb, const struct packet *whole, __u32 mtu,
                           __u32 ifindex)
{
	struct scratch *scratch = get_scratch();

	if (!whole || !scratch)
		return TC_ACT_SHOT;

	/* The hook that serves a fragment overwrites fl_context. */
	const struct packet copy = *whole, *pkt = &copy;
	struct fragmenting c = {.headers = pkt->divisible - pkt->l3, .id = pkt->fragment_id};

	c.payload = pkt->length - c.headers;
	if (!load_some(skb, pkt->l3, scratch->headers, c.headers, MAX_HEADERS) ||
	    !load_some(skb, pkt->divisible, scratch->payload, c.payload, MAX_PAYLOAD))
		return drop(pkt, DROP_REWRITE_FAILED);

	bool has_trailer = false;

	if (!pkt->fragment) {
		if (is_sctp(pkt))
			has_trailer = finish_sctp_checksum(c.payload) && is_tunnel(ifindex);
		else
			finish_checksum(pkt, c.payload);
		if (pkt->dont_fragment)
			c.id = bpf_get_prandom_u32();
		if (pkt->ipv6)
			c.headers += sizeof(struct fragment_header);
	}
	if (is_sctp(pkt) && !pkt->fragment_offset)
		record_sctp_length(pkt, c.id);
	if (has_trailer)
		mtu -= sizeof(struct sctp_header);

	c.piece = (mtu - c.headers < MAX_FRAGMENT_SIZE ? mtu - c.headers : MAX_FRAGMENT_SIZE) & ~7;
	if (mtu <= c.headers || c.piece * MAX_FRAGMENTS < c.payload ||
	    pkt->fragment_offset + c.payload > MAX_PAYLOAD)
		return drop(pkt, DROP_TOO_BIG);
	if (has_trailer ? !move_crc_to_trailer(skb, pkt, c.headers + c.piece)
	                : !reset_payload(skb, pkt, c.headers + c.piece) || !restore_tailroom(skb))
		return drop(pkt, DROP_REWRITE_FAILED);

	__u64 same_hook = pkt->tuple.hook == HOOK_INGRESS ? BPF_F_INGRESS : 0;

	for (int i = 0; i < MAX_FRAGMENTS && make_fragment(skb, pkt, &c); i++) {
		if (c.sent == c.payload)
			return bpf_redirect(skb->ifindex, same_hook);

		long result = bpf_clone_redirect(skb, skb->ifindex, same_hook);

		if (result == NET_XMIT_DROP || result == -ENOBUFS)
			return drop(pkt, DROP_QUEUE_FULL);
		if (result < 0)
			break;
	}
	return drop(pkt, DROP_REWRITE_FAILED);
}

/* Sends the packet on as fragments that fit `mtu`, for the device `ifindex`. Returns the verdict.
 */
INLINE int fragment(struct __sk_buff *skb, const struct packet *pkt, __u32 mtu, __u32 ifindex)
{
	bool heavy = (__u64)pkt->length * pkt->length > (__u64)HEAVY_BYTES * mtu, has_turn = false;

	if (heavy)
		wait_for_turn(&has_turn);
	if (heavy && !has_turn)
		return drop(pkt, DROP_FRAGMENTER_BUSY);

	int verdict = send_fragments(skb, pkt, mtu, ifindex);

	if (heavy)
		end_turn();
	return verdict;
}

INLINE bool may_fragment(struct __sk_buff *skb, const struct packet *pkt,
                         const struct translation *t)
{
	if (skb->gso_size || pkt->icmp_error)
		return false;
	/* The kernel has cut it to fit the way to the client, and it goes by the entry node. */
	if (t->kind == FLOW_NOTED && pkt->fragment)
		return true;
	/*
	 * For its own packets this node is the source, not a router, and may always fragment. SCTP
	 * does better to learn the MTU, which it can unless it has dialled the node itself.
	 */
	return !pkt->dont_fragment ||
	       (t->origin == ORIGIN_NODE &&
	        (is_udp(pkt) || (is_sctp(pkt) && skb->ifindex == LOOPBACK_IFINDEX)));
}

/*
 * Linux keeps no IPv4 path MTU for an address of its own devices, and one for 127.0.0.1 would slow
 * all of localhost. So routers must be free to fragment what was sent to those.
 */
INLINE bool cannot_learn_mtu(struct __sk_buff *skb, const struct packet *pkt, const struct hop *hop)
{
	return skb->ifindex == LOOPBACK_IFINDEX && hop->way == WAY_NEIGHBOUR && !pkt->ipv6 &&
	       !is_tcp(pkt) && !pkt->icmp_error && pkt->dont_fragment;
}
