/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads the packets that can be cached: whole TCP and UDP with no options, to one MAC address. */
#pragma once

#include "packet/segment.h"

#define IPV4_FRAGMENT_BITS 0x3fff
#define IPV6_FLOW_LABEL 0xfffff
#define ECN_CAPABLE 2
#define ECN_CONGESTED 3
#define TCP_CONTROL (TCP_SYN | TCP_FIN | TCP_RST)
#define TCP_CHECKSUM 16
#define UDP_CHECKSUM 6

/* A UDP header has only the ports in common with this. */
struct tcp_header {
	__be16 sport, dport;
	__be32 sequence, ack;
	__u8 words, flags;
	__be16 window;
	__sum16 checksum;
	__be16 urgent;
};

/* What the stack may go by, besides the tuple. It must match for a packet to be treated alike. */
struct signature {
	__u32 ifindex; /* for a bridge, the port */
	__u32 mark;
	__u16 macs[ETH_ALEN];
	__u8 ttl;
	__u8 dscp;
	__u8 pad[2];
} __attribute__((aligned(8)));

struct frame {
	struct signature signature;
	struct tuple tuple;
	__u32 length;  /* from the IP header on */
	__u32 longest; /* the same for each packet that GSO will make of it */
	__u32 id;      /* or the flow label */
	__u32 sequence, ack;
	__u8 header_bytes; /* of IP and the transport */
	__u8 tcp_flags;
	__u8 ecn;
	bool ipv6;
};

/* Ends a ones' complement sum. */
INLINE __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

INLINE bool is_tcp_frame(const struct frame *frame)
{
	return frame->tuple.protocol == PROTOCOL_TCP;
}

INLINE __u32 ip_header_bytes(bool ipv6)
{
	return ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

INLINE bool read_ipv4(const struct iphdr *ip, struct frame *frame)
{
	set_ipv4(&frame->tuple.src, ip->saddr);
	set_ipv4(&frame->tuple.dst, ip->daddr);
	frame->tuple.protocol = ip->protocol;
	frame->signature.ttl = ip->ttl;
	frame->signature.dscp = ip->tos >> 2;
	frame->ecn = ip->tos & ECN_CONGESTED;
	frame->length = bpf_ntohs(ip->tot_len);
	frame->id = ip->id;
	return ip->version == 4 && ip->ihl == 5 && !(ip->frag_off & bpf_htons(IPV4_FRAGMENT_BITS));
}

INLINE bool read_ipv6(const struct ipv6hdr *ip, struct frame *frame)
{
	__u32 first_word = bpf_ntohl(*(const __be32 *)ip);

	set_ipv6(&frame->tuple.src, ip->saddr.s6_addr32);
	set_ipv6(&frame->tuple.dst, ip->daddr.s6_addr32);
	frame->tuple.protocol = ip->nexthdr;
	frame->signature.ttl = ip->hop_limit;
	frame->signature.dscp = first_word >> 22 & 0x3f;
	frame->ecn = first_word >> 20 & ECN_CONGESTED;
	frame->length = sizeof(*ip) + bpf_ntohs(ip->payload_len);
	frame->id = first_word & IPV6_FLOW_LABEL;
	/* A mapped address must not find IPv4's entries. */
	return first_word >> 28 == 6 && !is_ipv4(&frame->tuple.src) && !is_ipv4(&frame->tuple.dst);
}

/* `ipv6` must be a constant. The caller knows the device and the mark. */
INLINE bool read_frame(const void *start, const void *end, bool ipv6, struct frame *frame)
{
	const struct tcp_header *l4 = start + ETH_HLEN + ip_header_bytes(ipv6);

	*frame = (struct frame){.ipv6 = ipv6};
	if ((const void *)l4 + UDP_HEADER_BYTES > end || (*(const __u8 *)start & 1) ||
	    !(ipv6 ? read_ipv6(start + ETH_HLEN, frame) : read_ipv4(start + ETH_HLEN, frame)))
		return false;
#pragma unroll
	for (int i = 0; i < ETH_ALEN; i++)
		frame->signature.macs[i] = ((const __u16 *)start)[i];
	frame->tuple.sport = bpf_ntohs(l4->sport);
	frame->tuple.dport = bpf_ntohs(l4->dport);
	frame->header_bytes = ip_header_bytes(ipv6) + UDP_HEADER_BYTES;
	if (frame->tuple.protocol != PROTOCOL_UDP) {
		if (!is_tcp_frame(frame) || (const void *)(l4 + 1) > end)
			return false;
		frame->sequence = bpf_ntohl(l4->sequence);
		frame->ack = bpf_ntohl(l4->ack);
		frame->tcp_flags = l4->flags;
		frame->header_bytes = ip_header_bytes(ipv6) + (l4->words >> 4) * 4;
	}
	frame->longest = frame->length;
	return frame->length >= frame->header_bytes;
}

INLINE bool read_ethernet(const void *start, const void *end, __be16 type, struct frame *frame)
{
	if (type == bpf_htons(ETH_P_IPV6))
		return read_frame(start, end, true, frame);
	return type == bpf_htons(ETH_P_IP) && read_frame(start, end, false, frame);
}

/* Before encryption as well as after decryption, if a NIC does the work. */
INLINE bool has_ipsec_state(struct __sk_buff *skb)
{
	struct bpf_xfrm_state state;

	return !bpf_skb_get_xfrm_state(skb, 0, &state, sizeof(state), 0);
}

INLINE bool read_skb(struct __sk_buff *skb, struct frame *frame)
{
	const void *start = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;

	if (!read_ethernet(start, end, skb->protocol, frame) || skb->vlan_present ||
	    ETH_HLEN + frame->length > skb->len)
		return false;
	frame->signature.ifindex = skb->ifindex;
	frame->signature.mark = skb->mark;
	if (skb->gso_size)
		frame->longest = frame->header_bytes + skb->gso_size;
	return true;
}

INLINE bool same_signature(const struct signature *a, const struct signature *b)
{
	const __u64 *x = (const __u64 *)a, *y = (const __u64 *)b;

	return !((x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2]));
}
