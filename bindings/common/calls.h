/* The kinds of call that the bindings make, and how each is submitted. */
#ifndef RONDEL_BINDINGS_COMMON_CALLS_H
#define RONDEL_BINDINGS_COMMON_CALLS_H

#include <rondel.h>

/* These traits say what a kind of call takes and returns. */
enum {
    READS = 1 << 0,     /* has inputs */
    WRITES = 1 << 1,    /* has outputs */
    REDUCES = 1 << 2,   /* takes an op, compression and scales */
    ROOTED = 1 << 3,    /* takes a root */
    SPLITS = 1 << 4,    /* takes the number of rows for each rank */
    AT_ROOT = 1 << 5,   /* only the root has outputs */
    SHARES = 1 << 6,    /* an output is this rank's share of the rows */
    ALLOCATES = 1 << 7, /* an output's rows are known after negotiation */
    GIVES_RANK = 1 << 8 /* the result is a rank */
};

/* Compiled XLA programs hold a row's number, so add rows only at the end. */
#define CALL_KINDS(X)                                                          \
    X(ALLREDUCE, READS | WRITES | REDUCES)                                     \
    X(BROADCAST, READS | WRITES | ROOTED)                                      \
    X(ALLGATHER, READS | WRITES | ALLOCATES)                                   \
    X(ALLTOALL, READS | WRITES | ALLOCATES | SPLITS)                           \
    X(REDUCE_SCATTER, READS | WRITES | REDUCES | SHARES)                       \
    X(BARRIER, 0)                                                              \
    X(JOIN, GIVES_RANK)                                                        \
    X(REDUCE, READS | WRITES | REDUCES | ROOTED | AT_ROOT)                     \
    X(GATHER, READS | WRITES | ALLOCATES | ROOTED | AT_ROOT)                   \
    X(SCATTER, READS | WRITES | SHARES | ROOTED)                               \
    X(SEND, READS)                                                             \
    X(RECEIVE, WRITES | GIVES_RANK)

#define CALL_KIND_ENUM(name, traits) CALL_##name,
typedef enum call_kind { CALL_KINDS(CALL_KIND_ENUM) CALL_KIND_COUNT } call_kind;

static inline unsigned call_traits(call_kind kind)
{
#define CALL_KIND_TRAITS(name, traits) (traits),
    static const unsigned traits[] = {CALL_KINDS(CALL_KIND_TRAITS)};

    return traits[kind];
}

/* The arguments of any call. Each kind reads only those that it takes. */
typedef struct call_spec {
    call_kind kind;
    const char *name;
    const rondel_tensor *tensors;
    size_t count;
    rondel_op op;
    int root; /* the root or the peer, as a rank of the group */
    int64_t tag;
    const int64_t *splits;
    int *rank; /* takes the result, if the call GIVES_RANK */
    const rondel_options *options;
} call_spec;

static inline rondel_status
call_start(rondel_group *group, const call_spec *call, rondel_request **request)
{
    const rondel_options *options = call->options;
    const rondel_tensor *list = call->tensors;
    const char *name = call->name;
    size_t count = call->count;
    rondel_op op = call->op;
    int root = call->root;

    switch (call->kind) {
    case CALL_ALLREDUCE:
        return rondel_allreduce_async(group, name, list, count, op, options,
                                      request);
    case CALL_REDUCE:
        return rondel_reduce_async(group, name, list, count, op, root, options,
                                   request);
    case CALL_REDUCE_SCATTER:
        return rondel_reduce_scatter_async(group, name, list, count, op,
                                           options, request);
    case CALL_BROADCAST:
        return rondel_broadcast_async(group, name, list, count, root, options,
                                      request);
    case CALL_ALLGATHER:
        return rondel_allgather_async(group, name, list, count, options,
                                      request);
    case CALL_GATHER:
        return rondel_gather_async(group, name, list, count, root, options,
                                   request);
    case CALL_SCATTER:
        return rondel_scatter_async(group, name, list, count, root, options,
                                    request);
    case CALL_ALLTOALL:
        return rondel_alltoall_async(group, name, list, count, call->splits,
                                     options, request);
    case CALL_BARRIER:
        return rondel_barrier_async(group, name, request);
    case CALL_JOIN:
        return rondel_join_async(group, call->rank, request);
    case CALL_SEND:
        return rondel_send_async(group, list, root, call->tag, options,
                                 request);
    default:
        return rondel_receive_async(group, list, root, call->tag, call->rank,
                                    options, request);
    }
}

#endif
