#include "ops/cuda/nccl/launch.h"

#include <sched.h>

void rondel__nccl_launch_add(rondel_nccl_launch *launch, rondel_nccl_call call)
{
    if (call.count == 0)
        return;
    if (rondel__buffer_reserve(&launch->calls, sizeof call))
        rondel__buffer_put(&launch->calls, &call, sizeof call);
    else
        launch->lacks_memory = true;
}

rondel_status rondel__nccl_state(const rondel_nccl *nccl, rondel_nccl_comm comm)
{
    unsigned state;
    rondel_status status =
        RONDEL_NCCL(nccl, ncclCommGetAsyncError, comm, &state);

    return status == RONDEL_OK ? rondel__nccl_check(nccl, state, "NCCL")
                               : status;
}

rondel_status rondel__nccl_await(const rondel_nccl *nccl, rondel_nccl_comm comm,
                                 rondel_status status)
{
    while (status == RONDEL_PENDING) {
        sched_yield();
        status = rondel__nccl_state(nccl, comm);
    }
    return status;
}

/* The arguments that all calls of a launch share. */
typedef struct shared_arguments {
    const rondel_nccl *nccl;
    unsigned type, op;
    rondel_nccl_comm comm;
    CUstream stream;
} shared_arguments;

static rondel_status make_call(const shared_arguments *with,
                               const rondel_nccl_call *call)
{
    const void *input = (const void *)(uintptr_t)call->input;
    void *output = (void *)(uintptr_t)call->output;

#define CALL(name, ...)                                                        \
    RONDEL_NCCL(with->nccl, name, __VA_ARGS__, with->comm, with->stream)
    switch (call->kind) {
    case RONDEL_NCCL_ALLREDUCE:
        return CALL(ncclAllReduce, input, output, call->count, with->type,
                    with->op);
    case RONDEL_NCCL_REDUCE_SCATTER:
        return CALL(ncclReduceScatter, input, output, call->count, with->type,
                    with->op);
    case RONDEL_NCCL_ALLGATHER:
        return CALL(ncclAllGather, input, output, call->count, with->type);
    case RONDEL_NCCL_REDUCE:
        return CALL(ncclReduce, input, output, call->count, with->type,
                    with->op, call->peer);
    case RONDEL_NCCL_BROADCAST:
        return CALL(ncclBroadcast, input, output, call->count, with->type,
                    call->peer);
    case RONDEL_NCCL_SEND:
        return CALL(ncclSend, input, call->count, with->type, call->peer);
    default:
        return CALL(ncclRecv, output, call->count, with->type, call->peer);
    }
#undef CALL
}

/* An NCCL group is state of the thread, so it is ended even after a failure. */
static rondel_status make_calls(const shared_arguments *with,
                                const rondel_nccl_launch *launch)
{
    const rondel_nccl *nccl = with->nccl;
    size_t count;
    const rondel_nccl_call *calls = rondel__nccl_launch_calls(launch, &count);
    rondel_status status =
        rondel__nccl_check(nccl, nccl->ncclGroupStart(), "ncclGroupStart");
    unsigned ended;

    if (status < RONDEL_OK)
        return status;
    for (size_t i = 0; i < count && status >= RONDEL_OK; i++)
        status = make_call(with, &calls[i]);
    ended = nccl->ncclGroupEnd();
    if (status < RONDEL_OK)
        return status;
    return rondel__nccl_await(nccl, with->comm,
                              rondel__nccl_check(nccl, ended, "ncclGroupEnd"));
}

/* NCCL takes the factor in the tensors' type, and copies it at once. */
static rondel_status make_scaled_calls(shared_arguments *with,
                                       const rondel_nccl_launch *launch)
{
    double wide = launch->factor;
    float narrow = (float)wide;
    rondel_status status = RONDEL_NCCL(
        with->nccl, ncclRedOpCreatePreMulSum, &with->op,
        with->type == RONDEL_NCCL_FLOAT32 ? (void *)&narrow : (void *)&wide,
        with->type, RONDEL_NCCL_HOST_SCALAR, with->comm);

    if (status != RONDEL_OK)
        return status;
    /* After a failure the communicator may be gone. Its end frees the op. */
    status = make_calls(with, launch);
    if (status != RONDEL_OK)
        return status;
    return RONDEL_NCCL(with->nccl, ncclRedOpDestroy, with->op, with->comm);
}

rondel_status rondel__nccl_launch_run(const rondel_nccl_launch *launch,
                                      const rondel_nccl *nccl,
                                      rondel_nccl_comm comm, CUstream stream)
{
    shared_arguments with = {nccl, launch->type, launch->op, comm, stream};

    if (launch->lacks_memory)
        return rondel__no_memory("NCCL's calls");
    return launch->op == RONDEL_NCCL_SCALED_SUM
               ? make_scaled_calls(&with, launch)
               : make_calls(&with, launch);
}
