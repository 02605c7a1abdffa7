/* One collective call with its expected result, which can be made many times.
 * All members of its group build the same calls. */
#ifndef RONDEL_TEST_MPI_CALL_H
#define RONDEL_TEST_MPI_CALL_H

#include "test/mpi/group.h"
#include "test/support/collective.h"

#define CALL_SCALAR SIZE_MAX /* as a count: one element and no dimensions */

enum { CALL_MAX_TENSORS = 40 };

/* How many rows one rank gives another in a gather or an all-to-all, where the
 * spec says n. All but the first use an allocator. */
typedef enum row_rule {
    FIXED,     /* n */
    EQUAL,     /* n */
    BY_SENDER, /* 0 to n; an all-to-all passes no splits */
    BY_PAIR,   /* 0 to n */
    SKEWED,    /* n from one rank, and 0 or 1 from the others */
    ROW_RULES
} row_rule;

typedef struct tensor_spec {
    rondel_dtype dtype;
    size_t element_bytes; /* for RONDEL_OPAQUE */
    int ndim;
    int64_t shape[3];
} tensor_spec;

typedef struct call {
    char name[32];
    collective kind;
    rondel_op op;
    int root;
    row_rule rule;
    rondel_options options;
    test_group group;
    uint64_t seed; /* also the tag of a shift */
    size_t count;
    struct test_tensor *states[CALL_MAX_TENSORS];
    rondel_tensor tensors[CALL_MAX_TENSORS];
    rondel_request *request;
    rondel_request *receive; /* of a shift, which takes one tensor */
    int sender;
} call;

/* Add a tensor. The fields up to the seed must be final. */
void call_add_spec(call *c, tensor_spec spec);
void call_add(call *c, rondel_dtype dtype, size_t count);
void call_add_rows(call *c, rondel_dtype dtype, int64_t rows, int64_t width);
void call_add_opaque(call *c, size_t element_bytes, size_t count);
void call_destroy(call *c);

/* Get fresh buffers. Their alignment, whether they are in place, and what is
 * passed for those that are not used, are drawn from `random`, which should
 * differ by rank. */
void call_prepare(call *c, uint64_t *random);

void call_start(call *c, const job *j);
void call_run(call *c, const job *j); /* blocks */

/* Wait if it was started. Then check outputs, inputs and the bytes around both,
 * and free the buffers. */
void call_finish(call *c, const job *j);

#endif
