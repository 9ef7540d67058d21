/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Moves a UDP flow off a backend that has stopped serving, with no scan of conntrack.
 *
 * Every datagram gets its flow's tag, and each backend has a conntrack zone of its own. So a new
 * pick is a new conntrack entry. The maps here only remember the pick. A flow that they have
 * forgotten is picked for by the same hash again, and stays put unless its set has changed.
 *
 * The old conntrack entry stays, so the table drops what a stopped backend still sends there. Up to
 * 65,472 UDP backends have a zone each, and more share them. A flow that has none, such as TFTP or
 * one that a CT rule has claimed, is left to src/datapath/conntrack/unzoned-flows.ts.
 */
#pragma once

#include "lb/tag.h"

/* As in conntrack, a flow that is still active after this long is a stream. */
#define STREAM_AFTER (2 * SECOND)

INLINE __u64 get_version(void)
{
	const volatile __u64 *version = look_up_index(&fl_version, 0);

	return version ? *version : 0;
}

/* The entry may have lapsed. */
INLINE struct udp_flow *look_up_udp_flow(const struct tuple *dialled)
{
	return bpf_map_lookup_elem(&fl_udp_streams, dialled)
	               ?: bpf_map_lookup_elem(&fl_udp_flows, dialled);
}

INLINE void forget_udp_flow(const struct tuple *dialled)
{
	if (bpf_map_delete_elem(&fl_udp_streams, dialled))
		bpf_map_delete_elem(&fl_udp_flows, dialled);
}

/*
 * The flow of a datagram that has just come, unless its client has been silent for a stream's
 * timeout. The shorter one will not do: replies keep conntrack's entry alive, and are not seen
 * here.
 */
INLINE struct udp_flow *find_udp_flow(const struct tuple *dialled)
{
	const struct settings *settings = get_settings();
	struct udp_flow *flow = look_up_udp_flow(dialled);

	if (!flow || !settings)
		return NULL;

	__u64 now = bpf_ktime_get_coarse_ns(), stream_from = flow->started + STREAM_AFTER;
	bool stream = flow->seen > stream_from;

	if (now > flow->seen + settings->udp_stream_seconds * SECOND) {
		forget_udp_flow(dialled);
		return NULL;
	}
	flow->seen = now;
	if (stream || now <= stream_from)
		return flow;

	struct udp_flow copy = *flow;

	bpf_map_update_elem(&fl_udp_streams, dialled, &copy, BPF_ANY);
	bpf_map_delete_elem(&fl_udp_flows, dialled);
	return bpf_map_lookup_elem(&fl_udp_streams, dialled);
}

/* A UDP flow stays while its backend is serving, whatever policies and hints say by now. */
INLINE bool udp_backend_valid(const struct udp_flow *flow, const struct frontend *frontend)
{
	struct backend_key key = flow->backend;
	const struct backend *backend = look_up_held(&fl_at_backends, &key);

	return key.service == frontend->service && backend && backend->state != BACKEND_DOWN &&
	       backend->id == (flow->tag & TAG_ID) && !seam_moves_flow(flow);
}

INLINE __u32 hash_flow(const struct tuple *dialled)
{
	const __u32 *words = (const __u32 *)dialled;
	__u64 hash = 0;

#pragma unroll
	for (__u32 i = 0; i < sizeof(*dialled) / sizeof(*words); i++)
		hash = mix(hash, words[i]);
	return hash >> 32;
}

SUBPROG int remember_udp_flow(const struct tuple *dialled, const struct pick *pick, __u32 tag,
                              __u64 version)
{
	if (!dialled || !pick)
		return 0;

	struct tuple key = *dialled;
	__u64 now = bpf_ktime_get_coarse_ns();
	struct udp_flow flow = {pick->backend, tag, pick->features, now, now, version};

	return bpf_map_update_elem(&fl_udp_flows, &key, &flow, BPF_ANY);
}
