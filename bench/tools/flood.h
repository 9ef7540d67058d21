/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/udp.h>

#define FLOWS 1000
#define BLANK_PORT 9
#define VXLAN_HEADERS 50
#define MARK 0xfa171ead

/* 64 bytes. */
struct frame {
	struct ethhdr eth;
	struct iphdr ip;
	struct udphdr udp;
	__u32 mark;
	__u8 payload[18];
} __attribute__((packed, aligned(8)));

struct run {
	__u64 arrived;
	__be32 backend;
	__u32 device;
	__u32 churn; /* each frame comes from a new client, and any backend beside that one counts
	              */
	__u32 pad;
};
