/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The backend's node may still have the noted flow of a UDP port that we have taken back. It would
 * show a flow with no note on that port as the earlier client. So towards a backend that has had
 * notes, those flows take the odd ports, and the node's other UDP the even ones. TCP needs no such
 * care, since a note names the sequence number of its SYN.
 */
#pragma once

#include "lib/maps.h"

MAP(fl_noted, LRU_HASH, 0, struct endpoint, bool, SIZED_BY_AGENT);

enum BYTE parity {
	PARITY_EVEN,
	PARITY_ODD,
	PARITY_ANY,
};

SUBPROG enum parity parity_for(const struct translation *t)
{
	if (!t || t->to.protocol != PROTOCOL_UDP)
		return PARITY_ANY;

	struct endpoint backend = {.addr = t->to.dst, .port = t->to.dport};
	bool noted = bpf_map_lookup_elem(&fl_noted, &backend), yes = true;

	if (!t->sends_notes)
		return noted && is_node_address(&t->to.src) ? PARITY_EVEN : PARITY_ANY;
	if (!noted)
		bpf_map_update_elem(&fl_noted, &backend, &yes, BPF_ANY);
	return PARITY_ODD;
}

INLINE bool has_parity(__u16 port, enum parity parity)
{
	return parity == PARITY_ANY || (port & 1) == parity;
}
