/* One allreduce by the kernels alone, on every instruction set that this
 * processor has, compared bit for bit with the reference. */
#ifndef RONDEL_TEST_TRIAL_H
#define RONDEL_TEST_TRIAL_H

#include "test/support/reference.h"

#include <stdbool.h>

enum { TRIAL_MAX_RANKS = 16 };

typedef struct trial {
    reference_call call;
    int ranks;
    const int *hosts; /* numbered by lowest rank; NULL for one host */
    size_t count;
    uint64_t seed;             /* picks values and addresses */
    const void *const *inputs; /* NULL for seeded values */
    bool aliased;              /* write over sources wherever that is allowed */
    bool uncached; /* treat the outputs as too large for any cache */
} trial;

void trial_run(const trial *t);

#endif
