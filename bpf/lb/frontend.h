/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* From what a client dialled to a frontend, and whether that admits the client. */
#pragma once

#include "lib/maps.h"

INLINE bool may_be_in_port_range(const struct tuple *dialled)
{
	const struct port_spans *spans = look_up_index(&fl_port_spans, 0);

	if (!spans)
		return false;

	const struct port_span *span = dialled->protocol == PROTOCOL_TCP   ? &spans->tcp
	                               : dialled->protocol == PROTOCOL_UDP ? &spans->udp
	                                                                   : &spans->sctp;

	return dialled->dport <= span->last && dialled->dport >= span->first;
}

/* False only if no frontend has the port. It lets most other traffic pass with no hash lookup. */
INLINE bool is_frontend_port(const struct tuple *dialled)
{
	const struct port_use *use = look_up_index(&fl_ports, dialled->dport);

	if (!use)
		return false;

	bool declared = dialled->protocol == PROTOCOL_TCP   ? use->tcp_frontend
	                : dialled->protocol == PROTOCOL_UDP ? use->udp_frontend
	                                                    : use->sctp_frontend;

	return declared || may_be_in_port_range(dialled);
}

/* The search for a frontend, and its result. */
struct search {
	struct frontend_key key;
	struct frontend frontend;
	__u32 skip; /* `fairlead explain` passes over this many, to find those that are shadowed */
};

/* Copies at once: the kernel may reuse an entry's memory as soon as the agent replaces it. */
INLINE bool try_match(struct search *search, enum match match)
{
	search->key.match = match;

	const struct frontend *found = look_up_held(&fl_at_frontends, &search->key);

	if (!found || search->skip--)
		return false;
	search->frontend = *found;
	return true;
}

INLINE bool try_node_address(struct search *search)
{
	struct ip_addr owned = search->key.addr;

	if (is_loopback(&owned) && is_ipv4(&owned))
		set_ipv4(&owned, bpf_htonl(INADDR_LOOPBACK));

	const struct node_address *address = bpf_map_lookup_elem(&fl_addresses, &owned);

	if (!address)
		return false;
	if (address->host_ports && try_match(search, MATCH_HOST_PORT))
		return true;
	make_unspecified(&search->key.addr);
	return (address->node_ports && try_match(search, MATCH_NODE_PORT)) ||
	       (address->host_ports && try_match(search, MATCH_HOST_PORT));
}

INLINE bool try_port_range(const struct tuple *dialled, struct search *search)
{
	if (search->skip || !may_be_in_port_range(dialled))
		return false;

	struct port_block_key key = {.prefix_length = 128 + 8 + 16,
	                             .addr = dialled->dst,
	                             .protocol = dialled->protocol,
	                             .port_bytes = {dialled->dport >> 8, dialled->dport & 0xff}};
	const struct port_block *block = bpf_map_lookup_elem(&fl_port_ranges, &key);

	if (!block)
		return false;
	search->key.addr = dialled->dst;
	search->key.match = MATCH_PORT_RANGE;
	search->frontend = block->frontend;
	return true;
}

/*
 * An exact address comes first, so a hostPort never takes a load balancer's traffic. Then come a
 * hostPort with that hostIP, a NodePort, any other hostPort, and last a port range.
 */
INLINE bool find_frontend(const struct tuple *dialled, struct search *search)
{
	bool loopback = is_loopback(&dialled->dst);

	search->key = (struct frontend_key){dialled->dst, dialled->dport, dialled->protocol, 0};
	return (!loopback && try_match(search, MATCH_ADDRESS)) || try_node_address(search) ||
	       (!loopback && try_port_range(dialled, search));
}

SUBPROG bool look_up_frontend(const struct tuple *dialled, struct frontend *frontend)
{
	struct search search = {};

	if (!dialled || !frontend || !find_frontend(dialled, &search))
		return false;
	*frontend = search.frontend;
	return true;
}

/* The frontends that yield to a host process: a local resolver, or NodeLocal DNSCache. */
INLINE bool yields_to_listener(const struct tuple *dialled, const struct frontend *frontend)
{
	struct ip_addr addr = dialled->dst;

	return is_loopback(&addr) || (frontend->kind == KIND_CLUSTER_IP && is_node_address(&addr));
}

/*
 * The socket in the caller's network namespace that would take the flow, which the caller must
 * release. No helper finds an SCTP socket.
 */
INLINE struct bpf_sock *look_up_listener(void *ctx, const struct tuple *dialled)
{
	/* With no source, the lookup finds a listener and not a connection that it accepted. */
	struct bpf_sock_tuple key = {};
	__u32 size = sizeof(key.ipv6);

	if (is_ipv4(&dialled->dst)) {
		key.ipv4.daddr = WORDS(&dialled->dst)[3];
		key.ipv4.dport = bpf_htons(dialled->dport);
		size = sizeof(key.ipv4);
	} else {
		__builtin_memcpy(key.ipv6.daddr, &dialled->dst, sizeof(dialled->dst));
		key.ipv6.dport = bpf_htons(dialled->dport);
	}
	if (dialled->protocol == PROTOCOL_TCP)
		return bpf_sk_lookup_tcp(ctx, &key, size, BPF_F_CURRENT_NETNS, 0);
	if (dialled->protocol == PROTOCOL_UDP)
		return bpf_sk_lookup_udp(ctx, &key, size, BPF_F_CURRENT_NETNS, 0);
	return NULL;
}

/* Whether there is such a socket, and what it is bound to. */
INLINE bool find_listener(void *ctx, const struct tuple *dialled, struct ip_addr *bound)
{
	struct bpf_sock *sk = look_up_listener(ctx, dialled);

	if (!sk)
		return false;
	read_bound_address(sk, is_ipv4(&dialled->dst), bound);
	bpf_sk_release(sk);
	return true;
}

/* Whether a socket listens on exactly the dialled address. */
INLINE bool has_listener(void *ctx, const struct tuple *dialled)
{
	struct ip_addr bound;

	return find_listener(ctx, dialled, &bound) && same_addr(&bound, &dialled->dst);
}

INLINE bool external_ranges_apply(const struct tuple *dialled, const struct frontend *frontend)
{
	return frontend->has_external_ranges && !is_loopback(&dialled->dst);
}

/* DROP_NONE if the client is in both kinds of source ranges, where the frontend has them. */
SUBPROG enum drop_reason check_source(const struct tuple *dialled, const struct frontend *frontend)
{
	if (!dialled || !frontend)
		return DROP_SOURCE_RANGE;

	struct range_key key = {32 + 128, frontend->service, dialled->src};

	/* External ranges come first: they hold even on a node that yields to kube-proxy. */
	if (external_ranges_apply(dialled, frontend) && !bpf_map_lookup_elem(&fl_ext_ranges, &key))
		return DROP_EXTERNAL_RANGE;
	if (frontend->has_source_ranges && !bpf_map_lookup_elem(&fl_ranges, &key))
		return DROP_SOURCE_RANGE;
	return DROP_NONE;
}
