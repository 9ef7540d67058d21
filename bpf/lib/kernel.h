/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the programs read from the kernel's own structs. libbpf finds the fields by BTF. */
#pragma once

#include "lib/base.h"

#define NF_INET_LOCAL_OUT 3
#define MAX_NETFILTER_HOOKS 16
/* The flag of a socket that has received a FIN. */
#define SOCK_DONE 1

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct nf_hook_entry {
	void *priv;
};

struct nf_hook_entries {
	__u16 num_hook_entries;
	struct nf_hook_entry hooks[];
};

struct netns_nf {
	struct nf_hook_entries *hooks_ipv4[NF_INET_LOCAL_OUT + 1];
	struct nf_hook_entries *hooks_ipv6[NF_INET_LOCAL_OUT + 1];
};

struct net {
	struct netns_nf nf;
};

typedef struct {
	struct net *net;
} possible_net_t;

struct sock_common {
	possible_net_t skc_net;
	unsigned long skc_flags;
};

struct sk_buff_head {
	__u32 qlen;
};

struct sock {
	struct sk_buff_head sk_error_queue;
	__u32 sk_max_ack_backlog;
	int sk_err, sk_err_soft;
};

struct tcp_sock {
	bool is_mptcp;
	__u64 bytes_sent, bytes_retrans, bytes_received;
};
#pragma clang attribute pop

INLINE __u32 backlog_of(const struct tcp_sock *listener)
{
	return ((const struct sock *)listener)->sk_max_ack_backlog;
}

/* An ICMP error that comes while connect() still runs is soft, and once read it is only queued. */
INLINE bool was_refused(const struct tcp_sock *tcp)
{
	const struct sock *sk = (const struct sock *)tcp;
	int error = sk->sk_err ?: sk->sk_err_soft;

	return error ? error == ECONNREFUSED : sk->sk_error_queue.qlen;
}

INLINE __u64 payload_sent(const struct tcp_sock *tcp)
{
	return tcp->bytes_sent - tcp->bytes_retrans;
}

/* The kernel counts a FIN as a byte. */
INLINE __u64 payload_received(const struct tcp_sock *tcp)
{
	__u64 bytes = tcp->bytes_received;

	return bytes ? bytes - (((const struct sock_common *)tcp)->skc_flags >> SOCK_DONE & 1) : 0;
}

INLINE bool is_mptcp_subflow(const struct tcp_sock *tcp)
{
	return bpf_core_field_exists(tcp->is_mptcp) && BPF_CORE_READ_BITFIELD(tcp, is_mptcp);
}

/*
 * Whether the socket's network namespace has an iptables table or nftables chain on OUTPUT. Those
 * hooks carry a pointer to their rules. SELinux's, which every namespace has, and conntrack's do
 * not.
 */
INLINE bool has_output_rules(const struct tcp_sock *tcp, bool ipv4)
{
	const struct net *net = ((const struct sock_common *)tcp)->skc_net.net;
	const struct nf_hook_entries *ipv4_hooks = net->nf.hooks_ipv4[NF_INET_LOCAL_OUT];
	const struct nf_hook_entries *entries = net->nf.hooks_ipv6[NF_INET_LOCAL_OUT];

	/* The verifier takes only constant offsets, so clang must not merge the two reads. */
	barrier_var(ipv4_hooks);
	barrier_var(entries);
	if (ipv4)
		entries = ipv4_hooks;

	__u16 count = entries ? entries->num_hook_entries : 0;

#pragma unroll
	for (int i = 0; i < MAX_NETFILTER_HOOKS; i++) {
		if (i >= count)
			return false;
		if (entries->hooks[i].priv)
			return true;
	}
	return true;
}
