#include "contender.h"

#include <string.h>

enum { TAG = 0 };

/* The memory is there already, as it is for MPI. This runs inside the engine,
 * where a returned error could not say what was wrong. */
static rondel_status provide_output(const rondel_output *output, void **memory,
                                    void *arg)
{
    const bench_tensor *tensor = arg;

    if (output->bytes != tensor->bytes ||
        memcmp(output->splits, tensor->received.splits,
               tensor->route.ranks * sizeof *output->splits) != 0)
        job_abort("%s: the allocator was told the wrong size or splits",
                  collective_name(tensor->route.collective));
    *memory = tensor->provided;
    return RONDEL_OK;
}

static const rondel_options *options_for(bench_workload *workload,
                                         bench_tensor *tensor)
{
    if (tensor->received.splits) {
        workload->call.allocator = provide_output;
        workload->call.allocator_arg = tensor;
    }
    return &workload->call;
}

static void send_to(const bench_workload *workload, const bench_tensor *tensor,
                    int peer)
{
    job_check(rondel_send(workload->run->job.world, &tensor->view, peer, TAG,
                          &workload->call));
}

static void receive_from(const bench_workload *workload,
                         const bench_tensor *tensor, int peer)
{
    job_check(rondel_receive(workload->run->job.world, &tensor->view, peer, TAG,
                             NULL, &workload->call));
}

static void finish(bench_tensor *tensor)
{
    job_check(rondel_wait(tensor->request));
    rondel_release(tensor->request);
}

static void pass_on(const bench_workload *workload, bench_tensor *tensor)
{
    const bench_job *job = &workload->run->job;

    job_check(rondel_receive_async(
        job->world, &tensor->view, route_previous(&tensor->route, job->rank),
        TAG, NULL, &workload->call, &tensor->request));
    send_to(workload, tensor, route_next(&tensor->route, job->rank));
    finish(tensor);
}

static void ping_pong(const bench_workload *workload,
                      const bench_tensor *tensor)
{
    int rank = workload->run->job.rank;
    int root = tensor->route.root, partner = route_next(&tensor->route, root);

    if (rank == root) {
        send_to(workload, tensor, partner);
        receive_from(workload, tensor, partner);
    } else if (rank == partner) {
        receive_from(workload, tensor, root);
        send_to(workload, tensor, root);
    }
}

/* A model's calls are started, and a size's are made in their blocking form. */
#define CALL(function, ...)                                                    \
    (workload->what.model                                                      \
         ? function##_async(world, tensor->name, &tensor->view, 1,             \
                            __VA_ARGS__, &tensor->request)                     \
         : function(world, tensor->name, &tensor->view, 1, __VA_ARGS__))

static rondel_status call(bench_workload *workload, bench_tensor *tensor)
{
    rondel_group *world = workload->run->job.world;
    const rondel_options *options = options_for(workload, tensor);
    rondel_op op = workload->what.op;
    int root = tensor->route.root;

    switch (workload->what.collective) {
    case ALLREDUCE:
        return CALL(rondel_allreduce, op, options);
    case REDUCE:
        return CALL(rondel_reduce, op, root, options);
    case REDUCE_SCATTER:
        return CALL(rondel_reduce_scatter, op, options);
    case BROADCAST:
        return CALL(rondel_broadcast, root, options);
    case ALLGATHER:
    case ALLGATHERV:
        return CALL(rondel_allgather, options);
    case GATHER:
    case GATHERV:
        return CALL(rondel_gather, root, options);
    case SCATTER:
        return CALL(rondel_scatter, root, options);
    case ALLTOALL:
    case ALLTOALLV:
        return CALL(rondel_alltoall, tensor->sent.splits, options);
    case SENDRECV:
        pass_on(workload, tensor);
        return RONDEL_OK;
    case PINGPONG:
        ping_pong(workload, tensor);
        return RONDEL_OK;
    default:
        return rondel_barrier(world, tensor->name);
    }
}

void contender_rondel(bench_workload *workload)
{
    for (size_t i = 0; i < workload->tensor_count; i++)
        job_check(call(workload, &workload->tensors[i]));
    if (workload->what.model)
        for (size_t i = 0; i < workload->tensor_count; i++)
            finish(&workload->tensors[i]);
}
