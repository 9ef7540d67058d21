/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Answers the node's ARP requests and neighbour solicitations for the placeholder next hop. A
 * permanent neighbour entry would be lost whenever the kernel or someone flushes the device's.
 */
#pragma once

#include "packet/nat.h"
#include "packet/send.h"

#define ARP_REQUEST 1
#define ARP_REPLY 2
#define SOLICITATION 135
#define ADVERTISEMENT 136
#define ROUTER_SOLICITED_OVERRIDE 0xe0000000
#define TARGET_MAC_OPTION 2

struct arp {
	__u8 types_and_lengths[6];
	__be16 operation;
	struct mac sender_mac;
	__be32 sender;
	struct mac target_mac;
	__be32 target;
} __attribute__((packed));

/* From the addresses of the IPv6 header on. Linux always adds the one option. */
struct discovery {
	struct ip_addr src;
	struct ip_addr dst;
	__u8 type;
	__u8 code;
	__sum16 checksum;
	__be32 flags;
	struct ip_addr target;
	__u8 option;
	__u8 option_length;
	struct mac mac;
};

#define DISCOVERY_AT (ETH_HLEN + offsetof(struct ipv6hdr, saddr))
#define DISCOVERY_LENGTH (sizeof(struct discovery) - offsetof(struct discovery, type))

INLINE void write_placeholder_mac(struct mac *mac)
{
	__be64 octets = bpf_cpu_to_be64(PLACEHOLDER_MAC << 16);

	__builtin_memcpy(mac, &octets, sizeof(*mac));
}

INLINE bool write_arp_reply(struct __sk_buff *skb)
{
	struct arp arp __attribute__((aligned(4)));

	if (!load(skb, ETH_HLEN, &arp, sizeof(arp)) || arp.operation != bpf_htons(ARP_REQUEST) ||
	    arp.target != bpf_htonl(PLACEHOLDER_IPV4))
		return false;
	arp.operation = bpf_htons(ARP_REPLY);
	arp.target_mac = arp.sender_mac;
	arp.target = arp.sender;
	write_placeholder_mac(&arp.sender_mac);
	arp.sender = bpf_htonl(PLACEHOLDER_IPV4);
	return store(skb, ETH_HLEN, &arp, sizeof(arp));
}

INLINE bool write_advertisement(struct __sk_buff *skb)
{
	struct discovery nd;
	__u8 next = 0;

	if (!load(skb, ETH_HLEN + offsetof(struct ipv6hdr, nexthdr), &next, sizeof(next)) ||
	    next != PROTOCOL_ICMPV6 || !load(skb, DISCOVERY_AT, &nd, sizeof(nd)) ||
	    nd.type != SOLICITATION || !is_placeholder_ipv6(WORDS(&nd.target)))
		return false;
	nd.dst = nd.src;
	nd.src = nd.target;
	nd.type = ADVERTISEMENT;
	nd.checksum = 0;
	nd.flags = bpf_htonl(ROUTER_SOLICITED_OVERRIDE);
	nd.option = TARGET_MAC_OPTION;
	write_placeholder_mac(&nd.mac);
	/* The struct begins with the pseudo-header's addresses. */
	nd.checksum = ~fold(bpf_csum_diff(NULL, 0, (__be32 *)&nd, sizeof(nd),
	                                  bpf_htonl(DISCOVERY_LENGTH + PROTOCOL_ICMPV6)));
	return store(skb, DISCOVERY_AT, &nd, sizeof(nd));
}

/* At egress. Returns NEXT for any other packet. */
SUBPROG int answer_for_placeholder(struct __sk_buff *skb)
{
	struct mac macs[2];

	if (!(skb->protocol == bpf_htons(ETH_P_ARP) ? write_arp_reply(skb)
	                                            : write_advertisement(skb)))
		return NEXT;
	write_placeholder_mac(&macs[1]);
	if (!load(skb, offsetof(struct ethhdr, h_source), &macs[0], sizeof(macs[0])) ||
	    !store(skb, 0, macs, sizeof(macs)))
		return TC_ACT_SHOT;
	bpf_skb_change_type(skb, PACKET_HOST);
	return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
}

INLINE bool may_ask_for_neighbour(struct __sk_buff *skb)
{
	return skb->protocol == bpf_htons(ETH_P_ARP) ||
	       (skb->protocol == bpf_htons(ETH_P_IPV6) &&
	        skb->len == DISCOVERY_AT + sizeof(struct discovery));
}
