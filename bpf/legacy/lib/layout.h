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

/*
 * A Maglev table is stored in parts, since a hash map that allocates on demand takes at most 4 KB
 * for an entry. src/features/algorithms/maglev.ts has the same two numbers.
 */
#define MAGLEV_SIZE 31991
#define MAGLEV_PART 2000

struct maglev_key {
	__u32 service;
	__u32 part;
};

struct maglev_part {
	__u16 slots[MAGLEV_PART]; /* of the Cluster set */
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
};

enum BYTE cause {
	CAUSE_SILENT,
	CAUSE_REFUSED,
	CAUSE_DEAD_NODE,
};

/* A backend that failover has taken out of one or both of its sets. */
struct ejection {
	__u64 since; /* nanoseconds on the monotonic clock */
	__u64 until;
	enum cause cause;
	bool from_cluster_set;
	bool from_local_set;
	__u8 pad[5];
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
	ROLE_FILTER_EXIT, /* the agent's macvlan above a filtered veth. See packet/filter.h */
};

struct mac {
	__u8 octets[ETH_ALEN];
};

struct device {
	/* For source NAT where the kernel names no source. Unspecified if there is none. */
	struct ip_addr source_ipv4;
	struct ip_addr source_ipv6;
	enum role role;
	bool bridge_port;
	bool clients_are_pods; /* otherwise fl_pod_cidrs decides */
	bool tunnel;           /* what it receives may have come inside another packet */
	/* Of an uplink's port: the bridge, if that routes its packets. Of a filter exit: its veth.
	 */
	__u32 stands_for;
	struct mac mac;
	bool headerless; /* its packets begin with the IP header */
	bool filtered; /* other tc programs are on both its hooks, or on those of a bridge's port */
};

/* What holds for the node's devices as a whole. */
struct wiring {
	/* The one tunnel that takes its remote end from a route's `encap`, or 0. */
	__u32 external_tunnel;
	bool has_filtered_pods;
	__u8 pad[3];
};

/* Whether an uplink has the XDP program, or why not. */
enum BYTE xdp_state {
	XDP_ON,
	XDP_NO_DRIVER,
	XDP_BUSY,
	XDP_NO_TRANSMIT,
};

struct timeouts {
	__u32 tcp_opening;
	__u32 tcp_established;
	__u32 tcp_half_closed;
	__u32 tcp_closed;
	__u32 udp;
	__u32 udp_stream;
	__u32 tcp_unacked_data;
	__u32 tcp_unacked_fin;
	__u32 sctp; /* its handshake and its end have the timeouts of TCP */
};

/* How a reply to an outside client leaves. */
enum BYTE reply_path {
	REPLY_PATH_DEVICE, /* by the device that the request came in by */
	REPLY_PATH_SENDER, /* the same, and to the MAC address that sent the request */
	REPLY_PATH_ROUTE,  /* as the routing table says */
};

struct settings {
	__u64 node_netns; /* stays first: it is read before the layout is known */
	__u64 nat_secret;
	struct timeouts seconds;
	__u16 first_nat_port;
	__u16 last_nat_port;
	bool pod_sockets;
	bool masquerade_all;
	bool spill_nat_ports; /* other ports may be used once those are used up */
	enum client_address client_address;
	enum reply_path reply_path;
	enum algorithm algorithm;
	bool picks_up; /* some Service may take TCP mid-stream, and netfilter carries none of it */
	bool failover;
};

/* A key that notes are signed with. */
struct cluster_key {
	__u64 secret[2];
	__u32 id;
	__u32 pad;
};

/* How far the move from an earlier flow table has come. See flow/handover.h. */
enum BYTE handover {
	HANDOVER_NONE,
	HANDOVER_ATTACHING,
	HANDOVER_IMPORTING,
};

/* What the programs write. */

enum BYTE hook {
	HOOK_INGRESS,
	HOOK_EGRESS,
};

struct tuple {
	struct ip_addr src;
	struct ip_addr dst;
	__u16 sport;
	__u16 dport;
	enum protocol protocol;
	enum hook hook;
	__u8 pad[2];
};

enum BYTE side {
	SIDE_CLIENT,
	SIDE_BACKEND,
};

enum BYTE origin {
	ORIGIN_POD,
	ORIGIN_NODE,
	ORIGIN_OUTSIDE,
};

enum BYTE exit {
	EXIT_STACK,   /* on through the kernel, so that routing, conntrack and policy apply */
	EXIT_ROUTE,   /* straight to the device that leads to the backend */
	EXIT_CLIENT,  /* out of the device that the client came in by */
	EXIT_NODE,    /* into the node's stack, by the device that its request left by */
	EXIT_HAIRPIN, /* back out of the same device: the client is its own backend */
	EXIT_RESTORE, /* into the stack, by the device that routes to the client */
};

enum BYTE flow_kind {
	FLOW_SERVICE,
	FLOW_DIRECT, /* traffic for no frontend, which only holds on to its tuple */
	FLOW_NOTED,  /* undoes another node's SNAT, as its note asked. See keep/note.h */
};

/* "This tuple becomes that tuple, then leaves this way." */
struct translation {
	struct tuple to; /* reversed, it is the key of the flow's other entry */
	__u32 service;
	__u32 ifindex; /* where the client's packets are first seen */
	__u8 reply_macs[2 * ETH_ALEN];
	enum exit exit;
	enum side side; /* who sends the packets that this entry matches */
	enum origin origin;
	bool pod_device;
	bool backend_on_this_node;
	bool masquerade; /* the source is translated as well, once the stack has routed it */
	enum flow_kind kind;
	bool follows_closed; /* a closed flow had the same tuple at the backend */
	/* On the backend's node, what names a connection that keeps its client. Otherwise zero. */
	struct ip_addr frontend;
	__u16 frontend_port;
	__u16 client_port;
	bool sends_notes;
	bool picked_up; /* it began mid-stream */
	/* What the last route lookup found. Its MACs replace `reply_macs`. See flow/next_hop.h. */
	__u16 next_hop_fits;
	__u32 next_hop_ifindex;
};

/* What one side has sent so far. Each side writes only its own, so there is nothing to lock. */
enum BYTE phase {
	PHASE_SILENT,
	PHASE_OPENING,
	PHASE_OPEN,
	PHASE_FINISHED,
	PHASE_RESET,
};

/* Names one flow, and none that has its id later. */
struct flow_ref {
	__u32 id;
	__u32 generation;
};

/* What a connection's Service asked to know of it, when it began. These are bits. */
#define TRACK_ANSWERS 1  /* for failover */
#define TRACK_LOAD 2     /* for least-connections */
#define TRACK_ANY_PORT 4 /* its backend is one of port ranges */

/* A whole word, since CPUs change it by atomic operations. See flow/track.h. */
enum load_state {
	LOAD_UNTRACKED,
	LOAD_IDLE,
	LOAD_COUNTED, /* in fl_loads */
	LOAD_ENDED,
};

/* One direction of a flow. */
struct flow {
	struct translation translation;
	enum phase phase;
	bool has_sent;
	bool has_acked;
	bool answered;    /* of a flow that sends notes, as its client's entry last found */
	bool has_replies; /* of a kept client's entry: they lead back to it. See keep/move.h */
	__u8 tracking;
	__u8 pad[2];
	enum load_state load; /* in the client's entry only */
	__u32 noted_syn;      /* the sequence number of the SYN that the last note was for */
	__u64 started;        /* nanoseconds on the monotonic clock */
	__u64 seen;
	__u64 checked; /* the fl_version at which the maps last upheld it */
	__u32 sent;    /* TCP: the sequence number after its last data. UDP: a count of datagrams */
	__u32 acked;
	struct flow_ref ref; /* in the client's entry only */
};

/* An entry as layout 1 has it. Such a table is only read, while its flows are imported. */
struct flow_v1 {
	__u8 translation[offsetof(struct translation, frontend)];
	enum phase phase;
	__u8 pad[3];
	__u64 started;
	__u64 seen;
	__u64 checked;
	struct bpf_timer timer;
};

/* The flow that has an id. */
struct flow_id {
	struct tuple key; /* of the client's entry */
	__u32 generation; /* odd while the id is in use */
};

struct flow_table {
	__u32 ids_used; /* no higher id has ever been given out */
	__u32 sweep_next;
	__u32 sweep_budget;
	__u32 scan_next;
	__u64 scan_after;
	__u64 cautious_scan_after;
	__u64 swept_ns; /* the CPU time of all sweeps */
	/* The lengths of the queues of those names. */
	__u32 finished;
	__u32 unanswered;
	__u32 handshakes;
	__u32 picked_up;
	__u32 pad;
	__u32 scan_spared; /* how many recent flows the present scan has passed over */
	/* When a flow was last refused, or 0. */
	__u64 full_at;
	__u64 no_nat_port_at;
};

struct sweeper {
	struct bpf_timer timer;
};

/* What flows have ever done with a port number. It is never cleared, so it cannot hide one. */
struct flow_port {
	bool to;      /* a TCP client has dialled it */
	bool from;    /* a TCP reply has been due from it */
	bool spilled; /* a flow to it has had a source port from outside the NAT port range */
	__u8 pad;
};

/* What a socket dialled, before connect() gave it a backend. */
struct dialled {
	struct ip_addr addr;
	__u16 port;
	__u8 tracking;
	bool counted; /* in fl_loads */
};

/* A backend, whichever Services it serves. With no port and no protocol, a whole host. */
struct target {
	struct ip_addr addr;
	__u16 port;
	enum protocol protocol;
	__u8 pad;
};

/* How a backend has met this node's clients. The times are on the coarse monotonic clock, or 0. */
struct attempts {
	__u64 answered_at;
	__u64 failing_since; /* the first of the unanswered attempts */
	__u64 error_at;      /* the last ICMP error that said it was unreachable */
	__u32 unanswered;    /* since its last answer. The count stops at SUSPECT_AFTER */
	__u32 pad;
};

/* When the last packets came from a target that the agent listens for. */
struct heard {
	__u64 served_at;  /* of a whole host: any packet */
	__u64 refused_at; /* a reset, or an ICMP error from its own address */
};

struct turn_key {
	__u32 service;
	enum backend_set set;
	__u8 pad[3];
};

struct affinity_key {
	__u32 service;
	struct ip_addr client; /* zero for the node */
};

struct affinity {
	struct endpoint endpoint;
	__u32 pad;
	__u64 used;
};

struct datagram_key {
	struct ip_addr src;
	struct ip_addr dst;
	__u32 id;
	enum protocol protocol; /* any, in IPv6 */
	enum hook hook;
	__u8 pad[2];
};

/* What the later fragments of a datagram lack. */
struct datagram {
	__u64 seen;
	__u16 sport;
	__u16 dport;
	enum protocol protocol; /* any, until the first fragment has come */
	__u8 pad;
	__u16 sctp_length; /* only between the making of a first fragment and its serving */
};

/* Never renumber these: the counts outlive an upgrade. */
enum drop_reason {
	DROP_NONE,
	DROP_NO_BACKEND,
	DROP_NO_LOCAL_BACKEND,
	DROP_SOURCE_RANGE,
	DROP_BACKENDS_CHANGING,
	DROP_UNHOOKED_DEVICE,
	DROP_FLOW_TABLE_FULL,
	DROP_NO_NAT_PORT,
	DROP_NO_NAT_ADDRESS,
	DROP_NO_ROUTE,
	DROP_FORWARDING_OFF,
	DROP_TTL_EXCEEDED,
	DROP_TOO_BIG,
	DROP_EARLY_FRAGMENT,
	DROP_ANSWER_RATE_LIMIT,
	DROP_REWRITE_FAILED,
	DROP_FLOW_EVICTED,
	DROP_QUEUE_FULL,
	DROP_FRAGMENTER_BUSY,
	DROP_EXTERNAL_RANGE,
	DROP_UNDECLARED_PORT,
	DROP_UNALLOCATED_ADDRESS,
	DROP_NO_FLOW,
	DROP_BAD_NOTE,
	DROP_STALE_NOTE,
	DROP_DECLINED_NOTE,
};

enum BYTE event_kind {
	EVENT_CONNECT, /* on the socket path, where there is no source address yet */
	EVENT_FLOW,
	EVENT_MOVE, /* a flow has lost its backend, and got another */
	EVENT_DROP,
};

struct event {
	__u64 time;
	struct tuple dialled;
	struct tuple to;
	__u32 service;
	enum drop_reason reason;
	enum event_kind kind;
	enum origin origin; /* not known for a drop */
	__u8 pad[6];
};
