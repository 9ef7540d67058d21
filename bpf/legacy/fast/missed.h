/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The last segment that conntrack has missed in each direction of a connection. A TCP shortcut
 * holds only while its direction has such a record, so deleting that ends it on every CPU.
 */
#pragma once

#include "fast/maps.h"
#include "packet/parse.h"

INLINE struct segment segment_of(const struct packet *pkt)
{
	return (struct segment){.end = pkt->tcp_seq + pkt->tcp_payload, .ack = pkt->tcp_ack};
}

INLINE bool start_missing(const struct tuple *tuple, const struct packet *pkt)
{
	struct segment segment = segment_of(pkt);

	return !bpf_map_update_elem(&fl_shortened, tuple, &segment, BPF_ANY);
}

/* False if conntrack must see this one. */
INLINE bool record_missed(const struct tuple *tuple, const struct packet *pkt)
{
	struct segment *last = bpf_map_lookup_elem(&fl_shortened, tuple);

	if (last)
		*last = segment_of(pkt);
	return last;
}

INLINE void stop_missing(const struct tuple *tuple)
{
	/* A lookup takes no lock, and most connections have no record. */
	if (bpf_map_lookup_elem(&fl_shortened, tuple))
		bpf_map_delete_elem(&fl_shortened, tuple);
}

/* Conntrack's own test of a reset's sequence number, on the segments that it has missed. */
INLINE bool follows_missed(const struct tuple *tuple, const struct tuple *back, __u32 sequence)
{
	const struct segment *sent = bpf_map_lookup_elem(&fl_shortened, tuple);

	if (sent && sent->end == sequence)
		return true;

	const struct segment *answer = bpf_map_lookup_elem(&fl_shortened, back);

	return answer && answer->ack == sequence;
}
