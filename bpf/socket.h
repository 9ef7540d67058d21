/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The socket path: TCP is resolved in connect(), so none of its packets is ever translated.
 * UDP is left to the packet path. No hook runs when a connected socket sends, so a socket that was
 * resolved once would talk to a dead pod for ever.
 */
#pragma once

#include "lb/client.h"
#include "lb/frontend.h"
#include "lb/lease.h"
#include "lb/select.h"
#include "lib/kernel.h"
#include "lib/monitor.h"

#define PROCEED 1
#define FAIL 0

#define DNS_PORT 53

INLINE void write_endpoint(volatile struct bpf_sock_addr *ctx, bool ipv6,
                           const struct ip_addr *addr, __u16 port)
{
	ctx->user_port = bpf_htons(port);
	if (!ipv6) {
		ctx->user_ip4 = WORDS(addr)[3];
		return;
	}
	ctx->user_ip6[0] = WORDS(addr)[0];
	ctx->user_ip6[1] = WORDS(addr)[1];
	ctx->user_ip6[2] = WORDS(addr)[2];
	ctx->user_ip6[3] = WORDS(addr)[3];
}

/* What --socket-lb, or the Service's annotation, says about pods. */
INLINE bool resolves_for_pods(const struct service *service)
{
	const struct settings *settings = get_settings();
	const struct wiring *wiring = look_up_index(&fl_wiring, 0);

	/* A tc filter on a pod's veth must see the frontend, and we cannot tell which pod this is.
	 */
	if (!settings || !wiring || wiring->has_filtered_pods)
		return false;
	return service->socket_lb ? service->socket_lb == SOCKET_LB_ALL : settings->pod_sockets;
}

/* Whether this hook cannot know or do the right thing, and the packet path should decide. */
INLINE bool frontend_needs_packet_path(const struct tuple *dialled, const struct frontend *frontend,
                                       bool on_node)
{
	const struct service *service = get_service(frontend->service);

	if (dialled->protocol != PROTOCOL_TCP || !service || defers_to_kube_proxy())
		return true;

	/*
	 * Source ranges need the source address, which is not chosen yet. So does affinity, which
	 * must hold for those of a client's sockets too that take the packet path.
	 */
	if (frontend->has_source_ranges || external_ranges_apply(dialled, frontend) ||
	    service->affinity_seconds)
		return true;

	/* Only a connection that conntrack translates can be reset from outside its socket. */
	if (service->drain_ms)
		return true;

	/* Only the packet path can change a pod's source address. */
	if (!on_node && (!resolves_for_pods(service) || masquerades_all(frontend)))
		return true;

	/*
	 * A pod's own localhost is its own, and from a pod we cannot see the node's listeners. Nor
	 * can we see one that is bound to a device, as systemd-resolved is on 127.0.0.53, and other
	 * resolvers may be on any address.
	 */
	return yields_to_listener(dialled, frontend) &&
	       (!on_node || dialled->dport == DNS_PORT ||
	        (is_ipv4(&dialled->dst) && WORDS(&dialled->dst)[3] != bpf_htonl(INADDR_LOOPBACK)));
}

INLINE bool socket_needs_packet_path(struct bpf_sock *sk, bool ipv4, bool on_node)
{
	struct ip_addr bound;

	/* Such a socket could not be routed to the backend, or the backend's answer to it. */
	read_bound_address(sk, ipv4, &bound);
	if (is_loopback(&bound) || (on_node && !is_unspecified(&bound)) || sk->bound_dev_if)
		return true;

	/* A bound port may be in use to that backend, and only the packet path can change it. */
	if (sk->src_port)
		return true;

	const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);

	/* getpeername is asked of the MPTCP socket, where nothing says what its subflow dialled. */
	if (!tcp || is_mptcp_subflow(tcp))
		return true;

	/* A mesh, or a nested cluster, has rules in the pod that must see what was dialled. */
	return !on_node && has_output_rules(tcp, ipv4);
}

INLINE bool bind_address(struct bpf_sock_addr *ctx, bool ipv6, const struct ip_addr *addr)
{
	struct sockaddr_in in = {.sin_family = AF_INET, .sin_addr.s_addr = WORDS(addr)[3]};
	struct sockaddr_in6 in6 = {};

	if (!ipv6)
		return !bpf_bind(ctx, (struct sockaddr *)&in, sizeof(in));
	in6.sin6_family = AF_INET6;
	__builtin_memcpy(&in6.sin6_addr, addr, sizeof(*addr));
	return !bpf_bind(ctx, (struct sockaddr *)&in6, sizeof(in6));
}

/*
 * A pod may have an address of the node's too, as nested Docker has 172.17.0.1. Only a bind can
 * tell. It also succeeds where any address may be bound, so it is undone.
 */
INLINE bool may_be_own_address(struct bpf_sock_addr *ctx, bool ipv6, const struct ip_addr *dialled)
{
	struct ip_addr bound;

	read_bound_address(ctx->sk, is_ipv4(dialled), &bound);
	if (!bind_address(ctx, ipv6, dialled))
		return false;
	bind_address(ctx, ipv6, &bound);
	return true;
}

INLINE int connect_to_backend(struct bpf_sock_addr *ctx, bool ipv6, const struct tuple *dialled,
                              const struct frontend *frontend, enum origin origin)
{
	struct pick pick = {.client.service = frontend->service,
	                    .protocol = PROTOCOL_TCP,
	                    .set = frontend->inside,
	                    .draw = bpf_get_prandom_u32()};
	const struct endpoint *backend = &pick.backend.endpoint;
	enum drop_reason reason = pick_backend(&pick);

	if (reason) {
		count_drop_in(bpf_get_current_cgroup_id(), reason, frontend->service, dialled);
		seam_socket_stopped(frontend->service, reason);
		bpf_set_retval(reason == DROP_NO_BACKEND ? -ECONNREFUSED : -EHOSTUNREACH);
		return FAIL;
	}

	struct dialled *kept =
	        bpf_sk_storage_get(&fl_sockets, ctx->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (kept) {
		*kept = (struct dialled){dialled->dst, dialled->dport, {}};
		write_endpoint(ctx, ipv6, &backend->addr, backend->port ?: dialled->dport);
		seam_socket_opened(ctx, dialled, origin, &pick);
		count_connection(EVENT_CONNECT, origin, dialled, &pick.backend, pick.report);
	}
	return PROCEED;
}

SUBPROG bool needs_packet_path(struct bpf_sock_addr *ctx, const struct tuple *dialled,
                               const struct frontend *frontend, __u32 ipv6, __u32 on_node)
{
	return !dialled || !frontend || frontend_needs_packet_path(dialled, frontend, on_node) ||
	       socket_needs_packet_path(ctx->sk, is_ipv4(&dialled->dst), on_node) ||
	       (yields_to_listener(dialled, frontend) && has_listener(ctx, dialled)) ||
	       (!on_node && frontend->kind != KIND_CLUSTER_IP &&
	        may_be_own_address(ctx, ipv6, &dialled->dst));
}

INLINE int resolve_connect(struct bpf_sock_addr *ctx, bool ipv6)
{
	struct tuple dialled = {.dport = bpf_ntohs(ctx->user_port), .protocol = PROTOCOL_TCP};
	const struct settings *settings = get_settings();
	struct frontend frontend = {};

	if (ctx->protocol != IPPROTO_TCP || !settings)
		return PROCEED;
	/* The socket may have dialled something else before. */
	bpf_sk_storage_delete(&fl_sockets, ctx->sk);
	if (ipv6)
		set_ipv6(&dialled.dst, ctx->user_ip6);
	else
		set_ipv4(&dialled.dst, ctx->user_ip4);

	bool on_node = bpf_get_netns_cookie(ctx) == settings->node_netns;

	if (!is_frontend_port(&dialled) || !look_up_frontend(&dialled, &frontend))
		return PROCEED;
	if (!needs_packet_path(ctx, &dialled, &frontend, ipv6, on_node))
		return connect_to_backend(ctx, ipv6, &dialled, &frontend,
		                          on_node ? ORIGIN_NODE : ORIGIN_POD);
	if (on_node)
		seam_socket_left(ctx, &dialled, &frontend);
	return PROCEED;
}

INLINE int show_dialled(struct bpf_sock_addr *ctx, bool ipv6)
{
	const struct dialled *dialled = bpf_sk_storage_get(&fl_sockets, ctx->sk, NULL, 0);

	if (dialled)
		write_endpoint(ctx, ipv6, &dialled->addr, dialled->port);
	return PROCEED;
}
