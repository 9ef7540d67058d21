/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the sockets of the socket path tell failover and least-connections. The kernel runs this for
 * every TCP connection, so the agent attaches it only once a Service needs it.
 */
#pragma once

#include "socket.h"

/* An IPv6 socket has an IPv4 peer as a mapped address too. */
INLINE void read_peer(const volatile struct bpf_sock_ops *ops, __u8 tracking, struct target *peer)
{
	*peer = (struct target){.protocol = PROTOCOL_TCP};
	if (!(tracking & TRACK_ANY_PORT))
		peer->port = bpf_ntohl(ops->remote_port);
	set_ipv4(&peer->addr, ops->remote_ip4);
	if (ops->family == AF_INET)
		return;
	WORDS(&peer->addr)[0] = ops->remote_ip6[0];
	WORDS(&peer->addr)[1] = ops->remote_ip6[1];
	WORDS(&peer->addr)[2] = ops->remote_ip6[2];
	WORDS(&peer->addr)[3] = ops->remote_ip6[3];
}

/* A socket is load from its SYN until either side closes it. */
INLINE void count_socket(struct bpf_sock_ops *ops, struct dialled *dialled,
                         const struct target *peer)
{
	if (ops->op != BPF_SOCK_OPS_STATE_CB) {
		dialled->counted = dialled->counted || add_load(peer);
		/* All programs share these flags, and another may have cleared ours since the SYN.
		 */
		bpf_sock_ops_cb_flags_set(ops,
		                          ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
	} else if (dialled->counted && ops->args[1] != BPF_TCP_ESTABLISHED) {
		dialled->counted = false;
		remove_load(peer);
	}
}

INLINE int follow_socket(struct bpf_sock_ops *ops)
{
	__u32 op = ops->op;

	if (op != BPF_SOCK_OPS_TCP_CONNECT_CB && op != BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB &&
	    op != BPF_SOCK_OPS_STATE_CB)
		return PROCEED;

	struct bpf_sock *sk = ops->sk;
	struct dialled *dialled = sk ? bpf_sk_storage_get(&fl_sockets, sk, NULL, 0) : NULL;
	struct target peer;

	if (!dialled || !dialled->tracking)
		return PROCEED;
	read_peer(ops, dialled->tracking, &peer);
	if (op == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB && (dialled->tracking & TRACK_ANSWERS))
		record_answer(&peer);
	if (dialled->tracking & TRACK_LOAD)
		count_socket(ops, dialled, &peer);
	return PROCEED;
}
