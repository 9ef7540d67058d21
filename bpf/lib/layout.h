/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The keys and values of every map. This is their one definition: the agent reads it from BTF.
 * Ports are in host order, so that bpftool prints them as people write them.
 */
#pragma once

#include "lib/base.h"

enum BYTE protocol {
	PROTOCOL_ANY = 0,
	PROTOCOL_ICMP = 1,
	PROTOCOL_TCP = 6,
	PROTOCOL_UDP = 17,
	PROTOCOL_ICMPV6 = 58,
	PROTOCOL_SCTP = 132,
};

/* What the agent writes. */

/* The ways in which an address can select a frontend. */
enum BYTE match {
	MATCH_ADDRESS,
	MATCH_NODE_PORT,  /* the address is unspecified, and stands for any of this node's */
	MATCH_HOST_PORT,  /* the address is the hostIP, or unspecified */
	MATCH_PORT_RANGE, /* such a frontend is in fl_port_ranges, and not in fl_frontends */
};

struct frontend_key {
	struct ip_addr addr;
	__u16 port;
	enum protocol protocol;
	enum match match;
};

enum BYTE frontend_kind {
	KIND_CLUSTER_IP,
	KIND_NODE_PORT,
	KIND_LOAD_BALANCER,
	KIND_EXTERNAL_IP,
	KIND_HOST_PORT,
};

enum BYTE backend_set {
	SET_CLUSTER,
	SET_LOCAL,
};

struct frontend {
	__u32 service;
	enum frontend_kind kind;
	enum backend_set inside;  /* the set for pods and the node */
	enum backend_set outside; /* the set for everyone else */
	bool has_source_ranges;   /* the client must be in fl_ranges */
	bool has_external_ranges; /* and in fl_ext_ranges, unless it has dialled localhost */
	__u8 pad[3];
};

/* A range of ports is stored as the few prefixes of port numbers that make it up. */
struct port_block_key {
	__u32 prefix_length; /* counts the address and the protocol too */
	struct ip_addr addr;
	enum protocol protocol;
	__u8 port_bytes[2]; /* the high byte first, as a prefix needs */
	__u8 pad;
};

struct port_span {
	__u16 first;
	__u16 last;
};

struct port_block {
	struct frontend frontend;
	struct port_span ports; /* what the key's prefix covers */
};

/* From the lowest port of any range to the highest, or 0 to 0. */
struct port_spans {
	struct port_span tcp;
	struct port_span udp;
	struct port_span sctp;
};

/* A Service's annotations. The default of each is the agent's flag of the same name. */
enum BYTE client_address {
	CLIENT_ADDRESS_DEFAULT,
	CLIENT_ADDRESS_AUTO,
	CLIENT_ADDRESS_HIDE,
	CLIENT_ADDRESS_KEEP,
};

enum BYTE socket_lb {
	SOCKET_LB_DEFAULT,
	SOCKET_LB_ALL,
	SOCKET_LB_HOST,
};

enum BYTE algorithm {
	ALGORITHM_DEFAULT,
	ALGORITHM_RANDOM,
	ALGORITHM_MAGLEV,
	ALGORITHM_ROUND_ROBIN,
	ALGORITHM_LEAST_CONNECTIONS,
};

enum BYTE failover {
	FAILOVER_DEFAULT,
	FAILOVER_TRUE,
	FAILOVER_FALSE,
};

/* One port of one Service in one family, or its port ranges of one protocol, or one hostPort. */
struct service {
	__u32 cluster_count;
	__u32 local_count;
	__u32 affinity_seconds;
	enum client_address client_address;
	enum socket_lb socket_lb;
	enum algorithm algorithm;
	enum failover failover;
	bool pods_lack_port; /* the Service has endpoints, and none of them has this port */
	bool weighted;       /* a backend has slots in proportion to its share, and not one */
	__u16 standby;       /* ready backends that serve once those in the set have all failed */
	__u32 drain_ms;      /* if not 0, connections to a backend that has left are reset */
};

enum BYTE owner_kind {
	OWNER_SERVICE,
	OWNER_POD,
};

struct service_name {
	char namespace[64];
	char name[254];
	char port[64];
	enum owner_kind owner;
	enum protocol protocol;
	__u8 ip_version;
	__u8 pad[3];
};

struct slot_key {
	__u32 service;
	__u32 slot;
	enum backend_set set;
	__u8 pad[3];
};

struct endpoint {
	struct ip_addr addr;
	__u16 port; /* for a backend of port ranges 0, which means the port that was dialled */
	__u8 pad[2];
};

struct backend_key {
	__u32 service;
	struct endpoint endpoint;
};

enum BYTE backend_state {
	BACKEND_READY,
	BACKEND_TERMINATING, /* and still serving */
	BACKEND_SERVING,     /* neither ready nor terminating */
	BACKEND_DOWN,
};

/* Every endpoint has an entry. One that is in neither set keeps its UDP flows unless it is down. */
struct backend {
	enum backend_state state;
	bool on_this_node;
	bool in_cluster_set;
	bool in_local_set;
	char node[64];
	__u32 id;   /* what a tag and the nftables sets call it. See lb/tag.h */
	__u16 zone; /* the conntrack zone of its UDP flows, or 0 */
	__u8 group; /* where shares are uneven, those of one group are alike */
	__u8 pad;
	__u32 pod; /* from its pod's UID, or 0. Tells a new pod from the last one at this address */
	__u32 joined; /* in tenths of a second on the monotonic clock, while its share grows */
};

struct range_key {
	__u32 prefix_length; /* counts the 32 bits of the service too */
	__u32 service;
	struct ip_addr addr;
};

struct cidr_key {
	__u32 prefix_length;
	struct ip_addr addr;
};

enum BYTE cluster_ip {
	CLUSTER_IP_SERVED,     /* all its ports are in the maps, so any other is refused */
	CLUSTER_IP_LEFT_ALONE, /* another proxy's, or not wholly in the maps */
};

/* The addresses that differ from `addr` only in the free bits. */
struct address_bounds {
	struct ip_addr addr;
	__u8 free_bits[16];
};

/* Around all ClusterIPs and ServiceCIDRs, so that other traffic needs no lookup. Zero is off. */
struct service_bounds {
	struct address_bounds ipv4;
	struct address_bounds ipv6;
};

/* Lets most traffic that is not ours pass without a hash lookup. */
struct port_use {
	bool tcp_frontend;
	bool udp_frontend;
	bool udp_or_sctp_backend;
	bool sctp_frontend;
};

struct node_address {
	bool node_ports;
	bool host_ports;
};

enum BYTE role {
	ROLE_UPLINK,
	ROLE_POD,
	ROLE_POD_BRIDGE,
	ROLE_LOOPBACK,
	ROLE_UPLINK_PORT, /* a bridge's port that leads to no pod */
};

struct device {
	enum role role;
	bool bridge_port;
	bool clients_are_pods; /* otherwise fl_pod_cidrs decides */
	bool headerless;       /* its packets begin with the IP header */
};

/* What holds for the node's devices as a whole. */
struct wiring {
	bool has_filtered_pods; /* someone else has tc programs on both hooks of a pod's device */
	__u8 pad[3];
};

struct settings {
	__u64 node_netns; /* stays first: it is read before the layout is known */
	__u32 udp_stream_seconds;
	bool pod_sockets;
	bool masquerade_all;
	enum client_address client_address;
	enum algorithm algorithm;
	bool failover;
	__u8 pad[7];
};

/* See lb/lease.h. The agent renews it by writing all of it. */
struct lease {
	__u64 next_look;   /* for kube-proxy. While an agent runs, this is when its lease lapses */
	__u64 proxy_since; /* when its present listener was first found, or 0 */
	struct endpoint proxy_health;
	struct endpoint proxy_metrics;
	bool deferring;
	__u8 pad[7];
};

/* What the programs write. */

/* What a client dialled, and from where. */
struct tuple {
	struct ip_addr src;
	struct ip_addr dst;
	__u16 sport;
	__u16 dport;
	enum protocol protocol;
	__u8 pad[3];
};

enum BYTE origin {
	ORIGIN_POD,
	ORIGIN_NODE,
	ORIGIN_OUTSIDE,
};

/* The backend that a UDP flow was given. Times are nanoseconds on the monotonic clock. */
struct udp_flow {
	struct backend_key backend;
	__u32 tag;
	__u32 features; /* what seam_flow_opened returned */
	__u64 started;
	__u64 seen;
	__u64 checked; /* the fl_version at which its backend was last found valid */
};

/* What a socket dialled, before connect() gave it a backend. */
struct dialled {
	struct ip_addr addr;
	__u16 port;
	__u8 pad[2];
};

struct affinity_key {
	__u32 service;
	struct ip_addr client; /* zero for the node, whose entry the agent writes */
};

struct affinity {
	struct endpoint endpoint;
	__u32 pad;
	__u64 used;
};

/* Never renumber these: the counts outlive an upgrade. */
enum drop_reason {
	DROP_NONE,
	DROP_NO_BACKEND,
	DROP_NO_LOCAL_BACKEND,
	DROP_SOURCE_RANGE,
	DROP_BACKENDS_CHANGING,
	DROP_TTL_EXCEEDED = 11,
	DROP_EXTERNAL_RANGE = 19,
	DROP_UNDECLARED_PORT,
	DROP_UNALLOCATED_ADDRESS,
	DROP_BAD_NOTE = 23,
	DROP_STALE_NOTE,
	DROP_DECLINED_NOTE,
	DROP_MISSING_NOTE,
	DROP_HIDDEN_HEADER,
	DROP_REVERSE_PATH,
};

enum BYTE event_kind {
	EVENT_CONNECT, /* on the socket path, where only one with an outcome has a source */
	EVENT_FLOW,
	EVENT_MOVE, /* a flow has lost its backend, and got another */
	EVENT_DROP,
};

/* What became of a new TCP connection. It is known only while traffic is counted. */
enum BYTE outcome {
	OUTCOME_NONE,
	OUTCOME_CONNECTED,
	OUTCOME_REFUSED,
	OUTCOME_TIMEOUT,
	OUTCOME_NO_BACKEND,
	OUTCOME_DENIED,
};

struct event {
	__u64 time;
	struct tuple dialled;
	struct tuple to;
	__u32 service;
	enum drop_reason reason;
	enum event_kind kind;
	enum origin origin; /* not known for a drop */
	enum outcome outcome;
	__u8 pad;
	__u32 handshake_us; /* 0 if it was not timed */
	__u64 cgroup; /* of a socket that connect() stops, which has no address. Otherwise 0 */
};
