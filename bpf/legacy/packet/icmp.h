/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An ICMP error belongs to the flow of the packet that it quotes, and travels the other way. */
#pragma once

#include "packet/nat.h"

INLINE bool parse_quoted(struct __sk_buff *skb, const struct packet *error, struct packet *quoted)
{
	*quoted = (struct packet){
	        .l3 = error->l4 + SHORT_HEADER, .ipv6 = error->ipv6, .quoted = true};
	return parse(skb, quoted) && same_addr(&quoted->tuple.src, &error->tuple.dst);
}

SUBPROG bool key_of_error(struct __sk_buff *skb, const struct packet *error, struct tuple *key)
{
	struct packet quoted;

	if (!error || !key || !parse_quoted(skb, error, &quoted))
		return false;
	reverse(key, &quoted.tuple, error->tuple.hook);
	return true;
}

SUBPROG bool store_quoted(struct __sk_buff *skb, const struct packet *error,
                          const struct packet *quoted, const struct tuple *to)
{
	struct tuple sent;

	if (!error || !quoted || !to)
		return false;
	reverse(&sent, to, to->hook);

	__u32 change = address_change(&quoted->tuple, &sent), outer = checksum_offset(error);
	__be32 old_ports = ports_of(&quoted->tuple), ports = ports_of(&sent);
	__u16 old_sum = 0;

	/* In IPv4, the quoted header's own checksum makes up for the new addresses. */
	if (!store_addresses(skb, quoted, &sent, change, false) ||
	    (quoted->ipv6 && bpf_l4_csum_replace(skb, outer, 0, change, 0)) ||
	    !store(skb, quoted->l4, &ports, sizeof(ports)) ||
	    bpf_l4_csum_replace(skb, outer, old_ports, ports, sizeof(ports)))
		return false;

	/* The quote may end before the checksum, UDP may have none, and nobody checks SCTP's. */
	if (is_sctp(quoted) || !load(skb, checksum_offset(quoted), &old_sum, sizeof(old_sum)) ||
	    (is_udp(quoted) && !old_sum))
		return true;

	__u16 sum = adjusted(old_sum, change + port_change(&quoted->tuple, &sent));

	if (is_udp(quoted) && !sum)
		sum = 0xffff;
	return store(skb, checksum_offset(quoted), &sum, sizeof(sum)) &&
	       !bpf_l4_csum_replace(skb, outer, old_sum, sum, sizeof(sum));
}

/* Makes the quoted packet what it was when the error's receiver sent it. */
SUBPROG bool rewrite_quoted(struct __sk_buff *skb, const struct packet *error,
                            const struct tuple *to)
{
	struct packet quoted;

	return error && parse_quoted(skb, error, &quoted) && store_quoted(skb, error, &quoted, to);
}
