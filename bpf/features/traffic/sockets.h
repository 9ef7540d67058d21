/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Follows the TCP sockets that connect() has resolved, and those of the node that it has left to
 * the slots. None of their packets costs anything here, since a socket counts its own bytes.
 */
#pragma once

#include "features/traffic/count.h"
#include "lb/frontend.h"
#include "lb/select.h"
#include "lib/kernel.h"

#define KEY_OF_SOCKET(ctx) (bpf_get_socket_cookie(ctx) & 0x7fffffff)

/* With no `pick`, the socket is left to the slots. */
SUBPROG bool follow_socket(struct bpf_sock_addr *ctx, const struct tuple *dialled,
                           const struct frontend *frontend, const struct pick *pick,
                           enum origin origin)
{
	if (!dialled)
		return false;

	struct followed_socket socket = {.attempt.dialled = *dialled};
	struct attempt *attempt = &socket.attempt;
	__u32 key = KEY_OF_SOCKET(ctx);

	attempt->origin = origin;
	attempt->kind = pick ? EVENT_CONNECT : EVENT_FLOW;
	attempt->started = bpf_ktime_get_coarse_ns();
	if (pick) {
		attempt->backend = (struct counted_backend){pick->backend, pick->backend_id};
	} else if (frontend) {
		attempt->backend.key.service = frontend->service;
		socket.frontend = *frontend;
	}
	return update_held(&fl_at_conns, &key, &socket, BPF_ANY);
}

SUBPROG bool is_for_host_process(struct bpf_sock_addr *ctx, const struct tuple *dialled,
                                 const struct frontend *frontend)
{
	return dialled && frontend && yields_to_listener(dialled, frontend) &&
	       has_listener(ctx, dialled);
}

/* Returns by how much the mark has risen. A sweep and the socket's end may race for it. */
INLINE __u64 raise_mark(__u64 *mark, __u64 to)
{
	__u64 from = *mark;

	if (from < to && __sync_val_compare_and_swap(mark, from, to) == from)
		return to - from;
	from = *(volatile __u64 *)mark;
	return from < to && __sync_val_compare_and_swap(mark, from, to) == from ? to - from : 0;
}

INLINE void count_socket_bytes(struct followed_socket *socket, const struct tcp_sock *tcp)
{
	count_bytes(&socket->attempt.backend, raise_mark(&socket->sent, payload_sent(tcp)),
	            raise_mark(&socket->received, payload_received(tcp)));
}

/* The SYN is about to go, and so has its source. The table counts no stop for each port. */
INLINE void start_attempt(struct followed_socket *socket, struct bpf_sock *sk)
{
	struct attempt *attempt = &socket->attempt;
	const struct frontend *frontend = &socket->frontend;

	read_bound_address(sk, is_ipv4(&attempt->dialled.dst), &attempt->dialled.src);
	attempt->dialled.sport = sk->src_port;
	attempt->started = bpf_ktime_get_ns();
	if (!frontend->service)
		return;

	enum drop_reason reason = check_source(&attempt->dialled, frontend)
	                                  ?: check_set(frontend->service, frontend->inside);

	if (!reason)
		return;
	attempt->outcome = outcome_of_drop(reason);
	count_stopped(frontend->service, reason);
}

INLINE void end_socket(struct followed_socket *socket, struct bpf_sock *sk)
{
	const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);

	if (!tcp)
		return;
	/* A client that gives up has timed out too. */
	if (!socket->attempt.outcome)
		conclude(&socket->attempt, was_refused(tcp) ? OUTCOME_REFUSED : OUTCOME_TIMEOUT,
		         NOT_TIMED);
	count_socket_bytes(socket, tcp);
}

INLINE void follow_socket_change(struct bpf_sock_ops *ops)
{
	__u32 op = ops->op;

	if (op == BPF_SOCK_OPS_STATE_CB && ops->args[1] != BPF_TCP_CLOSE)
		return;

	__u32 key = KEY_OF_SOCKET(ops);
	struct followed_socket *socket = look_up_held(&fl_at_conns, &key);
	struct bpf_sock *sk = ops->sk;

	if (!sk || !socket)
		return;
	if (op == BPF_SOCK_OPS_STATE_CB) {
		end_socket(socket, sk);
		delete_held(&fl_at_conns, &key);
		return;
	}
	if (op == BPF_SOCK_OPS_TCP_CONNECT_CB)
		start_attempt(socket, sk);
	else
		conclude(&socket->attempt, OUTCOME_CONNECTED,
		         bpf_ktime_get_ns() - socket->attempt.started);
	bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
}
