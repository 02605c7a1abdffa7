/* One tensor of a call: its buffers, and the checks on them. */
#ifndef RONDEL_TEST_MPI_TENSOR_H
#define RONDEL_TEST_MPI_TENSOR_H

#include "test/mpi/expected.h"

/* Memory between guard bytes, and a copy of how all of it must end up. */
typedef struct buffer {
    unsigned char *block, *wanted, *data; /* NULL if there is none */
    unsigned char *mirror;                /* of the block, for the engine */
    size_t block_bytes;
} buffer;

typedef struct test_tensor {
    expected_data expected;
    buffer input, output; /* in place, only the larger is there */
    uint64_t random;
    int allocations;
} test_tensor;

void tensor_prepare(test_tensor *t, const call *c, rondel_tensor *tensor,
                    uint64_t seed);

/* A rondel_allocator, whose argument is the call. */
rondel_status tensor_allocate(const rondel_output *output, void **memory,
                              void *arg);

/* Check the buffers and free them. */
void tensor_finish(const call *c, size_t index, const job *j);

#endif
