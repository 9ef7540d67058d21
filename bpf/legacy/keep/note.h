/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A note tells the backend's node whom the entry node has hidden by SNAT. It is a packet of its
 * own, just ahead of the packet that it speaks for, and with the same tuple, so that it takes the
 * same path. No stack delivers it: as TCP it has no flags, and as UDP a length below that of the
 * header.
 *
 *   policy.h     which flows keep their client      restore.h  takes a note
 *   entry.h      vouches for a client, and picks up  refused.h  drops the packet of a stale one
 *   send_note.h  sends a note                        move.h     follows a connection that moves
 *   parity.h     keeps NAT ports from being mistaken
 *
 * docs/services.md has the whole picture.
 */
#pragma once

#include "lib/maps.h"
#include "features/keep/siphash.h"

#define NOTE_VERSION 1
#define NOTE_UDP_LENGTH 4
/* In seconds, either way. One node's TAI clock may be UTC, and another's 37 s ahead of that. */
#define NOTE_LIFETIME 120

/* Its numbers are little-endian. Nodes of different releases read it, so a change needs a version.
 */
struct note {
	struct ip_addr client;
	struct ip_addr frontend;
	__u16 client_port;
	__u16 frontend_port;
	__u32 sequence; /* of the TCP segment that follows */
	__u32 time;
	__u32 key;
	__u8 version;
	bool opens; /* a SYN or a datagram follows */
	__u8 pad[6];
	__u64 signature;
};

/* The signature covers all before it, so a note is good for one tuple only. */
struct signed_note {
	struct tuple wire; /* with HOOK_INGRESS */
	struct note note;
};

INLINE __u32 note_time(void)
{
	return bpf_ktime_get_tai_ns() / SECOND;
}

SUBPROG __u64 signature_of(const struct signed_note *message, const struct cluster_key *key)
{
	const __u64 words = offsetof(struct signed_note, note.signature) / sizeof(__u64);

	return message && key ? siphash(key->secret, (const __u64 *)message, words) : 0;
}

/* False if this node has no key. */
INLINE bool sign(struct signed_note *message)
{
	const struct cluster_key *key = get_key(SIGNING_KEY);

	if (!key)
		return false;
	message->note.version = NOTE_VERSION;
	message->note.time = note_time();
	message->note.key = key->id;
	message->note.signature = signature_of(message, key);
	return true;
}

SUBPROG enum drop_reason verify(const struct signed_note *message)
{
	if (!message || !get_key(SIGNING_KEY))
		return DROP_DECLINED_NOTE;

	const struct note *note = &message->note;
	const struct cluster_key *key = get_key(note->key);

	if (!key || note->version != NOTE_VERSION || note->signature != signature_of(message, key))
		return DROP_BAD_NOTE;
	return note_time() - note->time + NOTE_LIFETIME > 2 * NOTE_LIFETIME ? DROP_STALE_NOTE
	                                                                    : DROP_NONE;
}
