/* One call to the engine, whether a kernel makes it or compiled XLA code. */
#ifndef RONDEL_TENSORFLOW_CALL_H
#define RONDEL_TENSORFLOW_CALL_H

#include "api.h"
#include "bindings/process.h"

/* name, op, traits. Compiled programs hold the position: add at the end. */
#define TF_COLLECTIVES(X)                                                      \
    X(ALLREDUCE, "RondelAllreduce", MOVES | REDUCES)                           \
    X(BROADCAST, "RondelBroadcast", MOVES | ROOTED)                            \
    X(ALLGATHER, "RondelAllgather", MOVES | COLLECTS)                          \
    X(ALLTOALL, "RondelAlltoall", MOVES | COLLECTS | SPLITS)                   \
    X(REDUCESCATTER, "RondelReducescatter", MOVES | REDUCES | SHARES)          \
    X(BARRIER, "RondelBarrier", 0)                                             \
    X(JOIN, "RondelJoin", 0)                                                   \
    X(REDUCE, "RondelReduce", MOVES | REDUCES | ROOTED | TO_ROOT | ON_HOST)    \
    X(GATHER, "RondelGather", MOVES | COLLECTS | ROOTED | TO_ROOT)             \
    X(SCATTER, "RondelScatter", MOVES | SHARES | ROOTED)

typedef enum tf_collective {
#define TF_COLLECTIVE_ENUM(name, op, traits) TF_##name,
    TF_COLLECTIVES(TF_COLLECTIVE_ENUM)
#undef TF_COLLECTIVE_ENUM
        TF_COLLECTIVE_COUNT
} tf_collective;

enum {
    MOVES = 1 << 0,    /* takes a list of tensors, and gives one */
    REDUCES = 1 << 1,  /* takes a reduction, compression and scales */
    ROOTED = 1 << 2,   /* takes a root */
    SPLITS = 1 << 3,   /* takes the rows for each rank */
    COLLECTS = 1 << 4, /* the rows that it gives depend on the peers */
    SHARES = 1 << 5,   /* it gives this rank's share of the rows */
    TO_ROOT = 1 << 6,  /* the others get zeros, or no rows if it collects */
    ON_HOST = 1 << 7   /* also on a GPU, since it writes those zeros itself */
};

typedef struct tf_call {
    tf_collective collective;
    int set_id;
    int reduction; /* as Python's constants number them */
    int root;      /* a rank of the world */
    rondel_options options;
    const char *name;
    rondel_tensor *tensors;
    size_t count;
    const int64_t *splits;
    int *last_rank;
} tf_call;

unsigned rondel__tf_traits(tf_collective collective);

/* Functions that take a status leave the first failure in it. */

void rondel__tf_fail(tf_status *status, tf_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** Record an error of the engine, as the exception that Horovod would raise. */
void rondel__tf_blame(tf_status *status, rondel_status error,
                      const char *message);

/** Borrow a set that has this rank, or give NULL. */
const rondel_set *rondel__tf_acquire(int set_id, tf_status *status);

/** Give a tensor its type. One that the call cannot take is a failure. */
void rondel__tf_set_dtype(const tf_call *call, rondel_tensor *tensor,
                          tf_dtype dtype, tf_status *status);

/**
 * Gives NULL if the call has failed at once. If the status holds a failure, the
 * call is submitted as a refusal, so that the peers fail too and do not wait.
 */
rondel_request *rondel__tf_submit(tf_call *call, const rondel_set *set,
                                  tf_status *status);

#endif
