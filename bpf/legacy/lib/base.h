/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The kernel's headers, and the one address type. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/time.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define AF_INET 2
#define AF_INET6 10
#define LOOPBACK_IFINDEX 1
#define SECOND 1000000000ULL

#define INLINE static __always_inline

/* Keeps what nearly no packet needs out of the way of the rest, which a cold CPU then runs faster.
 */
#define RARE(condition) __builtin_expect(!!(condition), 0)

/*
 * A function that the verifier checks once, by itself, and not at every call. That keeps the
 * programs far below its limit. In return the function must test each pointer argument for NULL,
 * and for Linux 6.1 must copy what one points at to its own stack before using it as a map's key.
 */
#define SUBPROG __noinline

/* Puts a struct that no map has as its key or value into the BTF, by a function that is never
 * called. */
#define KEEP_IN_BTF(name)                                                                          \
	SUBPROG bool fl_##name##_type(const struct name *value)                                    \
	{                                                                                          \
		return !value;                                                                     \
	}

/* What a callback of bpf_loop returns. */
#define LOOP_ON 0
#define LOOP_STOP 1

/* An enum of one byte, which bpftool prints by name. */
#define BYTE __attribute__((packed))

/* IPv4 is stored as IPv4-mapped IPv6, so that one key and one pipeline serve both families. */
struct ip_addr {
	__u8 octets[16];
} __attribute__((aligned(4)));

#define WORDS(addr) ((__be32 *)(addr)->octets)

INLINE void set_ipv4(struct ip_addr *addr, __be32 ipv4)
{
	WORDS(addr)[0] = 0;
	WORDS(addr)[1] = 0;
	WORDS(addr)[2] = bpf_htonl(0xffff);
	WORDS(addr)[3] = ipv4;
}

INLINE bool is_ipv4(const struct ip_addr *addr)
{
	return !(WORDS(addr)[0] | WORDS(addr)[1] | (WORDS(addr)[2] ^ bpf_htonl(0xffff)));
}

INLINE bool same_addr(const struct ip_addr *a, const struct ip_addr *b)
{
	return !((WORDS(a)[0] ^ WORDS(b)[0]) | (WORDS(a)[1] ^ WORDS(b)[1]) |
	         (WORDS(a)[2] ^ WORDS(b)[2]) | (WORDS(a)[3] ^ WORDS(b)[3]));
}

INLINE bool same_mac(const __u8 *a, const __u8 *b)
{
	__u8 difference = 0;

	for (int i = 0; i < ETH_ALEN; i++)
		difference |= a[i] ^ b[i];
	return !difference;
}

/* Turns an address into 0.0.0.0 or ::, whichever is of its family. */
INLINE void make_unspecified(struct ip_addr *addr)
{
	if (is_ipv4(addr))
		set_ipv4(addr, 0);
	else
		*addr = (struct ip_addr){};
}

INLINE bool is_unspecified(const struct ip_addr *addr)
{
	return !WORDS(addr)[3] &&
	       (is_ipv4(addr) || !(WORDS(addr)[0] | WORDS(addr)[1] | WORDS(addr)[2]));
}

INLINE bool is_loopback(const struct ip_addr *addr)
{
	if (is_ipv4(addr))
		return addr->octets[12] == 127;
	return !(WORDS(addr)[0] | WORDS(addr)[1] | WORDS(addr)[2] |
	         (WORDS(addr)[3] ^ bpf_htonl(1)));
}

/* Whether a packet from the network may have this source. */
INLINE bool is_unicast(const struct ip_addr *addr)
{
	if (is_unspecified(addr) || is_loopback(addr))
		return false;
	return is_ipv4(addr) ? addr->octets[12] < 224 : addr->octets[0] != 0xff;
}

/* Volatile, because the verifier takes a socket's fields only as plain 4-byte reads. */
INLINE void read_bound_address(const volatile struct bpf_sock *sk, bool ipv4, struct ip_addr *addr)
{
	set_ipv4(addr, sk->src_ip4);
	if (ipv4)
		return;
	WORDS(addr)[0] = sk->src_ip6[0];
	WORDS(addr)[1] = sk->src_ip6[1];
	WORDS(addr)[2] = sk->src_ip6[2];
	WORDS(addr)[3] = sk->src_ip6[3];
}
