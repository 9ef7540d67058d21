/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the steps of the packet path share: the packet in hand, and each step's result. */
#pragma once

#include "fast/maps.h"
#include "keep/note.h"
#include "packet/parse.h"

enum step {
	STEP_OK,
	STEP_NOT_OURS,    /* the packet goes on unchanged */
	STEP_NO_FLOW,     /* it may open one */
	STEP_STALE_FLOW,  /* its flow no longer holds, and it may open another */
	STEP_TUPLE_TAKEN, /* it shows that its flow has the tuple of a direct connection */
	STEP_DROP,
};

/* The keys of a flow's two entries, by side. */
struct flow_keys {
	struct tuple client;
	struct tuple backend;
};

struct context {
	struct packet packet;
	struct translation translation;
	/* A direct flow that is opened on the side. */
	struct tuple direct_key;
	struct translation direct;
	struct tuple previous;  /* where a stale flow led */
	struct tuple error_key; /* of the flow that an ICMP error is about */
	struct flow_keys imported;
	struct tuple rival_key;
	struct tuple answer; /* of a packet that goes back to its sender */
	__u64 now;           /* once a flow has been found */
	bool needs_note;
	struct signed_note message;
	struct tuple dialled; /* as a note tells it */
	struct arrival arrival;
	__u64 address;   /* of the skb, as a number */
	__u32 unwatched; /* the length and hash of the last packet that left with no arrival */
	__u32 pad;
};

/*
 * Off the stack, which has 512 bytes for a whole chain of calls. tc and XDP programs never
 * interrupt each other, but bpf_clone_redirect runs the hooks within the call, and they overwrite
 * this.
 */
MAP(fl_context, PERCPU_ARRAY, 0, __u32, struct context, 1);

INLINE struct context *get_context(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&fl_context, &only);
}

/* The result of a step that can only fail by a drop. */
INLINE enum step ok_or_drop(struct packet *pkt, enum drop_reason reason)
{
	pkt->drop_reason = reason;
	return reason ? STEP_DROP : STEP_OK;
}
