/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ingress of the backend's node. The backend sees a marked packet's true client, or no packet:
 *
 *   - One that opens needs the note that went ahead of it, and uses that up.
 *   - One that continues needs a restored entry. Its entry node has had proof that this is its own.
 *   - One with no marker ends any restored entry on its tuple.
 *
 * Only a note that this node cannot use waives that, so that such nodes still serve.
 */
#pragma once

#include "features/keep/restore.h"
#include "features/keep/send.h"
#include "tc.h"

/* The table drops a packet with this priority unless conntrack restores it. */
#define MUST_BE_RESTORED 0xfc000001

#define NOTE_WAITS (SECOND / 2)

INLINE int drop(enum drop_reason reason, const struct tuple *tuple)
{
	count_drop(reason, 0, tuple);
	return TC_ACT_SHOT;
}

/* This node's id for the Service that was dialled, or 0. A NodePort may be another node's. */
SUBPROG __u32 find_service(const struct tuple *dialled, __u32 on_any_node)
{
	struct search search = {};

	if (!dialled || !is_frontend_port(dialled))
		return 0;
	if (find_frontend(dialled, &search))
		return search.frontend.service;
	make_unspecified(&search.key.addr);
	return on_any_node && try_match(&search, MATCH_NODE_PORT) ? search.frontend.service : 0;
}

INLINE bool leads_to_pod(__u32 ifindex)
{
	const struct device *device = get_device(ifindex);

	return device && (device->role == ROLE_POD || device->role == ROLE_POD_BRIDGE);
}

/* A nested node's link to the other nodes may be a veth with no address, as a pod's is. */
SUBPROG bool is_from_pod(struct __sk_buff *skb, const struct tuple *tuple)
{
	const struct device *device = get_device(skb->ifindex);

	return !tuple || !device ||
	       (device->role == ROLE_POD && (locate_client(tuple, device).origin == ORIGIN_POD ||
	                                     device_towards_sender(skb, tuple, 0) != skb->ifindex));
}

/* Otherwise this node only routes the packet. Routes tell it before the endpoint is known. */
SUBPROG bool is_for_this_node(struct __sk_buff *skb, const struct tuple *wire, __u32 service)
{
	struct bpf_fib_lookup route;

	if (!wire)
		return false;

	struct backend_key key = {service, {wire->dst, wire->dport, {}}};
	const struct backend *backend = look_up_held(&fl_at_backends, &key);

	return (backend && backend->on_this_node) || is_node_address(&key.endpoint.addr) ||
	       (look_up_route(skb, wire, skb->ifindex, 0, &route) && leads_to_pod(route.ifindex));
}

/* Policies trust the cluster's own addresses. A host process can answer only a client with a route.
 */
SUBPROG bool may_show_client(struct __sk_buff *skb, const struct tuple *wire,
                             const struct ip_addr *addr)
{
	if (!wire || !addr)
		return false;

	struct cidr_key client = {128, *addr};
	struct tuple shown = {*addr, wire->dst, wire->sport, wire->dport, wire->protocol, {}};

	if (is_ipv4(addr) != is_ipv4(&wire->src) || is_loopback(addr) ||
	    is_node_address(&client.addr) || bpf_map_lookup_elem(&fl_pod_cidrs, &client))
		return false;

	__u32 towards_client = device_towards_sender(skb, &shown, 0);

	return towards_client ? !leads_to_pod(towards_client) : !is_node_address(&shown.dst);
}

/* Anyone can send a note that is not signed, so it never displaces one that awaits its packet. */
INLINE void remember_note(const struct tuple *wire, const struct taken_note *note)
{
	const struct taken_note *last =
	        note->ruling == RULING_RESTORE ? NULL : bpf_map_lookup_elem(&fl_notes, wire);

	if (!last || last->ruling != RULING_RESTORE ||
	    last->valid_until < bpf_ktime_get_coarse_ns())
		bpf_map_update_elem(&fl_notes, wire, note, BPF_ANY);
}

SUBPROG int report_restored(const struct tuple *dialled, const struct tuple *wire, __u32 service)
{
	struct event *event = dialled && wire ? begin_event(EVENT_FLOW, service, dialled) : NULL;

	if (!event)
		return 0;
	event->origin = ORIGIN_OUTSIDE;
	event->to.dst = wire->dst;
	event->to.dport = wire->dport;
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	return 0;
}

/* What the functions below need of a note, whose own bytes would take too much of the stack. */
struct hearing {
	struct taken_note note;
	enum drop_reason reason;
	bool opens;
	bool marks;
	bool is_receipt;
	bool has_known_key;
};

/* False if the packet is no note after all. A receipt is taken at once. */
SUBPROG bool hear_note(struct __sk_buff *skb, const struct segment *segment,
                       struct hearing *hearing)
{
	struct signed_note message = {};

	if (!segment || !hearing || !load_note(skb, segment, &message))
		return false;
	hearing->note.dialled = dialled_in(&message);
	hearing->note.sequence = message.note.sequence;
	hearing->note.valid_until = bpf_ktime_get_coarse_ns() + NOTE_WAITS;
	hearing->reason = verify(&message);
	hearing->opens = message.note.opens;
	hearing->marks = message.note.marks;
	hearing->is_receipt = message.note.is_receipt;
	hearing->has_known_key = get_key(message.note.key);
	if (hearing->is_receipt && !hearing->reason)
		take_receipt(&message);
	return true;
}

/* Sends the note back, signed with the key that its sender has. */
SUBPROG int send_receipt(struct __sk_buff *skb, const struct segment *segment)
{
	__be16 type = skb->protocol;
	struct signed_note message = {};

	if (!segment || !load_note(skb, segment, &message))
		return TC_ACT_SHOT;

	/* Neighbours are known on a bridge, and not on its port. */
	const struct device *device = get_device(skb->ifindex);
	__u32 ifindex = device && device->bridge_port ? device_towards_sender(skb, &message.wire, 0)
	                                              : skb->ifindex;

	message.wire = reversed(&segment->packet.tuple);
	message.note.is_receipt = true;
	if (!sign(&message, get_key(message.note.key)) || !store_note(skb, &message))
		return TC_ACT_SHOT;
	/* The helper expects an Ethernet header, and takes it off again. */
	if (!link_header_bytes(skb) && (bpf_skb_change_head(skb, ETH_HLEN, 0) ||
	                                !store(skb, offsetof(struct ethhdr, h_proto), &type, 2)))
		return TC_ACT_SHOT;
	return bpf_redirect_neigh(ifindex, NULL, 0, 0);
}

/* TC_ACT_REDIRECT asks for a receipt. */
SUBPROG int take_note(struct __sk_buff *skb, const struct segment *segment)
{
	struct hearing hearing = {};
	struct taken_note *note = &hearing.note;

	if (!segment || !hear_note(skb, segment, &hearing))
		return PASS;

	struct tuple wire = segment->packet.tuple;
	__u32 service = find_service(&note->dialled, true);
	bool is_frontend = find_service(&wire, false), tcp = is_tcp(segment);

	if (is_from_pod(skb, &wire))
		return drop(DROP_BAD_NOTE, &wire);
	if (!is_frontend && !is_for_this_node(skb, &wire, service))
		return PASS;
	if (hearing.is_receipt)
		return hearing.reason ? drop(hearing.reason, &wire) : TC_ACT_SHOT;
	if (hearing.reason == DROP_BAD_NOTE && hearing.has_known_key)
		return drop(DROP_BAD_NOTE, &wire);
	count_packet(tcp ? COUNT_TCP_NOTES : COUNT_UDP_NOTES);
	if (hearing.has_known_key) {
		const bool *marks = bpf_map_lookup_elem(&fl_entry_nodes, &wire.src);

		if (!marks || (!hearing.reason && *marks != hearing.marks))
			bpf_map_update_elem(&fl_entry_nodes, &wire.src, &hearing.marks, BPF_ANY);
	}
	/* A packet is translated only once, and an open connection keeps the source that it has. */
	if (!hearing.reason && (is_frontend || !may_show_client(skb, &wire, &note->dialled.src) ||
	                        (!hearing.opens && is_open_unrestored(skb, &wire))))
		hearing.reason = DROP_DECLINED_NOTE;
	if (hearing.reason) {
		note->ruling = hearing.reason == DROP_STALE_NOTE ? RULING_STALE : RULING_WAIVE;
		remember_note(&wire, note);
		return drop(hearing.reason, &wire);
	}
	if (!is_repeat(skb, &wire, note, tcp && hearing.opens)) {
		/* The packet that follows is then dropped, and counted. */
		if (!restore_client(skb, &wire, &note->dialled, tcp && !hearing.opens)) {
			bpf_map_delete_elem(&fl_notes, &wire);
			return TC_ACT_SHOT;
		}
		report_restored(&note->dialled, &wire, service);
	}
	remember_note(&wire, note);
	return hearing.marks && !tcp ? TC_ACT_REDIRECT : TC_ACT_SHOT;
}

/* Whether the note went ahead of this very packet. It then serves no other. */
INLINE bool use_note(struct __sk_buff *skb, const struct segment *segment, struct taken_note *note)
{
	if (!note || note->valid_until < bpf_ktime_get_coarse_ns() ||
	    note->sequence != sequence_of(skb, segment))
		return false;
	note->valid_until = 0;
	return true;
}

INLINE int admit_restored(struct __sk_buff *skb)
{
	skb->priority = MUST_BE_RESTORED;
	return PASS;
}

SUBPROG int judge_marked(struct __sk_buff *skb, const struct segment *segment, enum marker marker)
{
	if (!segment)
		return PASS;

	struct tuple wire = segment->packet.tuple;

	if (marker == MARKER_CONTINUES && has_restored_entry(skb, &wire))
		return admit_restored(skb);

	struct taken_note *note = bpf_map_lookup_elem(&fl_notes, &wire);

	/* The backend is a Service address here. Two of those could lead to each other. */
	if (find_service(&wire, false))
		return !note || set_ttl(skb, LEAST_TTL_TO_MARK - 1) ? PASS : TC_ACT_SHOT;
	if (!note && !is_for_this_node(skb, &wire, 0)) {
		skb->tc_index = marked_index(segment);
		return PASS;
	}
	if (!note || (marker == MARKER_OPENS && !use_note(skb, segment, note))) {
		count_packet(is_tcp(segment) ? COUNT_TCP_MISSING : COUNT_UDP_MISSING);
		return drop(DROP_MISSING_NOTE, &wire);
	}
	if (note->ruling == RULING_STALE)
		return drop(DROP_STALE_NOTE, &wire);
	if (note->ruling == RULING_WAIVE) {
		end_restored_flow(skb, &wire);
		return PASS;
	}

	/* A connection that continues with no entry has moved back, or conntrack was flushed. */
	struct tuple dialled = note->dialled;

	if (marker == MARKER_CONTINUES && !restore_client(skb, &wire, &dialled, is_tcp(segment)))
		return drop(DROP_MISSING_NOTE, &wire);
	return admit_restored(skb);
}

/*
 * For a SYN or a datagram. Release 0.2.0 marks nothing. Its SYN has a note of its own if it is
 * kept, and it keeps its other UDP off the ports of kept flows.
 */
SUBPROG int judge_unmarked(struct __sk_buff *skb, const struct segment *segment)
{
	if (!segment)
		return PASS;

	struct tuple wire = segment->packet.tuple;
	const bool *marks = bpf_map_lookup_elem(&fl_entry_nodes, &wire.src);

	if (!marks)
		return PASS;

	const struct taken_note *note = *marks ? NULL : bpf_map_lookup_elem(&fl_notes, &wire);

	if (note && note->ruling == RULING_STALE && note->valid_until > bpf_ktime_get_coarse_ns())
		return drop(DROP_STALE_NOTE, &wire);
	if (*marks || (is_tcp(segment) && (!note || note->sequence != segment->sequence)))
		end_restored_flow(skb, &wire);
	return PASS;
}

/* The slots would serve a packet that cannot be read here, and its client would pass for this node.
 */
INLINE void expose_headers(struct __sk_buff *skb)
{
	__u8 next;

	if (is_ipv6_packet(skb) && !skb->gso_size &&
	    load(skb, offsetof(struct ipv6hdr, nexthdr), &next, 1) && is_extension_header(next))
		bpf_skb_pull_data(skb, skb->len);
}

SUBPROG int receive(struct __sk_buff *skb)
{
	struct segment segment = {};

	/* A packet may pass two hooks, as below and above a bridge. */
	if (skb->priority == MUST_BE_RESTORED)
		return PASS;
	expose_headers(skb);

	enum reading reading = read_segment(skb, &segment);

	if (reading != READING_SEGMENT && reading != READING_HIDDEN_HEADER)
		return PASS;

	bool is_note = reading == READING_SEGMENT && looks_like_note(&segment);
	bool opens = is_udp(&segment) || is_syn(&segment);
	enum marker marker = marker_of(get_ttl(skb));

	if (reading == READING_SEGMENT && !is_note && !opens && marker == MARKER_NONE)
		return PASS;

	const struct device *device = receiving_device(skb);

	if (!device ||
	    (device->role == ROLE_POD && !is_note && is_from_pod(skb, &segment.packet.tuple)))
		return PASS;
	if (reading == READING_HIDDEN_HEADER)
		return drop(DROP_HIDDEN_HEADER, &segment.packet.tuple);
	if (is_note) {
		int verdict = take_note(skb, &segment);

		return verdict == TC_ACT_REDIRECT ? send_receipt(skb, &segment) : verdict;
	}
	if (!is_tcp(&segment) && !is_udp(&segment))
		return PASS;
	return marker == MARKER_NONE ? judge_unmarked(skb, &segment)
	                             : judge_marked(skb, &segment, marker);
}
