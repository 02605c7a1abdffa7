/* Describes any collective of rondel.h in a struct, and submits it. */
#ifndef RONDEL_TEST_COLLECTIVE_H
#define RONDEL_TEST_COLLECTIVE_H

#include "core/rondel.h"

#include <stdbool.h>

typedef enum collective {
    ALLREDUCE,
    BROADCAST,
    BARRIER,
    REDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    GATHER,
    SCATTER,
    ALLTOALL,
    /* Each rank sends to the one `root` places on, round a ring. It takes two
     * requests, so collective_call() does not make it. */
    SHIFT,
    COLLECTIVES
} collective;

/* Each kind reads only the fields that its function takes. */
typedef struct collective_arguments {
    collective kind;
    rondel_group *group;
    const char *name;
    const rondel_tensor *tensors;
    size_t count;
    rondel_op op;
    int root;
    const int64_t *splits;
    const rondel_options *options;
} collective_arguments;

/* The call blocks if `request` is NULL, and is asynchronous otherwise. */
rondel_status collective_call(const collective_arguments *a,
                              rondel_request **request);

const char *collective_name(collective kind);
bool collective_reduces(collective kind);
bool collective_has_root(collective kind);
bool collective_may_allocate(collective kind);
bool collective_can_reduce(rondel_dtype dtype, rondel_op op);

#endif
