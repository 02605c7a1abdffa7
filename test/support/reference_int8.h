/* A reference implementation of the 8-bit rounding in docs/numerics.md, and
 * test values for it. It shares no code with the engine. */
#ifndef RONDEL_TEST_REFERENCE_INT8_H
#define RONDEL_TEST_REFERENCE_INT8_H

#include <stddef.h>
#include <stdint.h>

#define REFERENCE_BLOCK 32

/* Round one block in place, and write what was lost to `errors`. */
void reference_round_block(float *values, float *errors, size_t count);

/* Blocks of ordinary values, and others with zeros, denormals, ties, the limits
 * of a scale or of float32, infinities and NaN. Ranks with the same seed have
 * the same kinds of block at the same places. */
void reference_fill_blocks(float *values, size_t count, uint64_t seed,
                           int rank);

#endif
