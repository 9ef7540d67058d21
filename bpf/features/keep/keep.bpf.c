/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The tc programs of a node on which a Service keeps its clients' addresses. They take the place of
 * fl_ingress and fl_egress, on the same maps. They are an object of their own because they call
 * into conntrack: where that is a module, only a privileged process can load them.
 *
 * The *entry node* masquerades as usual. At its egress, a signed *note* goes ahead of a flow's
 * first packet, and names the client. The backend's node then gives the flow a conntrack entry with
 * SNAT back to that client.
 *
 *   policy.h   which flows keep their client        receive.h  the backend's node: judges packets
 *   note.h     the note, and its signature          restore.h  gives a flow its client back
 *   marker.h   how a kept packet shows itself       move.h     follows a connection that moves
 *   send.h     the entry node: marks and notes
 */
#include "features/keep/move.h"
#include "features/keep/receive.h"
#include "features/keep/send.h"
#include "features/seams.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

SEC("tc")
int fl_keep_ingress(struct __sk_buff *skb)
{
	/* A pod could have set it. */
	if (!is_cache_index(skb->tc_index))
		skb->tc_index = 0;

	int verdict = receive(skb);

	if (verdict != PASS)
		return verdict;
	/* A restored flow has its backend already. */
	if (skb->priority == MUST_BE_RESTORED)
		seam_packet_arrives(skb);
	else
		serve_ingress(skb);
	if (is_on(&fl_moves_on))
		follow_move(skb);
	return PASS;
}

SEC("tc")
int fl_keep_egress(struct __sk_buff *skb)
{
	if (skb->tc_index == TO_BECOME_NOTE)
		return become_note(skb);

	int verdict = mark_packet(skb);

	return verdict == PASS ? seam_packet_leaves(skb) : verdict;
}
