/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * While the agent probes a backend or a node, tells it of any packet from there. So it knows of a
 * backend that ignores the probe and serves others, and whether a refusal was the backend's own.
 */
#pragma once

#include "packet/parse.h"

INLINE void mark_heard(const struct target *target, bool refusal)
{
	struct heard *heard = bpf_map_lookup_elem(&fl_heard, target);

	if (heard && refusal)
		heard->refused_at = bpf_ktime_get_ns();
	else if (heard)
		heard->served_at = bpf_ktime_get_ns();
}

INLINE bool is_listening(void)
{
	__u32 only = 0;
	const __u64 *until = bpf_map_lookup_elem(&fl_listen_until, &only);

	return until && *until && *until > bpf_ktime_get_coarse_ns();
}

SUBPROG int hear_packet(const struct packet *pkt)
{
	if (!pkt)
		return 0;

	struct target sender = {.addr = pkt->tuple.src};

	mark_heard(&sender, false);
	/* The kernel goes on sending the FINs of a process that has died. */
	if (pkt->icmp_error || (pkt->tcp_flags & TCP_FIN))
		return 0;
	sender.port = pkt->tuple.sport;
	sender.protocol = pkt->tuple.protocol;
	mark_heard(&sender, pkt->tcp_flags & TCP_RST);
	return 0;
}

/* `reply` is the reverse of the packet that the error quotes. */
SUBPROG int hear_error(const struct packet *error, const struct tuple *reply)
{
	if (!error || !reply || !same_addr(&error->tuple.src, &reply->src))
		return 0;

	struct target sender = {reply->src, reply->sport, reply->protocol, 0};

	mark_heard(&sender, true);
	return 0;
}
