/* The programs that traffic runs through, each with TAKEN bytes of its stack taken. */
#include "features/seams.h"
#include "socket.h"
#include "tc.h"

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
PROGRAM("tc", ingress, __sk_buff, serve_ingress(ctx))
PROGRAM("tc", egress, __sk_buff, seam_packet_leaves(ctx))
