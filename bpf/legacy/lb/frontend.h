/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* From what a client dialled to a frontend. Both paths use this. */
#pragma once

#include "lib/monitor.h"

/* Copies at once: the kernel may reuse an entry's memory as soon as the agent replaces it. */
INLINE bool read_frontend(const struct frontend_key *key, struct frontend *frontend, __u32 *skip)
{
	const struct frontend *found = bpf_map_lookup_elem(&fl_frontends, key);

	if (!found || (*skip)--)
		return false;
	*frontend = *found;
	return true;
}

/* An exact address comes first, so a hostPort never takes a load balancer's traffic. */
INLINE bool match_declared(const struct tuple *dialled, __u32 *skip, struct frontend_key *key,
                           struct frontend *frontend)
{
	struct ip_addr owned = dialled->dst;

	*key = (struct frontend_key){dialled->dst, dialled->dport, dialled->protocol,
	                             MATCH_ADDRESS};
	if (!is_loopback(&owned)) {
		if (read_frontend(key, frontend, skip))
			return true;
	} else if (is_ipv4(&owned)) {
		set_ipv4(&owned, bpf_htonl(INADDR_LOOPBACK));
	}

	const struct node_address *address = bpf_map_lookup_elem(&fl_addresses, &owned);

	if (!address)
		return false;
	key->match = MATCH_HOST_PORT;
	if (address->host_ports && read_frontend(key, frontend, skip))
		return true;
	make_unspecified(&key->addr);
	key->match = MATCH_NODE_PORT;
	if (address->node_ports && read_frontend(key, frontend, skip))
		return true;
	key->match = MATCH_HOST_PORT;
	return address->host_ports && read_frontend(key, frontend, skip);
}

INLINE bool match_port_range(const struct tuple *dialled, struct frontend *frontend)
{
	if (!may_be_in_port_range(dialled->dport, dialled->protocol) || is_loopback(&dialled->dst))
		return false;

	struct port_block_key key = {.prefix_length = 128 + 8 + 16,
	                             .addr = dialled->dst,
	                             .protocol = dialled->protocol,
	                             .port_bytes = {dialled->dport >> 8, dialled->dport & 0xff}};
	const struct port_block *block = bpf_map_lookup_elem(&fl_port_ranges, &key);

	if (block)
		*frontend = block->frontend;
	return block != NULL;
}

/* A declared port wins over a range. With `skip`, it gives the frontends that the first shadows. */
INLINE bool match_frontend(const struct tuple *dialled, __u32 skip, struct frontend_key *key,
                           struct frontend *frontend)
{
	if (match_declared(dialled, &skip, key, frontend))
		return true;
	key->addr = dialled->dst;
	key->match = MATCH_PORT_RANGE;
	return !skip && match_port_range(dialled, frontend);
}

SUBPROG bool find_frontend(const struct tuple *dialled, struct frontend *frontend)
{
	struct frontend_key key;

	return dialled && frontend && match_frontend(dialled, 0, &key, frontend);
}

/* The frontends that yield to a host process: a local resolver, or NodeLocal DNSCache. */
INLINE bool yields_to_listener(const struct tuple *dialled, const struct frontend *frontend)
{
	return is_loopback(&dialled->dst) ||
	       (frontend->kind == KIND_CLUSTER_IP && is_node_address(&dialled->dst));
}

/*
 * The socket in the caller's network namespace that would get this packet. Release it. No helper
 * finds an SCTP socket.
 */
INLINE struct bpf_sock *find_socket(void *ctx, const struct tuple *dialled, __be16 sport)
{
	struct bpf_sock_tuple key = {};
	__u32 size = sizeof(key.ipv6);

	if (is_ipv4(&dialled->dst)) {
		key.ipv4.saddr = WORDS(&dialled->src)[3];
		key.ipv4.daddr = WORDS(&dialled->dst)[3];
		key.ipv4.sport = sport;
		key.ipv4.dport = bpf_htons(dialled->dport);
		size = sizeof(key.ipv4);
	} else {
		__builtin_memcpy(key.ipv6.saddr, &dialled->src, 2 * sizeof(struct ip_addr));
		key.ipv6.sport = sport;
		key.ipv6.dport = bpf_htons(dialled->dport);
	}
	if (dialled->protocol == PROTOCOL_TCP)
		return bpf_sk_lookup_tcp(ctx, &key, size, BPF_F_CURRENT_NETNS, 0);
	if (dialled->protocol == PROTOCOL_UDP)
		return bpf_sk_lookup_udp(ctx, &key, size, BPF_F_CURRENT_NETNS, 0);
	return NULL;
}

/* Whether a socket in the caller's network namespace is bound to exactly the dialled address. */
INLINE bool has_listener(void *ctx, const struct tuple *dialled)
{
	/* With no source port, TCP finds the listener and not a connection that it accepted. */
	__be16 sport = dialled->protocol == PROTOCOL_TCP ? 0 : bpf_htons(dialled->sport);
	struct bpf_sock *sk = find_socket(ctx, dialled, sport);
	struct ip_addr bound;

	if (!sk)
		return false;
	read_bound_address(sk, is_ipv4(&dialled->dst), &bound);
	bpf_sk_release(sk);
	return same_addr(&bound, &dialled->dst);
}

/* Whether --masquerade-all hides the clients of this frontend. */
INLINE bool is_masqueraded(const struct frontend *frontend)
{
	const struct settings *settings = get_settings();

	return settings && settings->masquerade_all && frontend->kind == KIND_CLUSTER_IP;
}

/* What --client-address, or the Service's annotation, says about outside clients. */
INLINE enum client_address client_address_of(const struct frontend *frontend)
{
	const struct settings *settings = get_settings();
	const struct service *service = get_service(frontend->service);

	/* Policy Local promises the client's address, and so does a hostPort. */
	if (!settings || !service || frontend->outside == SET_LOCAL ||
	    frontend->kind == KIND_HOST_PORT)
		return CLIENT_ADDRESS_AUTO;
	return service->client_address ?: settings->client_address;
}

/* Whether a frontend serves an address, or why none does. */
enum BYTE finding {
	FINDING_FRONTEND,
	FINDING_NO_FRONTEND,
	FINDING_FOREIGN_LOOPBACK,
	FINDING_LISTENER,
};

INLINE enum finding look_for_frontend(struct __sk_buff *skb, const struct tuple *dialled,
                                      bool on_loopback, struct frontend *frontend)
{
	/* So no pod or neighbour can reach a loopback frontend. */
	if (is_loopback(&dialled->dst) && !on_loopback)
		return FINDING_FOREIGN_LOOPBACK;
	if (!is_frontend_port(dialled->dport, dialled->protocol) ||
	    !find_frontend(dialled, frontend))
		return FINDING_NO_FRONTEND;
	if (yields_to_listener(dialled, frontend) && has_listener(skb, dialled))
		return FINDING_LISTENER;
	return FINDING_FRONTEND;
}

/* The frontend that serves a tuple at this device. */
SUBPROG bool frontend_for(struct __sk_buff *skb, const struct tuple *dialled,
                          struct frontend *frontend)
{
	return dialled && frontend &&
	       look_for_frontend(skb, dialled, skb->ifindex == LOOPBACK_IFINDEX, frontend) ==
	               FINDING_FRONTEND;
}
