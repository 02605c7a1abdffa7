/* What one tensor of a call holds on this rank, before and after. It is worked
 * out from the words of rondel.h, with no help from the engine. */
#ifndef RONDEL_TEST_MPI_ANSWER_H
#define RONDEL_TEST_MPI_ANSWER_H

#include "test/mpi/call.h"

typedef struct side {
    bool used;
    size_t bytes;
    size_t offset; /* from the start of the other side, when in place */
    unsigned char *values;
} side;

typedef struct answer {
    form form; /* of this rank's input */
    side input, output;
    int64_t output_rows;
    int64_t sent[JOB_MAX_RANKS], received[JOB_MAX_RANKS]; /* rows */
} answer;

answer answer_create(const call *c, form f, uint64_t seed);
void answer_destroy(answer *a);

#endif
