/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * CRC32c, for which BPF has no helper. A CRC is a polynomial modulo CRC32C_POLYNOMIAL. The highest
 * bit of a word stands for x^0, and the lowest for x^31.
 */
#pragma once

#include "lib/base.h"

#define CRC32C_POLYNOMIAL 0x82f63b78
#define X_TO_THE_8 (1U << 23)
#define X_TO_THE_32 CRC32C_POLYNOMIAL

/* All ones if the top bit is set. The barrier keeps clang from making a branch of its use. */
INLINE __u32 spread_top_bit(__u32 word)
{
	__u32 mask = (__s32)word >> 31;

	barrier_var(mask);
	return mask;
}

SUBPROG __u32 crc_multiply(__u32 a, __u32 b)
{
	__u32 product = 0;

#pragma nounroll
	for (int i = 0; i < 32; i++) {
		product ^= b & spread_top_bit(a);
		a <<= 1;
		b = b >> 1 ^ (CRC32C_POLYNOMIAL & spread_top_bit(b << 31));
	}
	return product;
}

/* `word` is the next four bytes, as a little-endian CPU loads them. Start with all ones. */
INLINE __u32 crc_add_word(__u32 crc, __u32 word)
{
	return crc_multiply(crc ^ word, X_TO_THE_32);
}

/*
 * Which bits of the CRC of `length` bytes flip when these bits of the first four do. That does not
 * depend on the other bytes: it is `flipped` times x^(8 * length), here by repeated squaring.
 */
SUBPROG __u32 crc_change(__u32 flipped, __u32 length)
{
	__u32 power = X_TO_THE_8;

#pragma nounroll
	for (int bit = 0; bit < 16 && length; bit++) {
		if (length & 1)
			flipped = crc_multiply(flipped, power);
		power = crc_multiply(power, power);
		length >>= 1;
	}
	return flipped;
}
