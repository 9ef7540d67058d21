/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A kept packet shows itself by its TTL or hop limit, so the backend's node knows to demand a note
 * even if that was lost. A node that knows nothing of this sees an ordinary packet.
 *
 * Hosts start at 64, 128 or 255, so no packet arrives with a TTL from 145 to 176 by itself. Egress
 * lowers that of any other packet which would. Each marker lasts for 15 routers.
 */
#pragma once

#include "features/keep/maps.h"
#include "packet/segment.h"

/* Each is the TTL that the entry node sets. */
enum marker {
	MARKER_NONE = 144,
	MARKER_CONTINUES = 160, /* the backend's node knows this flow's client */
	MARKER_OPENS = 176,     /* a note for this very packet has gone ahead */
};

#define USUAL_TTL 64
/* A marker raises the TTL. No packet with less than this gets one, so that a loop can be ended. */
#define LEAST_TTL_TO_MARK 8

INLINE bool is_ipv6_packet(const struct __sk_buff *skb)
{
	return skb->protocol == bpf_htons(ETH_P_IPV6);
}

/* Where the IP header begins, for the helpers that write. */
INLINE __u32 link_header_bytes(const struct __sk_buff *skb)
{
	const struct device *device = get_device(skb->ifindex);

	return device && device->headerless ? 0 : ETH_HLEN;
}

INLINE __u32 ttl_offset(const struct __sk_buff *skb)
{
	return is_ipv6_packet(skb) ? offsetof(struct ipv6hdr, hop_limit)
	                           : offsetof(struct iphdr, ttl);
}

INLINE __u8 get_ttl(struct __sk_buff *skb)
{
	__u8 ttl = 0;

	bpf_skb_load_bytes_relative(skb, ttl_offset(skb), &ttl, 1, BPF_HDR_START_NET);
	return ttl;
}

INLINE enum marker marker_of(__u8 ttl)
{
	if (ttl <= MARKER_NONE || ttl > MARKER_OPENS)
		return MARKER_NONE;
	return ttl <= MARKER_CONTINUES ? MARKER_CONTINUES : MARKER_OPENS;
}

SUBPROG bool set_ttl(struct __sk_buff *skb, __u32 wanted)
{
	__u32 ip = link_header_bytes(skb);

	/* IPv6 has no header checksum to make up for the change in a sum that the NIC has taken. */
	if (is_ipv6_packet(skb)) {
		__u8 pair[2];

		if (!load(skb, offsetof(struct ipv6hdr, nexthdr), pair, sizeof(pair)))
			return false;
		pair[1] = wanted;
		return !bpf_skb_store_bytes(skb, ip + offsetof(struct ipv6hdr, nexthdr), pair,
		                            sizeof(pair), BPF_F_RECOMPUTE_CSUM);
	}

	struct {
		__u8 ttl, protocol;
		__be16 check;
	} part;

	if (!load(skb, offsetof(struct iphdr, ttl), &part, sizeof(part)))
		return false;

	/* RFC 1624. */
	__u32 sum = (__u16)~bpf_ntohs(part.check) + (__u16) ~(part.ttl << 8) + (wanted << 8);

	sum = (sum & 0xffff) + (sum >> 16);
	part.check = bpf_htons(~(sum + (sum >> 16)));
	part.ttl = wanted;
	return !bpf_skb_store_bytes(skb, ip + offsetof(struct iphdr, ttl), &part, sizeof(part), 0);
}

/*
 * A packet may pass egress twice, as on a VLAN, and its marker must stay. The port tells it from a
 * tunnel's outer packet, which inherits tc_index and may inherit the TTL.
 */
INLINE __u16 marked_index(const struct segment *segment)
{
	return 0x4000 | (segment->packet.tuple.sport & 0x3fff);
}
