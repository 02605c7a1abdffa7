/* Makes a workload's calls with the nearest equivalents in MPI. */
#include "rival.h"

#include "../workload.h"

#include <limits.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { TAG = 0 };

/* All calls of a sample share these arguments. */
typedef struct mpi_args {
    MPI_Datatype type;
    MPI_Op op;
    size_t element_bytes;
    int rank;
    int root;
    bool in_place; /* in a call with a root, MPI allows this only on the root */
} mpi_args;

typedef void (*mpi_call)(const mpi_args *args, const bench_tensor *tensor);

/* MPI has no 16-bit floats, so it gets integers of the same size, which are
 * cheaper to add. */
static MPI_Datatype mpi_type(rondel_dtype dtype)
{
    const MPI_Datatype types[] = {
        [RONDEL_FLOAT32] = MPI_FLOAT,    [RONDEL_FLOAT64] = MPI_DOUBLE,
        [RONDEL_FLOAT16] = MPI_UINT16_T, [RONDEL_BFLOAT16] = MPI_UINT16_T,
        [RONDEL_INT8] = MPI_INT8_T,      [RONDEL_INT16] = MPI_INT16_T,
        [RONDEL_INT32] = MPI_INT32_T,    [RONDEL_INT64] = MPI_INT64_T,
        [RONDEL_UINT8] = MPI_UINT8_T,    [RONDEL_UINT16] = MPI_UINT16_T,
        [RONDEL_UINT32] = MPI_UINT32_T,  [RONDEL_UINT64] = MPI_UINT64_T};

    return types[dtype];
}

/* MPI has no average, so it computes only the sum. */
static MPI_Op mpi_op(rondel_op op)
{
    const MPI_Op ops[] = {[RONDEL_SUM] = MPI_SUM,
                          [RONDEL_AVERAGE] = MPI_SUM,
                          [RONDEL_MIN] = MPI_MIN,
                          [RONDEL_MAX] = MPI_MAX,
                          [RONDEL_PRODUCT] = MPI_PROD};

    return ops[op];
}

static const void *input(const mpi_args *args, const bench_tensor *tensor)
{
    return args->in_place ? MPI_IN_PLACE : tensor->input;
}

/* A tensor with more than INT_MAX elements takes several calls. */
static void allreduce(const mpi_args *args, const bench_tensor *tensor)
{
    int64_t left = tensor->part;
    size_t offset = 0;

    do {
        int count = left < INT_MAX ? (int)left : INT_MAX;

        MPI_Allreduce(args->in_place ? MPI_IN_PLACE : tensor->input + offset,
                      tensor->output + offset, count, args->type, args->op,
                      MPI_COMM_WORLD);
        offset += count * args->element_bytes;
        left -= count;
    } while (left > 0);
}

static void reduce(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Reduce(
        input(args, tensor), args->rank == args->root ? tensor->output : NULL,
        (int)tensor->part, args->type, args->op, args->root, MPI_COMM_WORLD);
}

/* In place, MPI leaves the result at the start of the input. */
static void reduce_scatter(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Reduce_scatter_block(
        input(args, tensor), args->in_place ? tensor->input : tensor->output,
        (int)tensor->part, args->type, args->op, MPI_COMM_WORLD);
}

/* Unlike Rondel, MPI does not copy the input to the output on the root. */
static void broadcast(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Bcast(args->rank == args->root ? tensor->input : tensor->output,
              (int)tensor->part, args->type, args->root, MPI_COMM_WORLD);
}

static void allgather(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Allgather(input(args, tensor), (int)tensor->part, args->type,
                  tensor->output, (int)tensor->part, args->type,
                  MPI_COMM_WORLD);
}

static void gather(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Gather(input(args, tensor), (int)tensor->part, args->type,
               tensor->output, (int)tensor->part, args->type, args->root,
               MPI_COMM_WORLD);
}

static void scatter(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Scatter(tensor->input, (int)tensor->part, args->type,
                args->in_place ? MPI_IN_PLACE : tensor->output,
                (int)tensor->part, args->type, args->root, MPI_COMM_WORLD);
}

static void alltoall(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Alltoall(tensor->input, (int)tensor->part, args->type, tensor->output,
                 (int)tensor->part, args->type, MPI_COMM_WORLD);
}

/* MPI is given all sizes of a ragged call, whereas Rondel exchanges them. */
static void allgatherv(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Allgatherv(tensor->input, (int)tensor->part, args->type, tensor->output,
                   tensor->received.counts, tensor->received.offsets,
                   args->type, MPI_COMM_WORLD);
}

static void gatherv(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Gatherv(tensor->input, (int)tensor->part, args->type, tensor->output,
                tensor->received.counts, tensor->received.offsets, args->type,
                args->root, MPI_COMM_WORLD);
}

static void alltoallv(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Alltoallv(tensor->input, tensor->sent.counts, tensor->sent.offsets,
                  args->type, tensor->output, tensor->received.counts,
                  tensor->received.offsets, args->type, MPI_COMM_WORLD);
}

static void sendrecv(const mpi_args *args, const bench_tensor *tensor)
{
    MPI_Sendrecv(tensor->input, (int)tensor->part, args->type,
                 partition_next_rank(&tensor->partition, args->rank), TAG,
                 tensor->output, (int)tensor->part, args->type,
                 partition_previous_rank(&tensor->partition, args->rank), TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void pingpong(const mpi_args *args, const bench_tensor *tensor)
{
    int partner = partition_next_rank(&tensor->partition, args->root);
    int count = (int)tensor->part;

    if (args->rank == args->root) {
        MPI_Send(tensor->input, count, args->type, partner, TAG,
                 MPI_COMM_WORLD);
        MPI_Recv(tensor->output, count, args->type, partner, TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (args->rank == partner) {
        MPI_Recv(tensor->output, count, args->type, args->root, TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(tensor->input, count, args->type, args->root, TAG,
                 MPI_COMM_WORLD);
    }
}

static void barrier(const mpi_args *args, const bench_tensor *tensor)
{
    (void)args;
    (void)tensor;
    MPI_Barrier(MPI_COMM_WORLD);
}

static const mpi_call calls[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = allreduce,
    [REDUCE] = reduce,
    [REDUCE_SCATTER] = reduce_scatter,
    [BROADCAST] = broadcast,
    [ALLGATHER] = allgather,
    [GATHER] = gather,
    [SCATTER] = scatter,
    [ALLTOALL] = alltoall,
    [ALLGATHERV] = allgatherv,
    [GATHERV] = gatherv,
    [ALLTOALLV] = alltoallv,
    [SENDRECV] = sendrecv,
    [PINGPONG] = pingpong,
    [BARRIER] = barrier,
};

static void make_calls(bench_workload *workload)
{
    const bench_case *test = &workload->test;
    mpi_args args = {.type = mpi_type(test->dtype),
                     .op = mpi_op(test->op),
                     .element_bytes = workload->pattern.element_bytes,
                     .rank = workload->run->job.rank,
                     .root = workload->run->options.root};

    args.in_place =
        workload->in_place &&
        (args.rank == args.root || !collective_has(test->collective, HAS_ROOT));
    for (size_t i = 0; i < workload->tensor_count; i++)
        calls[test->collective](&args, &workload->tensors[i]);
}

static const char *library_version(void)
{
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    MPI_Get_library_version(text, &length);
    text[strcspn(text, ",\n")] = '\0';
    return text;
}

static void world_barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

static void world_max(double *values, size_t count)
{
    MPI_Allreduce(MPI_IN_PLACE, values, (int)count, MPI_DOUBLE, MPI_MAX,
                  MPI_COMM_WORLD);
}

static void world_sum(uint64_t *value)
{
    MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_UINT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
}

static void finalize(void)
{
    MPI_Finalize();
}

void rival_start(void)
{
    int provided; /* rondel_init() reports too low a level. */

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    atexit(finalize);
}

const bench_rival *rival_find(void)
{
    static const bench_rival rival = {.version = library_version,
                                      .calls = make_calls,
                                      .barrier = world_barrier,
                                      .max = world_max,
                                      .sum = world_sum};
    int started;

    MPI_Initialized(&started);
    return started ? &rival : NULL;
}
