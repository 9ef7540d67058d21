/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Answers the questions of `fairlead explain` and `fairlead flows` with the datapath's own
 * functions. It writes to no map. A query comes as a packet's bytes, and goes back with its answer
 * filled in.
 */
#pragma once

#include "flow/state.h"
#include "keep/policy.h"
#include "lb/route.h"
#include "lb/service_range.h"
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

struct answer {
	struct frontend_key key;
	struct frontend frontend;
	enum drop_reason reason;
	enum finding finding;
	enum backend_set set;
	bool socket_path;
	/* About the backend. */
	bool eligible;
	enum drop_reason exit_reason;
	bool sees_client;
	bool by_note; /* and so only if the backend's node takes that */
	__u8 pad[2];
};

struct connection_query {
	struct question question;
	struct answer answer;
};
KEEP_IN_BTF(connection_query);

struct flow_query {
	struct tuple key;
	enum state state;
	__u8 pad[3];
};
KEEP_IN_BTF(flow_query);

INLINE void read_dialled(const struct question *question, struct tuple *dialled)
{
	*dialled = (struct tuple){.src = question->client,
	                          .dst = question->frontend.addr,
	                          .sport = 1,
	                          .dport = question->frontend.port,
	                          .protocol = question->protocol};
}

SUBPROG bool explain_frontend(struct __sk_buff *skb, const struct question *question,
                              struct answer *answer)
{
	struct tuple dialled;

	if (!question || !answer)
		return false;
	read_dialled(question, &dialled);

	const struct frontend *frontend = &answer->frontend;
	bool on_node = question->origin == ORIGIN_NODE;
	struct frontend_key key;

	answer->finding = look_for_frontend(skb, &dialled, on_node, &answer->frontend);
	if (answer->finding == FINDING_NO_FRONTEND && !has_listener(skb, &dialled))
		answer->reason = look_up_service_range(&dialled.dst);
	if (answer->finding != FINDING_FRONTEND)
		return false;
	if (!match_frontend(&dialled, question->skip, &key, &answer->frontend)) {
		answer->finding = FINDING_NO_FRONTEND;
		return false;
	}
	answer->key = key;
	answer->set = set_for(frontend, question->origin);
	answer->socket_path = question->origin != ORIGIN_OUTSIDE &&
	                      !frontend_needs_packet_path(&dialled, frontend, on_node);

	const struct service *found = get_service(frontend->service);
	struct service service = found ? *found : (struct service){};

	if (!is_unspecified(&dialled.src))
		answer->reason = check_source(frontend, &dialled);
	if (!answer->reason && !size_of_set(&service, answer->set))
		answer->reason = why_set_is_empty(&service);
	return true;
}

SUBPROG int explain_backend(struct __sk_buff *skb, const struct question *question,
                            struct answer *answer)
{
	if (!question || !answer)
		return 0;

	const struct endpoint *backend = &question->backend;
	struct translation t = {.service = answer->frontend.service,
	                        .origin = question->origin,
	                        .pod_device = question->origin == ORIGIN_POD};

	answer->eligible =
	        is_in_set(find_backend(t.service, &backend->addr, backend->port), answer->set);
	if (answer->socket_path) {
		answer->sees_client = question->origin == ORIGIN_POD;
		return 0;
	}
	read_dialled(question, &t.to);
	set_backend(&t, backend);

	enum drop_reason reason = choose_exit(skb, &answer->frontend, &t);

	/* A hairpin takes its address from the client's device, and this packet came by none. */
	answer->exit_reason = t.exit == EXIT_HAIRPIN ? DROP_NONE : reason;
	answer->by_note = t.exit == EXIT_ROUTE && may_keep_client(&answer->frontend, &t);
	answer->sees_client = answer->by_note || (t.exit == EXIT_STACK && !t.masquerade);
	return 0;
}

INLINE bool explain_connection(struct __sk_buff *skb)
{
	struct connection_query query;

	if (!load(skb, 0, &query, sizeof(query)))
		return false;
	if (explain_frontend(skb, &query.question, &query.answer) &&
	    !is_unspecified(&query.question.backend.addr))
		explain_backend(skb, &query.question, &query.answer);
	return store(skb, 0, &query, sizeof(query));
}

INLINE bool explain_flow(struct __sk_buff *skb)
{
	struct flow_query query;

	if (!load(skb, 0, &query, sizeof(query)))
		return false;
	query.state = flow_state(&query.key);
	return store(skb, 0, &query, sizeof(query));
}
