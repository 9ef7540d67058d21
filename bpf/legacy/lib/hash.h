/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A quick hash of a tuple. */
#pragma once

#include "lib/layout.h"

INLINE __u64 mix(__u64 hash, __u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

INLINE __u32 hash_tuple(__u64 seed, const struct tuple *tuple, __u16 sport, __u32 salt)
{
	__u64 hash = mix(seed, (__u64)salt << 32 | (__u32)sport << 16 | tuple->dport);

	for (int i = 0; i < 4; i++)
		hash = mix(hash, (__u64)WORDS(&tuple->src)[i] << 32 | WORDS(&tuple->dst)[i]);
	return hash >> 32;
}
