/* One collective call that knows its right answer, and can be made many times.
 * All ranks build the same calls. */
#ifndef RONDEL_TEST_MPI_CALL_H
#define RONDEL_TEST_MPI_CALL_H

#include "test/mpi/job.h"

#define CALL_SCALAR SIZE_MAX /* as a count: one element and no dimensions */

enum { CALL_MAX_TENSORS = 40 };

typedef struct call {
    char name[32];
    rondel_op op; /* 0 for a broadcast */
    int root;
    rondel_options options;
    layout layout;
    uint64_t seed;
    size_t count;
    struct member *members[CALL_MAX_TENSORS];
    rondel_tensor tensors[CALL_MAX_TENSORS];
    rondel_request *request;
} call;

/* Add a tensor. The fields up to the seed must be final. */
void call_add(call *c, rondel_dtype dtype, size_t count);
void call_add_opaque(call *c, size_t element_bytes, size_t count);
void call_destroy(call *c);

/* Get fresh buffers. Their alignment, and whether they are in place, are drawn
 * from `random`, which should differ by rank. */
void call_arm(call *c, uint64_t *random);

void call_start(call *c, const job *j);
void call_run(call *c, const job *j); /* blocks */

/* Wait if it was started. Then check outputs, inputs and the bytes around both,
 * and free the buffers. */
void call_finish(call *c, const job *j);

#endif
