/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The backend's node gives a flow its client back. The client's address and port and the frontend
 * name a connection, whichever node it comes through. So a connection that has moved takes over the
 * tuple that its backend knows, from the entry of the way that it came before.
 */
#pragma once

#include "features/keep/conntrack.h"
#include "features/keep/maps.h"
#include "lb/heal.h"

/* A client port that reaches one backend through several frontends gets up to this many others. */
#define OTHER_PORTS 4
#define FIRST_OTHER_PORT 1024

INLINE __u16 nth_client_port(const struct tuple *dialled, __u32 n)
{
	if (!n)
		return dialled->sport;
	return FIRST_OTHER_PORT + (mix(hash_flow(dialled), n) >> 32) % (65536 - FIRST_OTHER_PORT);
}

enum holder {
	HOLDER_NONE,
	HOLDER_OTHER,
	HOLDER_SAME_BY_NOTE,
	HOLDER_SAME_BY_FRONTEND,
	HOLDER_UNKNOWN, /* restored, by a note that is forgotten */
	HOLDER_STRAY,   /* the backend has sent something while its connection had no entry */
};

/* Which connection has the conntrack entry for these replies. */
SUBPROG enum holder find_holder(struct __sk_buff *skb, const struct tuple *replies,
                                const struct tuple *dialled)
{
	struct entry entry = {};

	if (!replies || !dialled || !find_entry(skb, replies, &entry))
		return HOLDER_NONE;
	if (same_tuple(&entry.original, replies))
		return HOLDER_STRAY;
	if (!is_restored(&entry))
		return same_tuple(&entry.original, dialled) ? HOLDER_SAME_BY_FRONTEND
		                                            : HOLDER_OTHER;

	const struct taken_note *note = bpf_map_lookup_elem(&fl_notes, &entry.original);

	if (!note)
		return HOLDER_UNKNOWN;
	return same_tuple(&note->dialled, dialled) ? HOLDER_SAME_BY_NOTE : HOLDER_OTHER;
}

/* Frees the client port that the connection has had here, or else finds a free one. 0 if none is.
 */
SUBPROG __u32 claim_client_port(struct __sk_buff *skb, const struct tuple *wire,
                                const struct tuple *dialled, __u32 mid_stream)
{
	if (!wire || !dialled)
		return 0;

	struct tuple replies = {wire->dst, dialled->src, wire->dport, 0, wire->protocol, {}};
	bool is_new = wire->protocol == PROTOCOL_TCP && !mid_stream;
	__u16 free = 0;

#pragma nounroll
	for (__u32 n = 0; n <= OTHER_PORTS && !(is_new && free); n++) {
		replies.dport = nth_client_port(dialled, n);

		enum holder holder = find_holder(skb, &replies, dialled);

		if (holder == HOLDER_NONE && !free)
			free = replies.dport;
		if (holder <= HOLDER_OTHER || (holder == HOLDER_UNKNOWN && !mid_stream))
			continue;
		delete_entry(skb, &replies);
		return replies.dport;
	}
	return free;
}

/* Replaces whatever entry the wire tuple has. A packet may bring back one that is in the way. */
SUBPROG bool restore_client(struct __sk_buff *skb, const struct tuple *wire,
                            const struct tuple *dialled, __u32 mid_stream)
{
#pragma nounroll
	for (int tries = 0; wire && dialled && tries < 2; tries++) {
		delete_entry(skb, wire);

		__u32 port = claim_client_port(skb, wire, dialled, mid_stream);

		if (!port || !insert_restored(skb, wire, &dialled->src, port))
			continue;
		if (mid_stream)
			ask_to_loosen(wire);
		return true;
	}
	return false;
}

/* Whether the wire tuple has a restored entry for this client already, which `note` can go on with.
 */
SUBPROG bool is_repeat(struct __sk_buff *skb, const struct tuple *wire,
                       const struct taken_note *note, __u32 is_syn)
{
	struct entry entry = {};

	if (!wire || !note || !find_entry(skb, wire, &entry) || !is_restored(&entry) ||
	    !same_addr(&entry.reply_to.addr, &note->dialled.src))
		return false;

	const struct taken_note *last = bpf_map_lookup_elem(&fl_notes, &entry.original);

	/* On a closed connection, a SYN would have conntrack make a plain entry. */
	if (is_syn && entry.tcp_state > TCP_CONNTRACK_ESTABLISHED)
		return false;
	if (last)
		return same_tuple(&last->dialled, &note->dialled);
	return !is_syn || entry.reply_to.port == note->dialled.sport;
}

SUBPROG bool has_restored_entry(struct __sk_buff *skb, const struct tuple *wire)
{
	struct entry entry = {};

	return wire && find_entry(skb, wire, &entry) && is_restored(&entry) &&
	       same_tuple(&entry.original, wire);
}

/* As is one that began before this node read notes. */
SUBPROG bool is_open_unrestored(struct __sk_buff *skb, const struct tuple *wire)
{
	struct entry entry = {};

	return find_entry(skb, wire, &entry) && !is_restored(&entry) &&
	       (entry.status & IPS_ASSURED) && entry.tcp_state < TCP_CONNTRACK_TIME_WAIT;
}

/* For a packet that is not kept, so that it is not taken for the last client of its port. */
INLINE void end_restored_flow(struct __sk_buff *skb, const struct tuple *wire)
{
	if (has_restored_entry(skb, wire))
		delete_entry(skb, wire);
}
