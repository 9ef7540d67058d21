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
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define AF_INET 2
#define AF_INET6 10
#define SECOND 1000000000ULL

#define INLINE static __always_inline
/*
 * The verifier checks such a function once, and not at each call. In return it must test its
 * pointers for NULL. On Linux 6.1 they must point at memory that is initialised, which the function
 * must copy before it can be a map's key.
 */
#define SUBPROG __noinline

/* Puts a struct that no map holds into the BTF, by a function that is never called. */
#define KEEP_IN_BTF(name)                                                                          \
	__noinline bool fl_##name##_type(const struct name *value)                                 \
	{                                                                                          \
		return !value;                                                                     \
	}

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

/* Word by word, because the verifier takes the fields of a context only as plain 4-byte reads. */
INLINE void set_ipv6(struct ip_addr *addr, const volatile __be32 *words)
{
	WORDS(addr)[0] = words[0];
	WORDS(addr)[1] = words[1];
	WORDS(addr)[2] = words[2];
	WORDS(addr)[3] = words[3];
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

/* One step of a quick hash. Maglev depends on it, so it never changes. */
INLINE __u64 mix(__u64 hash, __u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

INLINE void read_bound_address(const volatile struct bpf_sock *sk, bool ipv4, struct ip_addr *addr)
{
	set_ipv4(addr, sk->src_ip4);
	if (!ipv4)
		set_ipv6(addr, sk->src_ip6);
}
