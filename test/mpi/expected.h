/* The input and expected output of one tensor of a call on this rank. They are
 * computed from the definitions in rondel.h, with no help from the engine. */
#ifndef RONDEL_TEST_MPI_EXPECTED_H
#define RONDEL_TEST_MPI_EXPECTED_H

#include "test/mpi/call.h"

typedef struct operand {
    bool used;
    size_t bytes;
    size_t offset; /* from the start of the other operand, when in place */
    unsigned char *values;
} operand;

typedef struct expected_data {
    tensor_spec spec; /* of this rank's input */
    operand input, output;
    int64_t output_rows;
    int64_t sent[JOB_MAX_RANKS], received[JOB_MAX_RANKS]; /* rows */
} expected_data;

expected_data expected_create(const call *c, tensor_spec spec, uint64_t seed);
void expected_destroy(expected_data *e);

#endif
