/*
 * A reference implementation of docs/numerics.md, and test values for it.
 *
 * It is written to be plainly right and shares no code with the engine. Call
 * it in the default floating-point mode. Addresses may have any alignment.
 */
#ifndef RONDEL_TEST_REFERENCE_H
#define RONDEL_TEST_REFERENCE_H

#include "core/rondel.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REFERENCE_MAX_RANKS 64

typedef struct reference_call {
    rondel_dtype dtype;
    rondel_op op;
    rondel_compression compression; /* ignored unless the dtype is float32 */
    double prescale, postscale;
} reference_call;

/* Reduce inputs[0] to inputs[ranks - 1]. Ranks with equal hosts[rank] share a
 * host; NULL puts all on one. The output may be one of the inputs. */
void reference_allreduce(const reference_call *call, int ranks,
                         const int *hosts, const void *const *inputs,
                         void *output, size_t count);

/* The same, on the inputs that reference_fill() gives each rank. */
void reference_expect(const reference_call *call, int ranks, const int *hosts,
                      uint64_t seed, void *output, size_t count);

/* The same, when the ranks whose bits are set have joined. Not all may have. */
void reference_expect_joined(const reference_call *call, int ranks,
                             const int *hosts, uint64_t joined, uint64_t seed,
                             void *output, size_t count);

/* One rank's input. Most elements are ordinary, of mixed magnitude, so that the
 * order of a sum shows. At the rest, ranks with the same seed meet each other
 * with NaNs, infinities, zeros, denormals, limits or rounding ties. Element i
 * does not depend on `count`. */
void reference_fill(void *data, rondel_dtype dtype, size_t count, uint64_t seed,
                    int rank);

/* Choose whether reference_fill() gives float32 and float64 values whose sums
 * are exact, and so the same in any order. */
void reference_use_exact_values(bool exact);

/* While values are exact, returns a nearby prescale that keeps them so. */
double reference_prescale(double wanted);

/* The type of a complex number's parts, with *count doubled. Other types are
 * left as they are. The next two functions take parts only. */
rondel_dtype reference_parts(rondel_dtype dtype, size_t *count);

/* The bits of one element, for comparing and printing. */
uint64_t reference_bits(const void *data, rondel_dtype dtype, size_t index);

/* The first element whose bits differ, or `count` if none does. */
size_t reference_compare(const void *a, const void *b, rondel_dtype dtype,
                         size_t count);

/* Between numbers and the bits of RONDEL_FLOAT16 or RONDEL_BFLOAT16. */
uint16_t reference_encode16(rondel_dtype dtype, double value);
double reference_decode16(rondel_dtype dtype, uint16_t bits);

#ifdef __cplusplus
}
#endif

#endif
