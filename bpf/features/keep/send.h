/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The entry node's egress. A packet has passed the firewall and NAT by now, and conntrack tells
 * whose it is. One that an IPsec policy has encrypted is no longer the client's, and gets no note.
 *
 * A packet is marked as opening until the backend's node is known to have its client. For TCP the
 * first answer shows that, since the sequence numbers belong to one connection. For UDP an answer
 * might be meant for the port's last client, so only a receipt will do.
 */
#pragma once

#include "features/keep/conntrack.h"
#include "features/keep/note.h"
#include "lb/frontend.h"
#include "lib/monitor.h"

/* An active UDP flow gets a new note this often, in case the backend's node has lost its entry. */
#define RENEW_AFTER SECOND
#define RENEW_PAUSE (SECOND / 10)
#define RECEIPT_LIFETIME (3 * SECOND)

struct treatment {
	enum marker marker;
	bool with_note;
};

/* For a receipt that is signed and fresh. It has come on the reverse of the wire tuple. */
INLINE void take_receipt(const struct signed_note *message)
{
	struct tuple wire = reversed(&message->wire);
	struct receipt receipt = {dialled_in(message), bpf_ktime_get_coarse_ns(), 0};

	bpf_map_update_elem(&fl_receipts, &wire, &receipt, BPF_ANY);
}

INLINE struct treatment treat_datagram(const struct tuple *wire, const struct tuple *dialled)
{
	struct receipt *receipt = bpf_map_lookup_elem(&fl_receipts, wire);
	__u64 now = bpf_ktime_get_coarse_ns();

	if (receipt && same_tuple(&receipt->dialled, dialled) &&
	    now < receipt->received + RECEIPT_LIFETIME) {
		bool renew = now > receipt->received + RENEW_AFTER &&
		             now > receipt->asked_again + RENEW_PAUSE;

		if (renew)
			receipt->asked_again = now;
		return (struct treatment){MARKER_CONTINUES, renew};
	}
	/* The note that follows ends what that receipt confirmed. */
	if (receipt)
		bpf_map_delete_elem(&fl_receipts, wire);
	return (struct treatment){MARKER_OPENS, true};
}

/* A backend that has left the maps was in the cluster, for all that is known. */
SUBPROG bool backend_reads_notes(const struct tuple *dialled, const struct tuple *wire)
{
	struct search search = {};

	if (!dialled || !wire || !find_frontend(dialled, &search))
		return true;

	bool range = search.key.match == MATCH_PORT_RANGE;
	struct backend_key key = {search.frontend.service,
	                          {wire->dst, range ? 0 : wire->dport, {}}};
	const struct backend *backend = look_up_held(&fl_at_backends, &key);

	return !backend || reads_notes(backend);
}

/* For a packet that ingress has asked to keep. */
INLINE struct treatment treat(struct __sk_buff *skb, const struct segment *segment)
{
	const struct tuple *wire = &segment->packet.tuple;
	struct treatment treatment = {MARKER_NONE, false};
	struct tuple reply = reversed(wire);
	struct entry entry = {};

	/* ESP may be inside UDP. */
	if (!find_entry(skb, &reply, &entry) || !(entry.status & IPS_DST_NAT)) {
		if (is_udp(segment))
			count_packet(COUNT_IPSEC);
		return treatment;
	}
	if (!(entry.status & IPS_SRC_NAT) || same_addr(&entry.original.src, &wire->src))
		return treatment;
	/* The backend would send its related flows straight to the client, past the helper. */
	if (entry.status & IPS_HELPER) {
		count_packet(COUNT_HELPER);
		return treatment;
	}
	if (is_udp(segment))
		treatment = treat_datagram(wire, &entry.original);
	else if (is_syn(segment) || !(entry.status & IPS_SEEN_REPLY))
		treatment = (struct treatment){MARKER_OPENS, true};
	else
		treatment =
		        (struct treatment){MARKER_CONTINUES, skb->tc_index == TO_KEEP_WITH_NOTE};
	if (treatment.with_note &&
	    (!get_key(SIGNING_KEY) || !backend_reads_notes(&entry.original, wire)))
		return (struct treatment){MARKER_NONE, false};
	return treatment;
}

SUBPROG int mark_packet(struct __sk_buff *skb)
{
	bool kept = skb->tc_index == TO_KEEP || skb->tc_index == TO_KEEP_WITH_NOTE ||
	            skb->tc_index == TO_DROP;
	struct treatment treatment = {MARKER_NONE, false};
	struct segment segment = {};
	__u8 ttl = get_ttl(skb);

	if (!kept && marker_of(ttl) == MARKER_NONE)
		return PASS;

	enum reading reading = read_segment(skb, &segment);

	if (kept && reading == READING_OTHER_PROTOCOL)
		count_packet(COUNT_IPSEC);
	if (reading != READING_SEGMENT || skb->tc_index == marked_index(&segment))
		return PASS;
	if (kept)
		treatment = treat(skb, &segment);
	if (treatment.marker == MARKER_NONE) {
		skb->tc_index = 0;
		return marker_of(ttl) == MARKER_NONE || set_ttl(skb, MARKER_NONE) ? PASS
		                                                                  : TC_ACT_SHOT;
	}
	if (skb->tc_index == TO_DROP || ttl < LEAST_TTL_TO_MARK) {
		count_drop(skb->tc_index == TO_DROP ? DROP_REVERSE_PATH : DROP_TTL_EXCEEDED, 0,
		           &segment.packet.tuple);
		return TC_ACT_SHOT;
	}
	if (treatment.with_note) {
		/* Both then take one queue, and one source port in an overlay, also as fragments.
		 */
		bpf_get_hash_recalc(skb);
		/* This hook runs for the copy within the call, so the note leaves first. */
		skb->tc_index = TO_BECOME_NOTE;
		bpf_clone_redirect(skb, skb->ifindex, 0);
	}
	skb->tc_index = marked_index(&segment);
	return set_ttl(skb, treatment.marker) ? PASS : TC_ACT_SHOT;
}

SUBPROG bool describe_packet(struct __sk_buff *skb, struct signed_note *message)
{
	struct segment segment = {};
	struct entry entry = {};

	if (!message || read_segment(skb, &segment) != READING_SEGMENT)
		return false;

	struct tuple reply = reversed(&segment.packet.tuple);

	if (!find_entry(skb, &reply, &entry))
		return false;
	message->wire = segment.packet.tuple;
	message->note.client = entry.original.src;
	message->note.client_port = entry.original.sport;
	message->note.frontend = entry.original.dst;
	message->note.frontend_port = entry.original.dport;
	message->note.sequence = sequence_of(skb, &segment);
	message->note.opens = is_udp(&segment) || is_syn(&segment);
	return true;
}

/* For the copy that mark_packet has made. */
SUBPROG int become_note(struct __sk_buff *skb)
{
	struct signed_note message = {.note.marks = true};

	skb->tc_index = 0;
	return describe_packet(skb, &message) && sign(&message, get_key(SIGNING_KEY)) &&
	                       store_note(skb, &message)
	               ? PASS
	               : TC_ACT_SHOT;
}
