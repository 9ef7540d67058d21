/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The programs. docs/architecture.md shows how the two paths fit together. */
#include "explain.h"
#include "features/seams.h"
#include "socket.h"
#include "tc.h"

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

SEC("tc")
int fl_ingress(struct __sk_buff *skb)
{
	return serve_ingress(skb);
}

/* The same, behind an old release's program during an upgrade. No hook takes one program twice. */
SEC("tc")
int fl_second(struct __sk_buff *skb)
{
	serve_ingress(skb);
	return seam_waits_for_upgrade(skb) ? TC_ACT_SHOT : TC_ACT_UNSPEC;
}

/* The next two are attached only while a feature needs them. */
SEC("tc")
int fl_egress(struct __sk_buff *skb)
{
	return seam_packet_leaves(skb);
}

SEC("sockops")
int fl_sock_ops(struct bpf_sock_ops *ops)
{
	seam_socket_changed(ops);
	return PROCEED;
}

/* Attached nowhere. The agent runs it for a connection that has ended unseen. */
SEC("tc")
int fl_end_load(struct __sk_buff *skb)
{
	return end_load_on_request(skb);
}

/* Attached nowhere. The agent runs these three while it counts traffic. */
SEC("tc")
int fl_sweep_conns(struct __sk_buff *skb)
{
	return sweep_keys(skb, sweep_socket);
}

SEC("tc")
int fl_sweep_flows(struct __sk_buff *skb)
{
	return sweep_keys(skb, sweep_flow);
}

SEC("tc")
int fl_sweep_counts(struct __sk_buff *skb)
{
	return sweep_keys(skb, sweep_counts);
}

/* Attached nowhere. `fairlead explain` runs it by BPF_PROG_TEST_RUN. */
SEC("tc")
int fl_explain(struct __sk_buff *skb)
{
	return explain_connection(skb);
}
