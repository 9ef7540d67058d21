/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Where a packet's client is, and whether its backend may see its address. */
#pragma once

#include "lb/seams.h"

#define VLAN_ID 0x0fff

/* NULL for a frame that is for another host, or for a VLAN or macvlan with a hook of its own. */
INLINE const struct device *receiving_device(struct __sk_buff *skb)
{
	const struct device *device = get_device(skb->ifindex);

	if (!device || (skb->vlan_present && (skb->vlan_tci & VLAN_ID)))
		return NULL;
	/* On a bridge's port, frames for the bridge's own address are for "another host" too. */
	if (skb->pkt_type == PACKET_OTHERHOST && device->bridge_port)
		return device;
	return skb->pkt_type == PACKET_HOST ? device : NULL;
}

INLINE struct client locate_client(const struct tuple *dialled, const struct device *device)
{
	struct cidr_key source = {128, dialled->src};
	bool pod = device->clients_are_pods || bpf_map_lookup_elem(&fl_pod_cidrs, &source);

	return (struct client){pod ? ORIGIN_POD : ORIGIN_OUTSIDE, device->role == ROLE_POD};
}

/* Whether --masquerade-all hides all clients of this frontend. */
INLINE bool masquerades_all(const struct frontend *frontend)
{
	const struct settings *settings = get_settings();

	return settings && settings->masquerade_all && frontend->kind == KIND_CLUSTER_IP;
}

/* Whether --client-address, or the Service's annotation, hides outside clients. */
INLINE bool hides_outside_clients(const struct frontend *frontend)
{
	const struct settings *settings = get_settings();
	const struct service *service = get_service(frontend->service);

	/* Policy Local promises the client's address, and so does a hostPort. */
	if (!settings || !service || frontend->outside == SET_LOCAL ||
	    frontend->kind == KIND_HOST_PORT)
		return false;
	return (service->client_address ?: settings->client_address) == CLIENT_ADDRESS_HIDE;
}

/* A client keeps its address if the reply passes through this node's conntrack anyway. */
INLINE bool needs_masquerade(const struct frontend *frontend, struct client client,
                             bool backend_on_this_node, bool hairpin)
{
	/* A pod that reaches itself would answer itself directly. */
	if (hairpin || client.origin == ORIGIN_NODE || masquerades_all(frontend))
		return true;
	if (client.origin == ORIGIN_OUTSIDE)
		return !backend_on_this_node || hides_outside_clients(frontend);
	return !backend_on_this_node && !client.on_pod_device;
}
