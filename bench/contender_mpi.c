#include "contender.h"

#include <limits.h>
#include <mpi.h>

enum { TAG = 0 };

/* What one sample's calls share. */
typedef struct mpi_twin {
    MPI_Datatype type;
    MPI_Op op;
    size_t element_bytes;
    int rank;
    int root;
    bool in_place; /* on this rank: with a root, MPI allows it only there */
} mpi_twin;

typedef void (*mpi_call)(const mpi_twin *twin, const bench_tensor *tensor);

/* MPI has no 16-bit floats. Integers move the same bytes for less work. */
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

/* MPI has no average either, and is spared the division. */
static MPI_Op mpi_op(rondel_op op)
{
    const MPI_Op ops[] = {[RONDEL_SUM] = MPI_SUM,
                          [RONDEL_AVERAGE] = MPI_SUM,
                          [RONDEL_MIN] = MPI_MIN,
                          [RONDEL_MAX] = MPI_MAX,
                          [RONDEL_PRODUCT] = MPI_PROD};

    return ops[op];
}

static const void *input(const mpi_twin *twin, const bench_tensor *tensor)
{
    return twin->in_place ? MPI_IN_PLACE : tensor->input;
}

/* One call, unless the tensor has more elements than MPI can count. */
static void allreduce(const mpi_twin *twin, const bench_tensor *tensor)
{
    int64_t left = tensor->part;
    size_t offset = 0;

    do {
        int count = left < INT_MAX ? (int)left : INT_MAX;

        MPI_Allreduce(twin->in_place ? MPI_IN_PLACE : tensor->input + offset,
                      tensor->output + offset, count, twin->type, twin->op,
                      MPI_COMM_WORLD);
        offset += count * twin->element_bytes;
        left -= count;
    } while (left > 0);
}

static void reduce(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Reduce(
        input(twin, tensor), twin->rank == twin->root ? tensor->output : NULL,
        (int)tensor->part, twin->type, twin->op, twin->root, MPI_COMM_WORLD);
}

/* In place, MPI leaves the result at the start of the input. */
static void reduce_scatter(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Reduce_scatter_block(
        input(twin, tensor), twin->in_place ? tensor->input : tensor->output,
        (int)tensor->part, twin->type, twin->op, MPI_COMM_WORLD);
}

/* Out of place, the root is spared the copy to its own output. */
static void broadcast(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Bcast(twin->rank == twin->root ? tensor->input : tensor->output,
              (int)tensor->part, twin->type, twin->root, MPI_COMM_WORLD);
}

static void allgather(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Allgather(input(twin, tensor), (int)tensor->part, twin->type,
                  tensor->output, (int)tensor->part, twin->type,
                  MPI_COMM_WORLD);
}

static void gather(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Gather(input(twin, tensor), (int)tensor->part, twin->type,
               tensor->output, (int)tensor->part, twin->type, twin->root,
               MPI_COMM_WORLD);
}

static void scatter(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Scatter(tensor->input, (int)tensor->part, twin->type,
                twin->in_place ? MPI_IN_PLACE : tensor->output,
                (int)tensor->part, twin->type, twin->root, MPI_COMM_WORLD);
}

static void alltoall(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Alltoall(tensor->input, (int)tensor->part, twin->type, tensor->output,
                 (int)tensor->part, twin->type, MPI_COMM_WORLD);
}

/* The ragged forms are told all sizes, which Rondel has to exchange. */
static void allgatherv(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Allgatherv(tensor->input, (int)tensor->part, twin->type, tensor->output,
                   tensor->received.counts, tensor->received.offsets,
                   twin->type, MPI_COMM_WORLD);
}

static void gatherv(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Gatherv(tensor->input, (int)tensor->part, twin->type, tensor->output,
                tensor->received.counts, tensor->received.offsets, twin->type,
                twin->root, MPI_COMM_WORLD);
}

static void alltoallv(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Alltoallv(tensor->input, tensor->sent.counts, tensor->sent.offsets,
                  twin->type, tensor->output, tensor->received.counts,
                  tensor->received.offsets, twin->type, MPI_COMM_WORLD);
}

static void sendrecv(const mpi_twin *twin, const bench_tensor *tensor)
{
    MPI_Sendrecv(tensor->input, (int)tensor->part, twin->type,
                 route_next(&tensor->route, twin->rank), TAG, tensor->output,
                 (int)tensor->part, twin->type,
                 route_previous(&tensor->route, twin->rank), TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void pingpong(const mpi_twin *twin, const bench_tensor *tensor)
{
    int partner = route_next(&tensor->route, twin->root);
    int count = (int)tensor->part;

    if (twin->rank == twin->root) {
        MPI_Send(tensor->input, count, twin->type, partner, TAG,
                 MPI_COMM_WORLD);
        MPI_Recv(tensor->output, count, twin->type, partner, TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (twin->rank == partner) {
        MPI_Recv(tensor->output, count, twin->type, twin->root, TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(tensor->input, count, twin->type, twin->root, TAG,
                 MPI_COMM_WORLD);
    }
}

static void barrier(const mpi_twin *twin, const bench_tensor *tensor)
{
    (void)twin;
    (void)tensor;
    MPI_Barrier(MPI_COMM_WORLD);
}

static const mpi_call calls[COLLECTIVE_COUNT] = {[ALLREDUCE] = allreduce,
                                                 [REDUCE] = reduce,
                                                 [REDUCE_SCATTER] =
                                                     reduce_scatter,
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
                                                 [BARRIER] = barrier};

void contender_mpi(bench_workload *workload)
{
    const bench_case *what = &workload->what;
    mpi_twin twin = {.type = mpi_type(what->dtype),
                     .op = mpi_op(what->op),
                     .element_bytes = workload->pattern.element_bytes,
                     .rank = workload->run->job.rank,
                     .root = workload->run->options.root};

    twin.in_place =
        workload->in_place &&
        (twin.rank == twin.root || !collective_has(what->collective, HAS_ROOT));
    for (size_t i = 0; i < workload->tensor_count; i++)
        calls[what->collective](&twin, &workload->tensors[i]);
}

bool contender_mpi_can_run(const bench_workload *workload)
{
    /* Most builds of MPI cannot read device memory. */
    if (workload->run->gpu)
        return false;
    return workload->what.collective == ALLREDUCE || workload->count <= INT_MAX;
}
