/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which flows keep their client's address. This much is part of every ingress program. The rest is
 * in keep.bpf.c.
 */
#pragma once

#include "lb/seams.h"
#include "packet/parse.h"
#include "packet/route.h"

/*
 * Ingress tells egress what to do in skb->tc_index, which outlasts routing, NAT and fragmentation.
 * The values differ from those of release 0.2.0.
 */
#define TO_KEEP 0xfb01
#define TO_KEEP_WITH_NOTE 0xfb02
#define TO_BECOME_NOTE 0xfb03
#define TO_DROP 0xfb04

/* With four equal routes, one flow in 10,000 does not find its own. */
#define MULTIPATH_TRIES 32

struct cluster_key {
	__u64 secret[2];
	__u32 id;
	__u32 pad;
};

/* By its id. The one that signs is under SIGNING_KEY too. */
MAP(fl_keys, HASH, ON_DEMAND, __u32, struct cluster_key, 16);
#define SIGNING_KEY 0

INLINE const struct cluster_key *get_key(__u32 id)
{
	return look_up_index(&fl_keys, id);
}

/* Whether --client-address, or the Service's annotation, asks for it on this frontend. */
INLINE bool keeps_client(const struct frontend *frontend, struct client client,
                         const struct service *service)
{
	const struct settings *settings = get_settings();

	return settings && service &&
	       (service->client_address ?: settings->client_address) == CLIENT_ADDRESS_KEEP &&
	       client.origin == ORIGIN_OUTSIDE && !client.on_pod_device &&
	       frontend->outside == SET_CLUSTER && frontend->kind != KIND_CLUSTER_IP &&
	       frontend->kind != KIND_HOST_PORT && get_key(SIGNING_KEY);
}

/* An endpoint that names no node is outside the cluster. */
INLINE bool reads_notes(const struct backend *backend)
{
	return backend->node[0];
}

/* 0 if there is no route. A `draw` replaces the source, and so the multipath hash. */
SUBPROG __u32 device_towards_sender(struct __sk_buff *skb, const struct tuple *tuple, __u32 draw)
{
	struct bpf_fib_lookup route;

	if (!tuple)
		return 0;

	struct tuple back = reversed(tuple);

	if (draw) {
		make_unspecified(&back.src);
		WORDS(&back.src)[3] = bpf_htonl(draw << 8);
	}
	return look_up_route(skb, &back, skb->ifindex, 0, &route) ? route.ifindex : 0;
}

/* Whatever the sysctl says. Routes name a bridge and not its port, so for a port any uplink will
 * do.
 */
SUBPROG bool passes_strict_rpf(struct __sk_buff *skb, const struct tuple *dialled)
{
	const struct device *device = get_device(skb->ifindex);

	if (device && device->bridge_port) {
		device = get_device(device_towards_sender(skb, dialled, 0));
		return device && device->role == ROLE_UPLINK;
	}
#pragma nounroll
	for (__u32 draw = 0; draw < MULTIPATH_TRIES; draw++) {
		if (device_towards_sender(skb, dialled, draw) == skb->ifindex)
			return true;
	}
	return false;
}

/*
 * The backend plays no part here. A SYN that is sent again gets another pick, but goes where the
 * first one went, which only egress can tell.
 */
INLINE bool start_keeping(struct __sk_buff *skb, const struct tuple *dialled)
{
	if (dialled->protocol == PROTOCOL_SCTP || !passes_strict_rpf(skb, dialled))
		return false;
	skb->tc_index = TO_KEEP;
	return true;
}

/* Someone on another uplink must not pass for the client. With no marker, it would end its flow. */
INLINE void keep_datagram(struct __sk_buff *skb, const struct tuple *dialled, bool by_same_device)
{
	skb->tc_index = by_same_device || passes_strict_rpf(skb, dialled) ? TO_KEEP : TO_DROP;
}
