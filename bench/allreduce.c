#include "collective.h"

#include <limits.h>
#include <mpi.h>

static void rondel_one_by_one(bench_workload *workload)
{
    rondel_group *world = workload->run->job.world;

    for (size_t i = 0; i < workload->tensor_count; i++) {
        const bench_tensor *tensor = &workload->tensors[i];

        job_check(rondel_allreduce(world, tensor->name, &tensor->view, 1,
                                   workload->what.op, &workload->call));
    }
}

static void rondel_all_at_once(bench_workload *workload)
{
    rondel_group *world = workload->run->job.world;

    for (size_t i = 0; i < workload->tensor_count; i++) {
        bench_tensor *tensor = &workload->tensors[i];

        job_check(rondel_allreduce_async(world, tensor->name, &tensor->view, 1,
                                         workload->what.op, &workload->call,
                                         &tensor->request));
    }
    for (size_t i = 0; i < workload->tensor_count; i++) {
        job_check(rondel_wait(workload->tensors[i].request));
        rondel_release(workload->tensors[i].request);
    }
}

static void with_rondel(bench_workload *workload)
{
    if (workload->what.model)
        rondel_all_at_once(workload);
    else
        rondel_one_by_one(workload);
}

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

/* One call, unless the tensor has more elements than MPI can count. */
static void mpi_tensor(const bench_tensor *tensor, size_t element_bytes,
                       MPI_Datatype type, MPI_Op op)
{
    const char *input = tensor->view.input;
    char *output = tensor->view.output;
    int64_t left = tensor->count;

    do {
        int count = left < INT_MAX ? (int)left : INT_MAX;

        MPI_Allreduce(input == output ? MPI_IN_PLACE : input, output, count,
                      type, op, MPI_COMM_WORLD);
        input += count * element_bytes;
        output += count * element_bytes;
        left -= count;
    } while (left > 0);
}

static void with_mpi(bench_workload *workload)
{
    size_t element_bytes = rondel_dtype_bytes(workload->what.dtype);
    MPI_Datatype type = mpi_type(workload->what.dtype);
    MPI_Op op = mpi_op(workload->what.op);

    for (size_t i = 0; i < workload->tensor_count; i++)
        mpi_tensor(&workload->tensors[i], element_bytes, type, op);
}

static double bus_factor(int ranks)
{
    return 2.0 * (ranks - 1) / ranks;
}

const bench_collective bench_allreduce = {"allreduce", with_rondel, with_mpi,
                                          bus_factor};
