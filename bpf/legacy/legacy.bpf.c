/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The programs. docs/architecture.md shows how the two paths fit together. */
#include "explain.h"
#include "fast/hooks.h"
#include "flow/expire.h"
#include "socket.h"
#include "socket_ops.h"
#include "tc.h"
#include "xdp.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

SEC("cgroup/connect4")
int fl_connect4(struct bpf_sock_addr *ctx)
{
	return resolve_connect(ctx, false);
}

SEC("cgroup/connect6")
int fl_connect6(struct bpf_sock_addr *ctx)
{
	return resolve_connect(ctx, true);
}

SEC("cgroup/getpeername4")
int fl_getpeername4(struct bpf_sock_addr *ctx)
{
	return show_dialled(ctx, false);
}

SEC("cgroup/getpeername6")
int fl_getpeername6(struct bpf_sock_addr *ctx)
{
	return show_dialled(ctx, true);
}

SEC("sockops")
int fl_sock_ops(struct bpf_sock_ops *ops)
{
	return follow_socket(ops);
}

SEC("tc")
int fl_ingress(struct __sk_buff *skb)
{
	return serve_device(skb, HOOK_INGRESS, ETH_HLEN);
}

SEC("tc")
int fl_egress(struct __sk_buff *skb)
{
	return serve_device(skb, HOOK_EGRESS, ETH_HLEN);
}

/* For devices with no Ethernet header: tun, WireGuard, IPIP. */

SEC("tc")
int fl_ingress_l3(struct __sk_buff *skb)
{
	return serve_device(skb, HOOK_INGRESS, 0);
}

SEC("tc")
int fl_egress_l3(struct __sk_buff *skb)
{
	return serve_device(skb, HOOK_EGRESS, 0);
}

SEC("tc")
int fl_filter_exit(struct __sk_buff *skb)
{
	return serve_filter_exit(skb);
}

/* fl_ingress and fl_egress hand over to these. They need CONFIG_XFRM, so only --fast-path loads
 * them. */

SEC("tc")
int fl_fast_ingress(struct __sk_buff *skb)
{
	return serve_fast_ingress(skb);
}

SEC("tc")
int fl_fast_egress(struct __sk_buff *skb)
{
	return serve_fast_egress(skb);
}

SEC("xdp")
int fl_xdp(struct xdp_md *ctx)
{
	return serve_in_driver(ctx);
}

/* These are attached nowhere. The agent and the commands run them by BPF_PROG_TEST_RUN. */

SEC("tc")
int fl_start_sweep(struct __sk_buff *skb __attribute__((unused)))
{
	return start_sweep();
}

SEC("tc")
int fl_import_flow(struct __sk_buff *skb)
{
	struct flow_keys keys = {};
	struct tuple key, replies = {};

	return load(skb, 0, &key, sizeof(key)) && import_entry(&key, &keys, &replies);
}

SEC("tc")
int fl_explain(struct __sk_buff *skb)
{
	return explain_connection(skb);
}

SEC("tc")
int fl_flow_state(struct __sk_buff *skb)
{
	return explain_flow(skb);
}
