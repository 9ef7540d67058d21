/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A note is a packet of its own, with the same tuple as the packet that it speaks for, so that it
 * takes the same path. No stack delivers it: as TCP it has no flags, and as UDP a length below that
 * of the header.
 */
#pragma once

#include "features/keep/marker.h"
#include "features/keep/policy.h"
#include "features/keep/siphash.h"

#define NOTE_VERSION 1
#define NOTE_UDP_LENGTH 4
/* In seconds, either way. One node's TAI clock may be UTC, and another's 37 s ahead of that. */
#define NOTE_LIFETIME 120

#define IPV4_DONT_FRAGMENT 0x4000
#define TCP_CHECKSUM_OFFSET 16
#define UDP_CHECKSUM_OFFSET 6
/* More than any headers ahead of the place where a checksum starts. */
#define SURPLUS_BYTES 512

/* Numbers are little-endian. Release 0.2.0 reads a note too, and sends zeros after `opens`. */
struct note {
	struct ip_addr client;
	struct ip_addr frontend;
	__u16 client_port;
	__u16 frontend_port;
	__u32 sequence; /* names the packet that follows: see sequence_of */
	__u32 time;
	__u32 key;
	__u8 version;
	bool opens;      /* a SYN or a datagram follows */
	bool marks;      /* the sender marks kept packets, and wants a receipt for UDP */
	bool is_receipt; /* a note that the backend's node has taken, on its way back */
	__u8 pad[4];
	__u64 signature;
};

/* The signature covers all before it, so a note is good for one tuple only. */
struct signed_note {
	struct tuple wire;
	struct note note;
};

INLINE __u32 transport_header_bytes(enum protocol protocol)
{
	return protocol == PROTOCOL_TCP ? TCP_HEADER_BYTES : UDP_HEADER_BYTES;
}

INLINE bool looks_like_note(const struct segment *segment)
{
	return is_tcp(segment) ? !segment->tcp_flags
	                       : is_udp(segment) && segment->udp_length == NOTE_UDP_LENGTH;
}

INLINE bool load_note(struct __sk_buff *skb, const struct segment *segment,
                      struct signed_note *message)
{
	const struct packet *pkt = &segment->packet;
	__u32 at =
	        link_header_bytes(skb) + pkt->offset + transport_header_bytes(pkt->tuple.protocol);

	message->wire = pkt->tuple;
	return skb->len == at + sizeof(message->note) &&
	       !bpf_skb_load_bytes(skb, at, &message->note, sizeof(message->note));
}

INLINE struct tuple dialled_in(const struct signed_note *message)
{
	const struct note *note = &message->note;

	return (struct tuple){note->client,        note->frontend,         note->client_port,
	                      note->frontend_port, message->wire.protocol, {}};
}

/* TCP's sequence number, or a hash of how a datagram begins. */
SUBPROG __u32 sequence_of(struct __sk_buff *skb, const struct segment *segment)
{
	__u64 words[4] = {}, hash = 0;

	if (!segment || !is_udp(segment))
		return segment ? segment->sequence : 0;

	__u64 size = segment->udp_length - UDP_HEADER_BYTES;
	__u64 last = (size < sizeof(words) ? size : sizeof(words)) - 1;
	__u32 payload = link_header_bytes(skb) + segment->packet.offset + UDP_HEADER_BYTES;

	/* Linux 6.1 learns no lower bound from a test for zero. */
	barrier_var(last);
	if (last < sizeof(words))
		bpf_skb_load_bytes(skb, payload, words, last + 1);
	for (int i = 0; i < 4; i++)
		hash = mix(hash, words[i]);
	return hash >> 32;
}

INLINE __u32 note_time(void)
{
	return bpf_ktime_get_tai_ns() / SECOND;
}

SUBPROG __u64 signature_of(const struct signed_note *message, const struct cluster_key *key)
{
	const __u64 words = offsetof(struct signed_note, note.signature) / sizeof(__u64);

	return message && key ? siphash(key->secret, (const __u64 *)message, words) : 0;
}

INLINE bool sign(struct signed_note *message, const struct cluster_key *key)
{
	if (!key)
		return false;
	message->note.version = NOTE_VERSION;
	message->note.time = note_time();
	message->note.key = key->id;
	message->note.signature = signature_of(message, key);
	return true;
}

INLINE enum drop_reason verify(const struct signed_note *message)
{
	const struct note *note = &message->note;
	const struct cluster_key *key = get_key(note->key);

	if (!key || note->version != NOTE_VERSION || note->signature != signature_of(message, key))
		return get_key(SIGNING_KEY) ? DROP_BAD_NOTE : DROP_DECLINED_NOTE;
	return note_time() - note->time + NOTE_LIFETIME > 2 * NOTE_LIFETIME ? DROP_STALE_NOTE
	                                                                    : DROP_NONE;
}

INLINE __u16 checksum_from(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

INLINE bool store(struct __sk_buff *skb, __u32 offset, const void *from, __u32 size)
{
	return !bpf_skb_store_bytes(skb, offset, from, size, 0);
}

/* The traffic class and flow label stay, so that routers and queues treat both packets alike. */
SUBPROG bool store_ip_header(struct __sk_buff *skb, const struct tuple *wire, __u32 payload)
{
	union {
		struct iphdr v4;
		struct ipv6hdr v6;
	} ip = {};

	if (!wire)
		return false;
	if (!is_ipv4(&wire->src)) {
		load(skb, 0, &ip, sizeof(ip.v6));
		ip.v6.payload_len = bpf_htons(payload);
		ip.v6.nexthdr = wire->protocol;
		ip.v6.hop_limit = USUAL_TTL;
		__builtin_memcpy(&ip.v6.saddr, &wire->src, sizeof(wire->src));
		__builtin_memcpy(&ip.v6.daddr, &wire->dst, sizeof(wire->dst));
		return store(skb, link_header_bytes(skb), &ip, sizeof(ip.v6));
	}
	load(skb, 0, &ip, sizeof(ip.v4));
	ip.v4.ihl = sizeof(ip.v4) / 4;
	ip.v4.tot_len = bpf_htons(sizeof(ip.v4) + payload);
	ip.v4.frag_off = bpf_htons(IPV4_DONT_FRAGMENT);
	ip.v4.ttl = USUAL_TTL;
	ip.v4.saddr = WORDS(&wire->src)[3];
	ip.v4.daddr = WORDS(&wire->dst)[3];
	ip.v4.check = 0;
	ip.v4.check = checksum_from(bpf_csum_diff(NULL, 0, (__be32 *)&ip, sizeof(ip.v4), 0));
	return store(skb, link_header_bytes(skb), &ip, sizeof(ip.v4));
}

/*
 * The old packet may be waiting for a device to fill in its checksum, which would damage the new
 * one. No helper cancels that, but the kernel does once the place where the sum starts is cut off.
 */
INLINE bool resize_packet(struct __sk_buff *skb, __u32 bytes)
{
	return !bpf_skb_change_tail(skb, bytes + SURPLUS_BYTES, 0) &&
	       !bpf_skb_adjust_room(skb, -SURPLUS_BYTES, BPF_ADJ_ROOM_NET, 0);
}

/* Turns the packet at hand into the note. */
SUBPROG bool store_note(struct __sk_buff *skb, const struct signed_note *message)
{
	if (!message)
		return false;

	const struct tuple *wire = &message->wire;
	bool tcp = wire->protocol == PROTOCOL_TCP;
	__u32 header = transport_header_bytes(wire->protocol),
	      length = header + sizeof(struct note);
	__u32 at = link_header_bytes(skb) +
	           (is_ipv4(&wire->src) ? sizeof(struct iphdr) : sizeof(struct ipv6hdr));
	__be32 words[TCP_HEADER_BYTES / 4] = {
	        bpf_htonl((__u32)wire->sport << 16 | wire->dport),
	        bpf_htonl(tcp ? message->note.sequence : NOTE_UDP_LENGTH << 16), 0,
	        bpf_htonl(tcp ? TCP_HEADER_BYTES / 4 << 28 : 0)};
	/* The prefix of an IPv4-mapped address adds 0xffff to the pseudo-header, which is zero. */
	__u32 sum = bpf_csum_diff(NULL, 0, (__be32 *)wire, 2 * sizeof(struct ip_addr),
	                          bpf_htonl(length + wire->protocol));

	sum = bpf_csum_diff(NULL, 0, words, sizeof(words), sum);

	__u16 checksum = checksum_from(
	        bpf_csum_diff(NULL, 0, (__be32 *)&message->note, sizeof(struct note), sum));

	return resize_packet(skb, at + length) && store_ip_header(skb, wire, length) &&
	       store(skb, at, words, sizeof(words)) &&
	       store(skb, at + header, &message->note, sizeof(struct note)) &&
	       store(skb, at + (tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET), &checksum, 2);
}
