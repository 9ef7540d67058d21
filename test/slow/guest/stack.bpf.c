/* The programs that traffic runs through, each with TAKEN bytes of its stack taken. */
#include "fast/hooks.h"
#include "socket.h"
#include "xdp.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* Used after the call too, so that clang cannot lend the room to anything else. */
#define PROGRAM(section, name, type, call)                                                         \
	SEC(section)                                                                               \
	int name(struct type *ctx)                                                                 \
	{                                                                                          \
		__u8 taken[TAKEN];                                                                 \
		taken[0] = 0;                                                                      \
		asm volatile("" : : "r"(taken) : "memory");                                        \
		int verdict = call;                                                                \
		taken[0] = 0;                                                                      \
		asm volatile("" : : "r"(taken) : "memory");                                        \
		return verdict;                                                                    \
	}

PROGRAM("cgroup/connect4", connect4, bpf_sock_addr, resolve_connect(ctx, false))
PROGRAM("cgroup/connect6", connect6, bpf_sock_addr, resolve_connect(ctx, true))
PROGRAM("tc", ingress, __sk_buff, serve_device(ctx, HOOK_INGRESS, ETH_HLEN))
PROGRAM("tc", egress, __sk_buff, serve_device(ctx, HOOK_EGRESS, ETH_HLEN))
PROGRAM("tc", ingress_l3, __sk_buff, serve_device(ctx, HOOK_INGRESS, 0))
PROGRAM("tc", egress_l3, __sk_buff, serve_device(ctx, HOOK_EGRESS, 0))
PROGRAM("tc", fast_ingress, __sk_buff, serve_fast_ingress(ctx))
PROGRAM("tc", fast_egress, __sk_buff, serve_fast_egress(ctx))
PROGRAM("xdp", in_driver, xdp_md, serve_in_driver(ctx))
