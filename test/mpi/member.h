/* One tensor of a call: its buffers, and the checks on them. */
#ifndef RONDEL_TEST_MPI_MEMBER_H
#define RONDEL_TEST_MPI_MEMBER_H

#include "test/mpi/answer.h"

/* Memory between guard bytes, and a copy of how all of it must end up. */
typedef struct buffer {
    unsigned char *block, *image, *data; /* NULL if there is none */
    unsigned char *twin;                 /* of the block, for the engine */
    size_t block_bytes;
} buffer;

typedef struct member {
    answer answer;
    buffer input, output; /* in place, only the larger is there */
    uint64_t random;
    int allocations;
} member;

void member_arm(member *m, const call *c, rondel_tensor *tensor, uint64_t seed);

/* A rondel_allocator, whose argument is the call. */
rondel_status member_allocate(const rondel_output *output, void **memory,
                              void *arg);

/* Check the buffers and free them. */
void member_finish(const call *c, size_t index, const job *j);

#endif
