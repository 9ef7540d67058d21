/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Only the first fragment of a datagram has ports. This remembers them for the others. */
#pragma once

#include "packet/parse.h"

#define DATAGRAM_LIFETIME (5 * SECOND)

INLINE void read_datagram_key(const struct packet *pkt, __u32 id, struct datagram_key *key)
{
	key->src = pkt->tuple.src;
	key->dst = pkt->tuple.dst;
	key->id = id;
	key->protocol = pkt->ipv6 ? PROTOCOL_ANY : pkt->tuple.protocol;
	key->hook = pkt->tuple.hook;
	key->pad[0] = key->pad[1] = 0;
}

/* A packet that we fragment may have many chunks, so its first fragment does not show its length.
 */
SUBPROG int record_sctp_length(const struct packet *pkt, __u32 id)
{
	if (!pkt)
		return 0;

	struct datagram datagram = {.seen = bpf_ktime_get_coarse_ns(),
	                            .protocol = PROTOCOL_SCTP,
	                            .sctp_length = pkt->sctp_length};
	struct datagram_key key;

	read_datagram_key(pkt, pkt->ipv6 ? id : (__u16)id, &key);
	return bpf_map_update_elem(&fl_datagrams, &key, &datagram, BPF_ANY);
}

/* Gives a later fragment its ports. False if its first fragment has not come. */
SUBPROG bool follow_datagram(struct packet *pkt)
{
	if (!pkt)
		return false;

	struct tuple *tuple = &pkt->tuple;
	struct datagram datagram = {.seen = bpf_ktime_get_coarse_ns()};
	struct datagram_key key;

	read_datagram_key(pkt, pkt->fragment_id, &key);

	const struct datagram *known = bpf_map_lookup_elem(&fl_datagrams, &key);

	if (known && datagram.seen > known->seen + DATAGRAM_LIFETIME)
		known = NULL;

	if (!pkt->fragment_offset) {
		/* Only now can it be told whether the early ones were ours, and so a loss. */
		pkt->lost_fragments = known && known->protocol == PROTOCOL_ANY;
		if (known && known->sctp_length && is_sctp(pkt))
			pkt->sctp_length = known->sctp_length;
		datagram.sport = tuple->sport;
		datagram.dport = tuple->dport;
		datagram.protocol = tuple->protocol;
		bpf_map_update_elem(&fl_datagrams, &key, &datagram, BPF_ANY);
		return true;
	}
	if (!known) {
		bpf_map_update_elem(&fl_datagrams, &key, &datagram, BPF_ANY);
		return false;
	}
	tuple->sport = known->sport;
	tuple->dport = known->dport;
	tuple->protocol = known->protocol;
	return tuple->protocol != PROTOCOL_ANY;
}
