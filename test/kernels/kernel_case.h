/* Runs one allreduce with the kernels alone, on every instruction set that this
 * processor has, and compares it bit for bit with the reference. */
#ifndef RONDEL_TEST_KERNELS_KERNEL_CASE_H
#define RONDEL_TEST_KERNELS_KERNEL_CASE_H

#include "test/support/reference.h"

#include <stdbool.h>

enum { CASE_MAX_RANKS = 16 };

typedef struct kernel_case {
    reference_call call;
    int ranks;
    const int *hosts; /* numbered by lowest rank; NULL for one host */
    size_t count;
    uint64_t seed;             /* picks values and addresses */
    const void *const *inputs; /* NULL for seeded values */
    bool aliased;              /* write over sources wherever that is allowed */
    bool uncached; /* treat the outputs as too large for any cache */
} kernel_case;

void kernel_case_run(const kernel_case *t);

#endif
