#include "test/support/collective.h"

#include "test/support/suite.h"

#define EITHER_FORM(function, ...)                                             \
    (request ? function##_async(a->group, __VA_ARGS__, request)                \
             : function(a->group, __VA_ARGS__))
#define WITH_TENSORS(function, ...)                                            \
    EITHER_FORM(function, a->name, a->tensors, a->count, __VA_ARGS__)

rondel_status collective_call(const collective_arguments *a,
                              rondel_request **request)
{
    switch (a->kind) {
    case ALLREDUCE:
        return WITH_TENSORS(rondel_allreduce, a->op, a->options);
    case BROADCAST:
        return WITH_TENSORS(rondel_broadcast, a->root, a->options);
    case REDUCE:
        return WITH_TENSORS(rondel_reduce, a->op, a->root, a->options);
    case REDUCE_SCATTER:
        return WITH_TENSORS(rondel_reduce_scatter, a->op, a->options);
    case ALLGATHER:
        return WITH_TENSORS(rondel_allgather, a->options);
    case GATHER:
        return WITH_TENSORS(rondel_gather, a->root, a->options);
    case SCATTER:
        return WITH_TENSORS(rondel_scatter, a->root, a->options);
    case ALLTOALL:
        return WITH_TENSORS(rondel_alltoall, a->splits, a->options);
    default:
        REQUIRE(a->kind == BARRIER);
        return EITHER_FORM(rondel_barrier, a->name);
    }
}

const char *collective_name(collective kind)
{
    static const char *const names[COLLECTIVES] = {
        "allreduce", "broadcast", "barrier", "reduce",   "reduce_scatter",
        "allgather", "gather",    "scatter", "alltoall", "shift"};

    return names[kind];
}

bool collective_reduces(collective kind)
{
    return kind == ALLREDUCE || kind == REDUCE || kind == REDUCE_SCATTER;
}

bool collective_has_root(collective kind)
{
    return kind == BROADCAST || kind == REDUCE || kind == GATHER ||
           kind == SCATTER;
}

bool collective_may_allocate(collective kind)
{
    return kind == ALLGATHER || kind == GATHER || kind == ALLTOALL;
}

bool collective_can_reduce(rondel_dtype dtype, rondel_op op)
{
    bool averages = op == RONDEL_AVERAGE || op == RONDEL_AVERAGE_ACTIVE;

    if (dtype == RONDEL_COMPLEX64 || dtype == RONDEL_COMPLEX128)
        return averages || op == RONDEL_SUM;
    return dtype == RONDEL_BOOL ? !averages : dtype != RONDEL_OPAQUE;
}
