/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Both ends of the forwarding benchmark: one program makes UDP frames, and one drops them. */
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include "flood.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct frame);
	__uint(max_entries, FLOWS);
} frames SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct run);
	__uint(max_entries, 1);
} runs SEC(".maps");

static __u32 turn;

/* Moves the frame to the next source address, and mends the IP checksum. UDP's is left out. */
static __always_inline void renew_client(struct frame *frame)
{
	__u32 step = turn / FLOWS % 0x10000;
	__u32 sum = bpf_ntohs(frame->ip.check) + (__u16)~step;

	frame->ip.saddr = bpf_htonl(bpf_ntohl(frame->ip.saddr) + step);
	frame->ip.check = bpf_htons(sum + (sum >> 16));
	frame->udp.check = 0;
}

/* Turns a blank into the next flow's frame. Redirected, it reaches the node as from a NIC: with no
 * skb. */
SEC("xdp")
int make(struct xdp_md *ctx)
{
	struct frame *frame = (void *)(long)ctx->data;
	__u32 only = 0, flow = ++turn % FLOWS;
	const struct frame *wanted = bpf_map_lookup_elem(&frames, &flow);
	const struct run *run = bpf_map_lookup_elem(&runs, &only);

	if (!wanted || !run || (void *)(frame + 1) > (void *)(long)ctx->data_end ||
	    frame->udp.dest != bpf_htons(BLANK_PORT))
		return XDP_PASS;
	*frame = *wanted;
	if (run->churn)
		renew_client(frame);
	return bpf_redirect(run->device, 0);
}

/* It counts only the frames that have the backend's address by now. */
SEC("xdp")
int sink(struct xdp_md *ctx)
{
	const struct frame *frame = (void *)(long)ctx->data;
	__u32 only = 0;
	struct run *run = bpf_map_lookup_elem(&runs, &only);

	if ((void *)frame + VXLAN_HEADERS + sizeof(*frame) <= (void *)(long)ctx->data_end)
		frame = (void *)frame + VXLAN_HEADERS;
	if (!run || (void *)(frame + 1) > (void *)(long)ctx->data_end || frame->mark != MARK)
		return XDP_PASS;
	run->arrived += bpf_ntohl(frame->ip.daddr ^ run->backend) < (run->churn ? 256 : 1);
	return XDP_DROP;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
