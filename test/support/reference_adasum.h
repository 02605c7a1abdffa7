/* Adasum as docs/numerics.md defines it. It shares no code with the engine. */
#ifndef RONDEL_TEST_REFERENCE_ADASUM_H
#define RONDEL_TEST_REFERENCE_ADASUM_H

#include "test/support/reference.h"

/* The inputs are those of the ranks that have not joined. */
void reference_adasum(const reference_call *call, int ranks,
                      const void *const *inputs, void *output, size_t count);

/* One rank's input. The ranks' are neither parallel nor orthogonal. With some
 * seeds a rank has only zeros, tiny values, an infinity or a NaN. */
void reference_fill_adasum(void *data, rondel_dtype dtype, size_t count,
                           uint64_t seed, int rank);

#endif
