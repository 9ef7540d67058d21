/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SCTP's chunks, and its checksum: a CRC32c of the packet, with no pseudo-header. */
#pragma once

#include "lib/crc32c.h"
#include "packet/parse.h"

#define SCTP_CHECKSUM offsetof(struct sctp_header, checksum)

#define CHUNK_DATA 0
#define CHUNK_INIT 1
#define CHUNK_INIT_ACK 2
#define CHUNK_ABORT 6
#define CHUNK_SHUTDOWN 7
#define CHUNK_SHUTDOWN_ACK 8
#define CHUNK_SHUTDOWN_COMPLETE 14

/* Control chunks come before data, and a packet has few of them. */
#define MAX_CHUNKS 8

struct sctp_chunk {
	__u8 type;
	__u8 flags;
	__be16 length; /* without the padding to four bytes */
};

INLINE enum sctp_event event_of_chunk(__u8 type)
{
	switch (type) {
	case CHUNK_INIT:
		return SCTP_INIT;
	case CHUNK_INIT_ACK:
		return SCTP_INIT_ACK;
	case CHUNK_ABORT:
		return SCTP_ABORT;
	case CHUNK_SHUTDOWN:
	case CHUNK_SHUTDOWN_ACK:
	case CHUNK_SHUTDOWN_COMPLETE:
		return SCTP_SHUTDOWN;
	default:
		return SCTP_OTHER;
	}
}

/* Gives the chunk's padded length, or 0 if no later chunk matters. */
SUBPROG __u32 read_chunk(struct __sk_buff *skb, struct packet *pkt, __u32 offset)
{
	struct sctp_chunk chunk;

	if (!pkt || !load(skb, pkt->l4 + offset, &chunk, sizeof(chunk)) ||
	    (chunk.type == CHUNK_DATA && !pkt->fragment))
		return 0;
	pkt->sctp_event = event_of_chunk(chunk.type) ?: pkt->sctp_event;
	return (bpf_ntohs(chunk.length) + 3) & ~3;
}

/*
 * For a whole packet or a first fragment. A sender fragments only a chunk that does not fit the
 * path by itself, so the chunk that such a fragment ends in is taken to be the packet's last.
 */
SUBPROG bool parse_chunks(struct __sk_buff *skb, struct packet *pkt)
{
	if (!pkt)
		return false;

	__u32 here = pkt->length - (pkt->l4 - pkt->l3), offset = sizeof(struct sctp_header);

	if (here < offset + sizeof(struct sctp_chunk))
		return false;
#pragma nounroll
	for (int i = 0; i < MAX_CHUNKS && offset < here; i++) {
		__u32 length = read_chunk(skb, pkt, offset);

		if (!length)
			break;
		offset += length;
	}
	pkt->sctp_length = pkt->more_fragments ? offset : here;
	return true;
}

/*
 * For a checksum of zero, which may also be a real one. No field tells, but this helper changes a
 * checksum only if it is a finished one.
 */
INLINE bool is_left_to_device(struct __sk_buff *skb, __u32 checksum)
{
	__u32 after = 0;

	bpf_l4_csum_replace(skb, checksum, 0, 1, sizeof(__u16));
	return load(skb, checksum, &after, sizeof(after)) && !after;
}

/* After these bits of the ports have flipped. A checksum that was wrong stays wrong. */
SUBPROG bool adjust_sctp_checksum(struct __sk_buff *skb, const struct packet *pkt, __u32 flipped)
{
	__u32 checksum;

	if (!pkt || !load(skb, pkt->l4 + SCTP_CHECKSUM, &checksum, sizeof(checksum)))
		return false;
	/* Whoever finishes it expects the zero. */
	if (!checksum && is_left_to_device(skb, pkt->l4 + SCTP_CHECKSUM))
		return true;
	checksum ^= crc_change(flipped, pkt->sctp_length);
	return store(skb, pkt->l4 + SCTP_CHECKSUM, &checksum, sizeof(checksum));
}

static long add_payload_word(__u32 n, void *unused __attribute__((unused)))
{
	struct scratch *scratch = get_scratch();

	if (!scratch || n >= sizeof(scratch->payload) / sizeof(__u32))
		return LOOP_STOP;
	scratch->crc = crc_add_word(scratch->crc, ((__u32 *)scratch->payload)[n]);
	return LOOP_ON;
}

/* For the packet in the scratch payload, whose checksum may have been left to a device. True if it
 * was. */
INLINE bool finish_sctp_checksum(__u32 length)
{
	struct scratch *scratch = get_scratch();

	if (!scratch)
		return false;

	struct sctp_header *header = (struct sctp_header *)scratch->payload;

	if (header->checksum)
		return false;
	scratch->crc = ~0U;
	bpf_loop(length / sizeof(__u32), add_payload_word, NULL, 0);
	header->checksum = ~scratch->crc;
	return true;
}

struct sctp_abort {
	struct sctp_header header;
	struct sctp_chunk chunk;
};

/* The answer to an INIT, since Linux goes on trying after an ICMP error. Gives its length, or 0. */
SUBPROG __u32 write_abort(struct __sk_buff *skb, const struct packet *pkt, struct sctp_abort *abort)
{
	if (!pkt || !abort)
		return 0;
	*abort = (struct sctp_abort){
	        .header = {bpf_htons(pkt->tuple.dport), bpf_htons(pkt->tuple.sport), 0, 0},
	        .chunk = {CHUNK_ABORT, 0, bpf_htons(sizeof(abort->chunk))},
	};
	/* It must carry the tag that the INIT's chunk begins with. */
	if (!load(skb, pkt->l4 + sizeof(*abort), &abort->header.tag, sizeof(abort->header.tag)))
		return 0;

	__u32 crc = ~0U;

	for (__u32 i = 0; i < sizeof(*abort) / sizeof(__u32); i++)
		crc = crc_add_word(crc, ((__u32 *)abort)[i]);
	abort->header.checksum = ~crc;
	return sizeof(*abort);
}
