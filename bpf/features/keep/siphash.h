/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SipHash-2-4 (Aumasson and Bernstein, 2012), a keyed hash for short messages of whole words. */
#pragma once

#include "lib/base.h"

INLINE __u64 rotate(__u64 word, int bits)
{
	return word << bits | word >> (64 - bits);
}

INLINE void sip_rounds(__u64 *v, int rounds)
{
#pragma unroll
	for (int i = 0; i < rounds; i++) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate(v[1], 13) ^ v[0];
		v[3] = rotate(v[3], 16) ^ v[2];
		v[0] = rotate(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate(v[1], 17) ^ v[2];
		v[3] = rotate(v[3], 21) ^ v[0];
		v[2] = rotate(v[2], 32);
	}
}

INLINE void sip_absorb(__u64 *v, __u64 word)
{
	v[3] ^= word;
	sip_rounds(v, 2);
	v[0] ^= word;
}

INLINE __u64 siphash(const __u64 *key, const __u64 *words, __u64 count)
{
	__u64 v[] = {key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
	             key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};

#pragma nounroll
	for (__u64 i = 0; i < count; i++)
		sip_absorb(v, words[i]);
	sip_absorb(v, count * sizeof(*words) << 56);
	v[2] ^= 0xff;
	sip_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
