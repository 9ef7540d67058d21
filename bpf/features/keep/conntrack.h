/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads and writes conntrack, by the kernel functions that Linux 6.1 has. They see only zone 0. */
#pragma once

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>

#include "packet/parse.h"

/*
 * A restored entry has SNAT, no DNAT, and the flag of a helper though it has none. A connection
 * mark would not do, since the node's own rules may overwrite it. src/features/keep/rules.ts has
 * the same.
 */
#define RESTORED_MASK (IPS_NAT_MASK | IPS_HELPER)
#define RESTORED (IPS_SRC_NAT | IPS_HELPER)

/* Until the first packet sets conntrack's own timeout. */
#define FIRST_TIMEOUT_MS 10000

union nf_inet_addr {
	__u32 all[4];
};

enum nf_nat_manip_type {
	NF_NAT_MANIP_SRC,
};

struct bpf_ct_opts {
	__s32 netns_id;
	__s32 error;
	__u8 l4proto;
	__u8 dir;
	__u8 reserved[2];
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
union nf_conntrack_man_proto {
	__be16 all;
};

struct nf_conntrack_man {
	union nf_inet_addr u3;
	union nf_conntrack_man_proto u;
};

struct nf_conntrack_tuple {
	struct nf_conntrack_man src;
	struct {
		union nf_inet_addr u3;
		union {
			__be16 all;
		} u;
	} dst;
};

struct nf_conntrack_tuple_hash {
	struct nf_conntrack_tuple tuple;
};

struct ip_ct_tcp {
	__u8 state;
};

union nf_conntrack_proto {
	struct ip_ct_tcp tcp;
};

struct nf_conn {
	struct nf_conntrack_tuple_hash tuplehash[2];
	unsigned long status;
	union nf_conntrack_proto proto;
};
#pragma clang attribute pop

/* An entry that is not in the table yet. */
struct nf_conn___init {
	struct nf_conn ct;
};

extern struct nf_conn *bpf_skb_ct_lookup(struct __sk_buff *, struct bpf_sock_tuple *, __u32,
                                         struct bpf_ct_opts *, __u32) __ksym;
extern struct nf_conn___init *bpf_skb_ct_alloc(struct __sk_buff *, struct bpf_sock_tuple *, __u32,
                                               struct bpf_ct_opts *, __u32) __ksym;
extern int bpf_ct_set_nat_info(struct nf_conn___init *, union nf_inet_addr *, int,
                               enum nf_nat_manip_type) __ksym;
extern int bpf_ct_set_status(const struct nf_conn___init *, __u32) __ksym;
extern void bpf_ct_set_timeout(struct nf_conn___init *, __u32) __ksym;
extern struct nf_conn *bpf_ct_insert_entry(struct nf_conn___init *) __ksym;
extern int bpf_ct_change_timeout(struct nf_conn *, __u32) __ksym;
extern void bpf_ct_release(struct nf_conn *) __ksym;

/* A copy of what matters in an entry. */
struct entry {
	struct tuple original;
	struct endpoint reply_to; /* the source that the backend sees */
	__u16 status;
	__u16 tcp_state;
};

INLINE bool is_restored(const struct entry *entry)
{
	return (entry->status & RESTORED_MASK) == RESTORED;
}

/* Returns the key's size. */
INLINE __u32 write_key(struct bpf_sock_tuple *key, const struct tuple *tuple)
{
	if (is_ipv4(&tuple->src)) {
		key->ipv4.saddr = WORDS(&tuple->src)[3];
		key->ipv4.daddr = WORDS(&tuple->dst)[3];
		key->ipv4.sport = bpf_htons(tuple->sport);
		key->ipv4.dport = bpf_htons(tuple->dport);
		return sizeof(key->ipv4);
	}
	__builtin_memcpy(key->ipv6.saddr, &tuple->src, sizeof(tuple->src));
	__builtin_memcpy(key->ipv6.daddr, &tuple->dst, sizeof(tuple->dst));
	key->ipv6.sport = bpf_htons(tuple->sport);
	key->ipv6.dport = bpf_htons(tuple->dport);
	return sizeof(key->ipv6);
}

/* By the tuple of either direction. */
INLINE struct nf_conn *look_up_entry(struct __sk_buff *skb, const struct tuple *tuple)
{
	struct bpf_ct_opts options = {.netns_id = BPF_F_CURRENT_NETNS, .l4proto = tuple->protocol};
	struct bpf_sock_tuple key = {};
	__u32 size = write_key(&key, tuple);

	return bpf_skb_ct_lookup(skb, &key, size, &options, sizeof(options));
}

INLINE void read_address(struct ip_addr *addr, const union nf_inet_addr *from, bool ipv4)
{
	set_ipv6(addr, from->all);
	if (ipv4)
		set_ipv4(addr, WORDS(addr)[0]);
}

SUBPROG bool find_entry(struct __sk_buff *skb, const struct tuple *tuple, struct entry *entry)
{
	struct nf_conn *ct = tuple && entry ? look_up_entry(skb, tuple) : NULL;

	if (!ct)
		return false;

	const struct nf_conntrack_tuple *original = &ct->tuplehash[0].tuple;
	const struct nf_conntrack_tuple *reply = &ct->tuplehash[1].tuple;
	bool ipv4 = is_ipv4(&tuple->src);

	*entry = (struct entry){.original.protocol = tuple->protocol};
	read_address(&entry->original.src, &original->src.u3, ipv4);
	read_address(&entry->original.dst, &original->dst.u3, ipv4);
	read_address(&entry->reply_to.addr, &reply->dst.u3, ipv4);
	entry->original.sport = bpf_ntohs(original->src.u.all);
	entry->original.dport = bpf_ntohs(original->dst.u.all);
	entry->reply_to.port = bpf_ntohs(reply->dst.u.all);
	entry->status = ct->status;
	entry->tcp_state = tuple->protocol == PROTOCOL_TCP ? ct->proto.tcp.state : 0;
	bpf_ct_release(ct);
	return true;
}

/* A lookup removes an entry that has expired. A packet may renew it first, so that is tried again.
 */
SUBPROG int delete_entry(struct __sk_buff *skb, const struct tuple *tuple)
{
#pragma nounroll
	for (int tries = 0; tuple && tries < 3; tries++) {
		struct nf_conn *ct = look_up_entry(skb, tuple);

		if (!ct)
			break;
		bpf_ct_change_timeout(ct, 0);
		bpf_ct_release(ct);
	}
	return 0;
}

/* Makes the entry that gives packets on the wire tuple this source. False if one is in the way. */
SUBPROG bool insert_restored(struct __sk_buff *skb, const struct tuple *wire,
                             const struct ip_addr *addr, __u32 port)
{
	if (!wire || !addr)
		return false;

	struct bpf_ct_opts options = {.netns_id = BPF_F_CURRENT_NETNS, .l4proto = wire->protocol};
	struct bpf_sock_tuple key = {};
	union nf_inet_addr source = {{WORDS(addr)[3]}};
	__u32 size = write_key(&key, wire);
	struct nf_conn___init *draft = bpf_skb_ct_alloc(skb, &key, size, &options, sizeof(options));

	if (!draft)
		return false;
	if (!is_ipv4(addr))
		__builtin_memcpy(&source, addr, sizeof(source));
	bpf_ct_set_timeout(draft, FIRST_TIMEOUT_MS);
	bpf_ct_set_status(draft, IPS_HELPER);
	bpf_ct_set_nat_info(draft, &source, port, NF_NAT_MANIP_SRC);

	struct nf_conn *ct = bpf_ct_insert_entry(draft);

	if (!ct)
		return false;

	bool restored = (ct->status & RESTORED_MASK) == RESTORED;

	bpf_ct_release(ct);
	return restored;
}
