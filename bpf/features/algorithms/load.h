/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Counts this node's open connections to each backend, for least-connections. The programs see a
 * socket's whole life, and a flow's client open and close it. The agent learns of any other end
 * from conntrack.
 */
#pragma once

#include "lb/select.h"

/* A new pod at an old pod's address has a count of its own. */
struct load_key {
	struct ip_addr addr;
	__u16 port;
	enum protocol protocol;
	__u8 pad;
	__u32 pod;
};

/* The agent deletes it when the backend goes, so that one which comes back starts from nothing. */
struct load {
	__u64 open;
	__u64 created;
};

/* One connection's part in a count. Times are nanoseconds on the monotonic clock. */
struct share {
	struct load_key backend;
	__u64 load_created; /* 0 while it is not counted */
	__u64 since;
};

MAP(fl_loads_on, ARRAY, 0, __u32, bool, 1);
MAP(fl_load_counts, HASH, ON_DEMAND, struct load_key, struct load, SIZED_BY_AGENT);
/* By what the client dialled. Whoever deletes an entry takes it off the count. */
MAP(fl_load_flows, HASH, ON_DEMAND, struct tuple, struct share, SIZED_BY_AGENT);
MAP(fl_load_sockets, SK_STORAGE, ON_DEMAND, int, struct share, 0);

INLINE struct load_key load_key_of(const struct backend_key *key, enum protocol protocol)
{
	const struct backend *backend = look_up_held(&fl_at_backends, key);

	return (struct load_key){key->endpoint.addr, key->endpoint.port, protocol, 0,
	                         backend ? backend->pod : 0};
}

SUBPROG __u32 load_of_slot(const struct pick *pick, __u32 slot)
{
	const struct endpoint *endpoint = pick ? get_slot(pick, slot) : NULL;

	if (!pick || !endpoint)
		return 0;

	struct backend_key backend = {pick->client.service, *endpoint};
	struct load_key key = load_key_of(&backend, pick->protocol);
	const struct load *load = bpf_map_lookup_elem(&fl_load_counts, &key);

	return load ? load->open : 0;
}

/* The share stays uncounted if the map has no room for its backend. */
INLINE void add_share(struct share *share)
{
	struct load none = {0, bpf_ktime_get_ns()};
	struct load *load = bpf_map_lookup_elem(&fl_load_counts, &share->backend);

	if (!load) {
		bpf_map_update_elem(&fl_load_counts, &share->backend, &none, BPF_NOEXIST);
		load = bpf_map_lookup_elem(&fl_load_counts, &share->backend);
	}
	if (!load)
		return;
	__sync_fetch_and_add(&load->open, 1);
	share->load_created = load->created;
	share->since = none.created;
}

INLINE void remove_share(struct share *share)
{
	struct load *load = bpf_map_lookup_elem(&fl_load_counts, &share->backend);

	if (load && load->created == share->load_created)
		__sync_fetch_and_add(&load->open, -1);
	share->load_created = 0;
}

SUBPROG int end_flow_load(const struct tuple *dialled)
{
	if (!dialled)
		return 0;

	struct tuple key = *dialled;
	const struct share *found = bpf_map_lookup_elem(&fl_load_flows, &key);

	if (!found)
		return 0;

	struct share share = *found;

	if (!bpf_map_delete_elem(&fl_load_flows, &key))
		remove_share(&share);
	return 0;
}

/* A flow that is counted already stays as it is. */
SUBPROG int start_flow_load(const struct tuple *dialled, const struct backend_key *picked)
{
	if (!dialled || !picked)
		return 0;

	struct tuple key = *dialled;
	struct backend_key backend = *picked;
	struct share share = {.backend = load_key_of(&backend, key.protocol)};

	add_share(&share);
	if (share.load_created && bpf_map_update_elem(&fl_load_flows, &key, &share, BPF_NOEXIST))
		remove_share(&share);
	return 0;
}

/* The packet's bytes are the tuple. */
INLINE int end_load_on_request(struct __sk_buff *skb)
{
	struct tuple dialled;

	return bpf_skb_load_bytes(skb, 0, &dialled, sizeof(dialled)) ?: end_flow_load(&dialled);
}

INLINE void prepare_socket_load(struct bpf_sock_addr *ctx, const struct pick *pick)
{
	struct share *share =
	        bpf_sk_storage_get(&fl_load_sockets, ctx->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (share && !share->load_created)
		share->backend = load_key_of(&pick->backend, PROTOCOL_TCP);
}

/* A socket counts from its SYN until either side closes it. */
INLINE void count_socket_load(struct bpf_sock_ops *ops)
{
	__u32 op = ops->op;
	struct bpf_sock *sk = ops->sk;
	struct share *share = sk ? bpf_sk_storage_get(&fl_load_sockets, sk, NULL, 0) : NULL;

	if (!sk || !share)
		return;
	if (op == BPF_SOCK_OPS_STATE_CB) {
		if (ops->args[1] == BPF_TCP_ESTABLISHED)
			return;
		remove_share(share);
		bpf_sk_storage_delete(&fl_load_sockets, sk);
		return;
	}
	if (!share->load_created)
		add_share(share);
	/* All programs share these flags, and another may have cleared ours since the SYN. */
	bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
}
