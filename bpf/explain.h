/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Answers the questions of `fairlead explain` with the datapath's own functions. It writes to no
 * map. A query comes as a packet's bytes, and goes back with its answer filled in.
 */
#pragma once

#include "socket.h"

struct question {
	struct ip_addr client; /* unspecified if it is not known */
	struct endpoint frontend;
	struct endpoint backend; /* unspecified, unless the question is about one */
	enum protocol protocol;
	enum origin origin;
	__u8 skip; /* to ask for a frontend that is shadowed */
	__u8 pad;
};

/* Whether a frontend serves an address, or why none does. */
enum BYTE finding {
	FINDING_FRONTEND,
	FINDING_NO_FRONTEND,
	FINDING_FOREIGN_LOOPBACK,
	FINDING_LISTENER,
};

struct answer {
	struct frontend_key key;
	struct frontend frontend;
	enum drop_reason reason;
	enum finding finding;
	enum backend_set set;
	bool socket_path;
	/* About the backend. */
	bool eligible;
	bool sees_client;
	bool by_note; /* only if the backend's node gives the client its address back */
	__u8 pad[2];
};

struct connection_query {
	struct question question;
	struct answer answer;
};
KEEP_IN_BTF(connection_query);

/* Why the nftables table stops a new flow to an address that no frontend has, if it does. */
INLINE enum drop_reason look_up_service_range(const struct ip_addr *addr)
{
	const struct service_bounds *bounds = look_up_index(&fl_svc_bounds, 0);
	struct cidr_key key = {128, *addr};

	if (!bounds || is_node_address(&key.addr) ||
	    is_unspecified(is_ipv4(addr) ? &bounds->ipv4.addr : &bounds->ipv6.addr))
		return DROP_NONE;

	const enum cluster_ip *cluster_ip = look_up_held(&fl_at_ips, &key.addr);

	if (cluster_ip)
		return *cluster_ip == CLUSTER_IP_SERVED ? DROP_UNDECLARED_PORT : DROP_NONE;
	return bpf_map_lookup_elem(&fl_svc_cidrs, &key) ? DROP_UNALLOCATED_ADDRESS : DROP_NONE;
}

INLINE enum finding explain_frontend(struct __sk_buff *skb, const struct question *question,
                                     const struct tuple *dialled, struct answer *answer)
{
	struct search search = {.skip = question->skip};

	if (is_loopback(&dialled->dst) && question->origin != ORIGIN_NODE)
		return FINDING_FOREIGN_LOOPBACK;

	bool listener = has_listener(skb, dialled);

	if (!is_frontend_port(dialled) || !find_frontend(dialled, &search)) {
		answer->reason = listener ? DROP_NONE : look_up_service_range(&dialled->dst);
		return FINDING_NO_FRONTEND;
	}
	answer->key = search.key;
	answer->frontend = search.frontend;
	return listener && yields_to_listener(dialled, &search.frontend) ? FINDING_LISTENER
	                                                                 : FINDING_FRONTEND;
}

INLINE void explain_admission(const struct question *question, const struct tuple *dialled,
                              struct answer *answer)
{
	const struct frontend *frontend = &answer->frontend;

	answer->set = set_for(frontend, question->origin);
	answer->socket_path =
	        question->origin != ORIGIN_OUTSIDE &&
	        !frontend_needs_packet_path(dialled, frontend, question->origin == ORIGIN_NODE);
	if (!is_unspecified(&dialled->src))
		answer->reason = check_source(dialled, frontend);
	if (!answer->reason)
		answer->reason = check_set(frontend->service, answer->set);
}

INLINE void explain_backend(const struct question *question, struct answer *answer)
{
	struct backend_key key = {answer->frontend.service, question->backend};
	const struct backend *backend = look_up_held(&fl_at_backends, &key);
	struct client client = {question->origin, question->origin == ORIGIN_POD};

	if (!backend)
		return;
	answer->eligible = is_in_set(backend, answer->set);
	/* What the node receives for itself never passes the hook that masquerades. */
	if (answer->socket_path || is_node_address(&key.endpoint.addr))
		answer->sees_client = client.origin != ORIGIN_NODE;
	else
		answer->sees_client =
		        !needs_masquerade(&answer->frontend, client, backend->on_this_node,
		                          same_addr(&key.endpoint.addr, &question->client));
	answer->by_note = !answer->sees_client && question->protocol != PROTOCOL_SCTP &&
	                  seam_shows_client(&answer->frontend, client, backend);
	answer->sees_client |= answer->by_note;
}

INLINE bool explain_connection(struct __sk_buff *skb)
{
	struct connection_query query;
	const struct question *question = &query.question;

	if (bpf_skb_load_bytes(skb, 0, &query, sizeof(query)))
		return false;

	struct tuple dialled = {.src = question->client,
	                        .dst = question->frontend.addr,
	                        .dport = question->frontend.port,
	                        .protocol = question->protocol};

	query.answer.finding = explain_frontend(skb, question, &dialled, &query.answer);
	if (query.answer.finding == FINDING_FRONTEND) {
		explain_admission(question, &dialled, &query.answer);
		explain_backend(question, &query.answer);
	}
	return !bpf_skb_store_bytes(skb, 0, &query, sizeof(query), 0);
}
