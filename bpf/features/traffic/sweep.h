/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What no packet prompts: timeouts, the bytes of open connections, and forgetting. The agent lists
 * each map, and runs a program on some keys at a time. Once traffic is no longer counted, a sweep
 * deletes everything.
 */
#pragma once

#include "features/traffic/packets.h"
#include "features/traffic/sockets.h"

/* src/features/traffic/sweep.ts has the same number. */
#define KEYS_PER_RUN 64

/* TCP's keepalive comes after two hours, and a SYN is sent again after at most 64 s. */
#define OPEN_FLOW_LASTS (3 * 3600 * SECOND)
#define OTHER_FLOW_LASTS (70 * SECOND)

/* The node gives each pod's network namespace the lowest id that is free. */
#define NETNS_IDS 1024

/* The caller must release it. */
INLINE struct bpf_sock *look_up_socket(struct __sk_buff *skb, const struct attempt *attempt,
                                       __s32 netns)
{
	const struct tuple *dialled = &attempt->dialled;
	const struct endpoint *backend = &attempt->backend.key.endpoint;
	const struct ip_addr *peer = attempt->backend.id ? &backend->addr : &dialled->dst;
	struct bpf_sock_tuple key = {};
	__u32 size = sizeof(key.ipv6);

	if (is_ipv4(peer)) {
		key.ipv4.saddr = WORDS(peer)[3];
		key.ipv4.daddr = WORDS(&dialled->src)[3];
		key.ipv4.sport = bpf_htons(backend->port ?: dialled->dport);
		key.ipv4.dport = bpf_htons(dialled->sport);
		size = sizeof(key.ipv4);
	} else {
		__builtin_memcpy(key.ipv6.saddr, peer, sizeof(*peer));
		__builtin_memcpy(key.ipv6.daddr, &dialled->src, sizeof(dialled->src));
		key.ipv6.sport = bpf_htons(backend->port ?: dialled->dport);
		key.ipv6.dport = bpf_htons(dialled->sport);
	}
	return bpf_sk_lookup_tcp(skb, &key, size, netns, 0);
}

/* False unless connect() has resolved the socket. Its bytes count from now on. */
INLINE bool adopt_socket(struct followed_socket *socket, struct bpf_sock *sk,
                         const struct tcp_sock *tcp)
{
	const struct dialled *kept = bpf_sk_storage_get(&fl_sockets, sk, NULL, 0);
	struct attempt *attempt = &socket->attempt;
	struct frontend frontend = {};

	if (!kept)
		return false;
	attempt->backend.key.endpoint.addr = attempt->dialled.dst;
	attempt->backend.key.endpoint.port = attempt->dialled.dport;
	attempt->dialled.dst = kept->addr;
	attempt->dialled.dport = kept->port;
	if (!look_up_frontend(&attempt->dialled, &frontend))
		return false;
	attempt->backend.key.service = frontend.service;
	find_backend_id(&attempt->backend);
	socket->sent = payload_sent(tcp);
	socket->received = payload_received(tcp);
	return attempt->backend.id;
}

/* Whether that namespace has the socket. */
SUBPROG bool read_socket(struct __sk_buff *skb, struct followed_socket *socket, __s32 netns)
{
	struct bpf_sock *sk = socket ? look_up_socket(skb, &socket->attempt, netns) : NULL;

	if (!socket || !sk)
		return false;

	const struct tcp_sock *tcp = sk->state == BPF_TCP_LISTEN ? NULL : bpf_skc_to_tcp_sock(sk);

	if (tcp && (socket->sighting != SIGHTING_CONNTRACK || adopt_socket(socket, sk, tcp))) {
		socket->netns = netns;
		socket->sighting = SIGHTING_FOUND;
		count_socket_bytes(socket, tcp);
	}
	bpf_sk_release(sk);
	return tcp;
}

/* False if the entry is of no further use. */
INLINE bool update_socket(struct __sk_buff *skb, struct followed_socket *socket)
{
	__u64 now = bpf_ktime_get_ns();

	/* connect() has not come to its SYN yet, or has failed before that. */
	if (!socket->attempt.dialled.sport)
		return now < socket->attempt.started + HANDSHAKE_TIMEOUT;
	conclude_if_late(&socket->attempt, now);
	if (socket->sighting == SIGHTING_HIDDEN)
		return now < socket->attempt.started + OPEN_FLOW_LASTS;
	if (socket->sighting == SIGHTING_FOUND)
		return read_socket(skb, socket, socket->netns);
#pragma nounroll
	for (__s32 netns = BPF_F_CURRENT_NETNS; netns < NETNS_IDS; netns++) {
		if (read_socket(skb, socket, netns))
			break;
	}
	if (socket->sighting == SIGHTING_NONE)
		socket->sighting = SIGHTING_HIDDEN;
	return socket->sighting != SIGHTING_CONNTRACK;
}

SUBPROG int sweep_socket(struct __sk_buff *skb, __u32 index)
{
	__u32 key = 0;

	if (bpf_skb_load_bytes(skb, index * sizeof(key), &key, sizeof(key)))
		return -1;

	struct followed_socket *socket = look_up_held(&fl_at_conns, &key);

	if (socket && (!is_collecting() || !update_socket(skb, socket)))
		delete_held(&fl_at_conns, &key);
	return 0;
}

SUBPROG int sweep_flow(struct __sk_buff *skb, __u32 index)
{
	struct tuple key = {};

	if (bpf_skb_load_bytes(skb, index * sizeof(key), &key, sizeof(key)))
		return -1;

	struct followed_flow *flow = get_followed(&key);
	__u64 now = bpf_ktime_get_ns();

	if (!flow)
		return 0;
	conclude_if_late(&flow->attempt, now);
	note_pair(&key.src, &key.dst);
	if (flow->phase == PHASE_OPENING)
		note_pair(&flow->attempt.backend.key.endpoint.addr, NULL);
	flow->seen = flow->seen ?: now;
	count_flow_bytes(flow);

	const struct followed_flow *client = flow->from_backend && flow->phase == PHASE_OPENING
	                                             ? get_followed(&flow->other)
	                                             : NULL;

	if (client)
		flow->phase = client->phase;

	const struct udp_flow *picked =
	        key.protocol == PROTOCOL_UDP ? look_up_udp_flow(&flow->attempt.dialled) : NULL;

	/* The flow may have moved. */
	if (picked)
		flow->attempt.backend = backend_of(picked);
	if (!is_collecting() ||
	    now > flow->seen + (flow->phase == PHASE_OPEN ? OPEN_FLOW_LASTS : OTHER_FLOW_LASTS))
		delete_held(&fl_at_followed, &key);
	return 0;
}

INLINE void carry_bytes(struct traffic *traffic)
{
	struct counted_backend port = {.key.service = traffic->backend.service};

	count_bytes(&port, raise_mark(&traffic->sent_carried, traffic->sent),
	            raise_mark(&traffic->received_carried, traffic->received));
}

SUBPROG int sweep_counts(struct __sk_buff *skb, __u32 index)
{
	__u32 key = 0;

	if (bpf_skb_load_bytes(skb, index * sizeof(key), &key, sizeof(key)))
		return -1;

	struct traffic *traffic = look_up_held(&fl_at_traffic, &key);

	if (traffic && is_collecting() && !(key & (WHOLE_PORT | BY_TABLE)))
		carry_bytes(traffic);

	const struct backend *backend =
	        traffic ? look_up_held(&fl_at_backends, &traffic->backend) : NULL;
	bool exists = key & WHOLE_PORT ? get_service(key & ~(WHOLE_PORT | BY_TABLE)) != NULL
	                               : backend && backend->id == (key & ~BY_TABLE);

	if (!is_collecting() || !exists)
		delete_held(&fl_at_traffic, &key);
	return 0;
}

/* The packet's bytes are the keys. */
INLINE int sweep_keys(struct __sk_buff *skb, int (*sweep)(struct __sk_buff *, __u32))
{
#pragma nounroll
	for (__u32 index = 0; index < KEYS_PER_RUN; index++) {
		if (sweep(skb, index))
			break;
	}
	return 0;
}
