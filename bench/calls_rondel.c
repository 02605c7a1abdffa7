/* Makes a workload's calls with Rondel. */
#include "calls.h"

#include <stdlib.h>
#include <string.h>

enum { TAG = 0 };

/* This allocator returns memory that exists already, so that neither library
 * allocates while it is timed. It aborts on a wrong size, because a status
 * could not say what was wrong. */
static rondel_status provide_output(const rondel_output *output, void **memory,
                                    void *arg)
{
    const bench_tensor *tensor = arg;

    if (output->bytes != tensor->bytes ||
        memcmp(output->splits, tensor->received.splits,
               tensor->partition.ranks * sizeof *output->splits) != 0)
        job_abort("%s: the allocator was told the wrong size or splits",
                  collective_name(tensor->partition.collective));
    *memory = tensor->allocated;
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

static void wait_and_release(bench_tensor *tensor)
{
    job_check(rondel_wait(tensor->request));
    rondel_release(tensor->request);
}

static void sendrecv(const bench_workload *workload, bench_tensor *tensor)
{
    const bench_job *job = &workload->run->job;

    job_check(rondel_receive_async(
        job->world, &tensor->view,
        partition_previous_rank(&tensor->partition, job->rank), TAG, NULL,
        &workload->call, &tensor->request));
    send_to(workload, tensor,
            partition_next_rank(&tensor->partition, job->rank));
    wait_and_release(tensor);
}

static void pingpong(const bench_workload *workload, const bench_tensor *tensor)
{
    int rank = workload->run->job.rank;
    int root = tensor->partition.root,
        partner = partition_next_rank(&tensor->partition, root);

    if (rank == root) {
        send_to(workload, tensor, partner);
        receive_from(workload, tensor, partner);
    } else if (rank == partner) {
        receive_from(workload, tensor, root);
        send_to(workload, tensor, root);
    }
}

/* A model's calls are asynchronous, and those of a single size block. */
#define CALL(function, ...)                                                    \
    (workload->test.model                                                      \
         ? function##_async(world, tensor->name, &tensor->view, 1,             \
                            __VA_ARGS__, &tensor->request)                     \
         : function(world, tensor->name, &tensor->view, 1, __VA_ARGS__))

static rondel_status call(bench_workload *workload, bench_tensor *tensor)
{
    rondel_group *world = workload->run->job.world;
    const rondel_options *options = options_for(workload, tensor);
    rondel_op op = workload->test.op;
    int root = tensor->partition.root;

    switch (workload->test.collective) {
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
        sendrecv(workload, tensor);
        return RONDEL_OK;
    case PINGPONG:
        pingpong(workload, tensor);
        return RONDEL_OK;
    default:
        return rondel_barrier(world, tensor->name);
    }
}

static void make_plan(bench_workload *workload, bench_tensor *tensors,
                      size_t count)
{
    static const rondel_plan_kind kinds[COLLECTIVE_COUNT] = {
        [ALLREDUCE] = RONDEL_PLAN_ALLREDUCE,
        [REDUCE] = RONDEL_PLAN_REDUCE,
        [REDUCE_SCATTER] = RONDEL_PLAN_REDUCE_SCATTER,
        [BROADCAST] = RONDEL_PLAN_BROADCAST,
        [ALLGATHER] = RONDEL_PLAN_ALLGATHER,
        [GATHER] = RONDEL_PLAN_GATHER,
        [SCATTER] = RONDEL_PLAN_SCATTER,
        [ALLTOALL] = RONDEL_PLAN_ALLTOALL};
    rondel_plan_call *calls = job_allocate(count, sizeof *calls);

    for (size_t i = 0; i < count; i++)
        calls[i] = (rondel_plan_call){.size = sizeof *calls,
                                      .kind = kinds[workload->test.collective],
                                      .tensors = &tensors[i].view,
                                      .tensor_count = 1,
                                      .op = workload->test.op,
                                      .root = tensors[i].partition.root,
                                      .options = &workload->call};
    job_check(rondel_plan_create(workload->run->job.world, tensors->name, calls,
                                 count, &tensors->plan));
    free(calls);
}

/* The first sample makes the plans. */
static void run_plans(bench_workload *workload)
{
    size_t count = workload->test.model ? workload->tensor_count : 1;

    for (size_t i = 0; i < workload->tensor_count; i += count) {
        bench_tensor *first = &workload->tensors[i];

        if (!first->plan)
            make_plan(workload, first, count);
        job_check(rondel_plan_run(first->plan));
    }
}

void calls_rondel(bench_workload *workload)
{
    if (workload->run->options.plan) {
        run_plans(workload);
        return;
    }
    for (size_t i = 0; i < workload->tensor_count; i++)
        job_check(call(workload, &workload->tensors[i]));
    if (workload->test.model)
        for (size_t i = 0; i < workload->tensor_count; i++)
            wait_and_release(&workload->tensors[i]);
}
