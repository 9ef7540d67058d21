/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The places where features join. The core calls these functions, and features/seams.h defines
 * them, so the core includes no feature.
 */
#pragma once

#include "lib/monitor.h"
#include "packet/parse.h"

struct client {
	enum origin origin;
	bool on_pod_device;
};

/* A new flow on the packet path, on its way from a frontend to a backend. */
struct request {
	struct __sk_buff *skb;
	const struct tuple *dialled;
	const struct frontend *frontend;
	struct client client;
	enum event_kind event;
};

struct pick {
	struct affinity_key client; /* on the socket path there is no address or port yet */
	__u16 client_port;
	enum protocol protocol;
	enum backend_set set;
	__u32 draw;      /* a random number */
	bool mid_stream; /* the connection has a backend already, and must find it again */
	/* The result. */
	bool on_this_node;
	enum report report;
	struct backend_key backend;
	__u32 backend_id;
	__u32 features;
};

/* Pick: which of the set's `count` slots is to serve. */
INLINE __u32 seam_slot(const struct pick *pick, const struct service *service, __u32 count);
/* Pick: whether new connections are to pass over this backend for now. */
INLINE bool seam_avoids(const struct pick *pick, const struct endpoint *backend);

/* connect() has been given a backend. This and the next may change the pick's `report`. */
INLINE void seam_socket_opened(struct bpf_sock_addr *ctx, const struct tuple *dialled,
                               enum origin origin, struct pick *pick);
/* A packet has been given a backend. A UDP flow remembers the result in its `features`. */
INLINE __u32 seam_flow_opened(const struct request *request, struct pick *pick);

/* connect() leaves a socket of the node to the slots. */
INLINE void seam_socket_left(struct bpf_sock_addr *ctx, const struct tuple *dialled,
                             const struct frontend *frontend);
/* A client gets no backend, in connect() or by its packet. */
INLINE void seam_socket_stopped(__u32 service, enum drop_reason reason);
INLINE void seam_flow_stopped(const struct tuple *dialled, __u32 service, enum drop_reason reason);

/* A later datagram of a flow that has `features`. */
INLINE void seam_datagram(struct __sk_buff *skb, const struct tuple *dialled,
                          const struct udp_flow *flow);
/* Every datagram that is given a backend. With no `flow`, the maps have it. */
INLINE void seam_datagram_tagged(struct __sk_buff *skb, const struct packet *pkt,
                                 const struct udp_flow *flow);
/* Whether a UDP flow is to leave a backend that still serves. Asked once the maps have changed. */
INLINE bool seam_moves_flow(const struct udp_flow *flow);

/* Every TCP segment at ingress, before it is tagged. */
INLINE void seam_segment_read(struct __sk_buff *skb, const struct packet *pkt);
/* And every ICMP error. */
INLINE void seam_error_read(struct __sk_buff *skb, const struct packet *pkt);
/* Every packet at ingress, before it is tagged. */
INLINE void seam_packet_arrives(struct __sk_buff *skb);
/* And afterwards. Only these two have more than 96 bytes of stack for the functions that they call.
 */
INLINE void seam_packet_tagged(struct __sk_buff *skb);

/* For `fairlead explain`: whether a masqueraded client is shown to this backend all the same. */
INLINE bool seam_shows_client(const struct frontend *frontend, struct client client,
                              const struct backend *backend);
