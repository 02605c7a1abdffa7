/* Freezes a rank for which its peers' kernels wait, in two groups. Their calls
 * must fail and name it. It needs three ranks, and short time limits. */
#include "test/cuda/fixture.h"

#include <mpi.h>
#include <signal.h>
#include <unistd.h>

enum { FROZEN_RANK = 1 };

static rondel_request *start_sum(rondel_group *group, CUdeviceptr data,
                                 CUstream stream)
{
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(stream);
    rondel_request *request;

    options.flags = RONDEL_ORDERED;
    REQUIRE(rondel_allreduce_async(group, NULL, &tensor, 1, RONDEL_SUM,
                                   &options, &request) == RONDEL_OK);
    CHECK_OK(rondel_wait_stream(request, stream));
    return request;
}

/* The world's kernels are queued behind the other group's. */
static void calls_that_wait_for_a_frozen_rank_fail(void)
{
    CUstream stream = device_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr data = fixture_filled(1);
    rondel_request *requests[2];
    rondel_group *groups[2];
    int frozen_pid = getpid();
    MPI_Comm others;
    gate held;
    fixture f;

    fixture_start(&f, NULL, NULL);
    MPI_Bcast(&frozen_pid, 1, MPI_INT, FROZEN_RANK, MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, f.rank == FROZEN_RANK, 0, &others);
    CHECK_OK(rondel_group_create(f.engine, (int[]){0, 1, 2}, 3, &groups[0]));
    groups[1] = f.world;
    for (int i = 0; i < 2; i++) {
        requests[i] = start_sum(groups[i], data, stream);
        CHECK_OK(rondel_wait(requests[i]));
        rondel_release(requests[i]);
    }
    if (f.rank == FROZEN_RANK)
        gate_close(&held, stream);
    for (int i = 0; i < 2; i++)
        requests[i] = start_sum(groups[i], data, stream);
    fixture_barrier();
    if (f.rank == FROZEN_RANK) {
        raise(SIGSTOP);
        gate_open(&held);
    } else {
        for (int i = 0; i < 2; i++) {
            CHECK_STATUS(rondel_wait(requests[i]), RONDEL_ERR_TIMEOUT);
            CHECK_CONTAINS(rondel_last_error(), "rank 1");
        }
        MPI_Barrier(others);
        kill(frozen_pid, SIGCONT);
    }
    for (int i = 0; i < 2; i++)
        rondel_release(requests[i]);
    CU(cuStreamSynchronize(stream));
    fixture_barrier();
    rondel_shutdown(f.engine);
    MPI_Comm_free(&others);
    CU(cuMemFree(data));
    CU(cuStreamDestroy(stream));
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(calls_that_wait_for_a_frozen_rank_fail),
                                {0}};

    return fixture_main("a frozen rank", tests, argc, argv);
}
