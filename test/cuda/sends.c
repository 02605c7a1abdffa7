/* Sends and receives of device tensors among three ranks, counted on the
 * stand-in. Its GPUs should run one NCCL kernel at a time, so that launches in
 * different orders deadlock. */
#include "core/util/util.h"
#include "test/cuda/fixture.h"
#include "test/cuda/standin/control.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { RANKS = 3, STALE = 99 };

static rondel_request *send_on(rondel_group *group, CUdeviceptr data, int peer,
                               int tag, CUstream stream)
{
    rondel_tensor tensor = fixture_tensor(data, 0);
    rondel_options options = fixture_options(stream);
    rondel_request *request = NULL;

    rondel_send_async(group, &tensor, peer, tag, &options, &request);
    return request;
}

static rondel_request *receive_on(rondel_group *group, CUdeviceptr data,
                                  int peer, int tag, CUstream stream)
{
    rondel_tensor tensor = fixture_tensor(0, data);
    rondel_options options = fixture_options(stream);
    rondel_request *request = NULL;

    rondel_receive_async(group, &tensor, peer, tag, NULL, &options, &request);
    return request;
}

static void finish(rondel_request *request)
{
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
}

/* ---- Every rank sends to every rank, itself included ---- */

typedef struct exchange {
    fixture fixture;
    CUstream stream;
    CUdeviceptr sent, received[RANKS];
    rondel_request *requests[2 * RANKS];
} exchange;

static void begin(exchange *e, const char *variable, const char *value)
{
    e->stream = device_stream(CU_STREAM_NON_BLOCKING);
    e->sent = fixture_filled(STALE);
    for (int peer = 0; peer < RANKS; peer++)
        e->received[peer] = fixture_filled(STALE);
    fixture_start(&e->fixture, variable, value);
    REQUIRE(e->fixture.size == RANKS);
}

static void end(exchange *e)
{
    fixture_stop(&e->fixture);
    for (int peer = 0; peer < RANKS; peer++)
        CU(cuMemFree(e->received[peer]));
    CU(cuMemFree(e->sent));
    CU(cuStreamDestroy(e->stream));
}

/* The stream writes all tensors first. Each rank starts with another peer. */
static void submit(exchange *e, rondel_group *group)
{
    int rank = e->fixture.rank;

    CU(cuMemsetD32Async(e->sent, (uint32_t)rank + 1, TENSOR_WORDS, e->stream));
    for (int i = 1; i <= RANKS; i++) {
        int peer = (rank + i) % RANKS;

        CU(cuMemsetD32Async(e->received[peer], STALE, TENSOR_WORDS, e->stream));
        e->requests[peer] = send_on(group, e->sent, peer, rank, e->stream);
        e->requests[RANKS + peer] = receive_on(
            group, e->received[peer], RONDEL_ANY_RANK, peer, e->stream);
    }
}

static void check_received(exchange *e)
{
    for (int peer = 0; peer < RANKS; peer++)
        CHECK_FILLED(e->received[peer], (uint32_t)peer + 1);
}

static void finish_all(exchange *e)
{
    for (int i = 0; i < 2 * RANKS; i++)
        finish(e->requests[i]);
}

static void run(exchange *e, rondel_group *group)
{
    submit(e, group);
    finish_all(e);
    check_received(e);
}

/* The gate stays closed until every wait has returned. The stream then spoils
 * what it sent, and copies what it received to there. */
static void check_stream_order(exchange *e, rondel_group *group)
{
    int next = (e->fixture.rank + 1) % RANKS;
    int closed = standin_close_gate(e->stream);

    standin_reset_counts();
    submit(e, group);
    for (int i = 0; i < 2 * RANKS; i++) {
        CHECK_OK(rondel_wait_queued(e->requests[i], RONDEL_NEVER));
        CHECK_OK(rondel_wait_stream(e->requests[i], e->stream));
        CHECK_STATUS(rondel_test(e->requests[i]), RONDEL_PENDING);
    }
    CU(cuMemcpyDtoDAsync(e->sent, e->received[next], TENSOR_BYTES, e->stream));
    standin_open_gate(closed);
    finish_all(e);
    CHECK_COUNT("host_waits", 0);
    CHECK_COUNT("bytes_to_host", 0);
    CHECK_COUNT("bytes_to_device", 0);
    CHECK_COUNT("bytes_on_device", 2 * TENSOR_BYTES);
    CHECK_COUNT("move_launches", 0);
    CHECK_COUNT("nccl_launches", 2 * (RANKS - 1));
    CU(cuStreamSynchronize(e->stream));
    CHECK_FILLED(e->sent, (uint32_t)next + 1);
    check_received(e);
}

static void tensors_go_directly_and_no_wait_is_for_the_gpu(void)
{
    rondel_group *group;
    exchange e;

    begin(&e, NULL, NULL);
    CHECK_OK(
        rondel_group_create(e.fixture.engine, (int[]){0, 1, 2}, RANKS, &group));
    run(&e, group);
    check_stream_order(&e, group);
    CHECK(!rondel_gpu_path(group), "the group has made a collective");
    end(&e);
}

static rondel_request *sum_on(rondel_group *group, CUdeviceptr data,
                              unsigned flags)
{
    rondel_tensor tensor = fixture_tensor(data, data);
    rondel_options options = fixture_options(NULL);
    rondel_request *request = NULL;

    options.flags = flags;
    CHECK_OK(rondel_allreduce_async(group, NULL, &tensor, 1, RONDEL_SUM,
                                    &options, &request));
    return request;
}

/* The ranks make the three kinds of calls in different orders. */
static void sends_and_collectives_are_launched_in_one_order(void)
{
    enum { STEPS = 12, SUM = 531441 /* RANKS to the power of STEPS */ };
    CUdeviceptr data[2] = {fixture_filled(1), fixture_filled(1)};
    rondel_request *sums[2] = {0};
    rondel_group *groups[2];
    exchange e;

    begin(&e, NULL, NULL);
    groups[0] = e.fixture.world;
    CHECK_OK(rondel_group_create(e.fixture.engine, (int[]){0, 1, 2}, RANKS,
                                 &groups[1]));
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < 3; i++) {
            int kind = (i + step + e.fixture.rank) % 3;

            if (kind < 2)
                sums[kind] = sum_on(groups[kind], data[kind], 0);
            else
                submit(&e, groups[step % 2]);
        }
        finish_all(&e);
        check_received(&e);
        finish(sums[0]);
        finish(sums[1]);
    }
    end(&e);
    for (int i = 0; i < 2; i++) {
        CHECK_FILLED(data[i], SUM);
        CU(cuMemFree(data[i]));
    }
}

/* Rank 0 makes the sum before its peers have matched its sends, and they make
 * it only after their launches. So it must not launch the sum at once. */
static void an_ordered_call_does_not_overtake_a_send(void)
{
    CUdeviceptr data = fixture_filled(1);
    rondel_request *sum = NULL;
    exchange e;

    begin(&e, NULL, NULL);
    run(&e, e.fixture.world);
    finish(sum_on(e.fixture.world, data, RONDEL_ORDERED));
    if (e.fixture.rank == 0) {
        submit(&e, e.fixture.world);
        sum = sum_on(e.fixture.world, data, RONDEL_ORDERED);
    }
    fixture_barrier();
    if (e.fixture.rank != 0) {
        submit(&e, e.fixture.world);
        for (int i = 0; i < 2 * RANKS; i++)
            CHECK_OK(rondel_wait_queued(e.requests[i], RONDEL_NEVER));
        sum = sum_on(e.fixture.world, data, RONDEL_ORDERED);
    }
    finish(sum);
    finish_all(&e);
    check_received(&e);
    end(&e);
    CHECK_FILLED(data, RANKS * RANKS);
    CU(cuMemFree(data));
}

/* ---- Matching ---- */

/* There are more of them than a pair launches at a time. */
static void tags_match_in_any_order(void)
{
    enum { TAGS = 300 };
    static rondel_request *requests[2][TAGS];
    rondel_options options = fixture_options(NULL);
    uint32_t words[TENSOR_WORDS];
    int rank = fixture_rank(), before = (rank + RANKS - 1) % RANKS;
    exchange e;

    begin(&e, NULL, NULL);
    for (int tag = 0; tag < TAGS; tag++)
        words[tag] = (uint32_t)(rank * TAGS + tag);
    device_upload(e.sent, words, TAGS * sizeof *words);
    for (int i = 0; i < 2 * TAGS; i++) {
        int tag = i < TAGS ? i : 2 * TAGS - 1 - i;
        rondel_tensor tensor = fixture_tensor(
            e.sent + tag * sizeof *words, e.received[0] + tag * sizeof *words);

        tensor.shape = &(int64_t){1};
        CHECK_OK(i < TAGS ? rondel_send_async(e.fixture.world, &tensor,
                                              (rank + 1) % RANKS, tag, &options,
                                              &requests[0][tag])
                          : rondel_receive_async(e.fixture.world, &tensor,
                                                 before, tag, NULL, &options,
                                                 &requests[1][tag]));
    }
    for (int i = 0; i < 2 * TAGS; i++)
        finish(requests[i % 2][i / 2]);
    device_download(words, e.received[0], TAGS * sizeof *words);
    for (int tag = 0; tag < TAGS; tag++)
        CHECK(words[tag] == (uint32_t)(before * TAGS + tag), "tag %d has %u",
              tag, words[tag]);
    end(&e);
}

static void a_mismatch_fails_both_ends_and_launches_nothing(void)
{
    rondel_options options = fixture_options(NULL);
    rondel_request *send;
    rondel_tensor tensor;
    exchange e;

    begin(&e, NULL, NULL);
    run(&e, e.fixture.world);
    standin_reset_counts();
    tensor = fixture_tensor(0, e.received[0]);
    tensor.dtype = RONDEL_FLOAT32;
    send =
        send_on(e.fixture.world, e.sent, (e.fixture.rank + 1) % RANKS, 0, NULL);
    CHECK_STATUS(rondel_receive(e.fixture.world, &tensor, RONDEL_ANY_RANK, 0,
                                NULL, &options),
                 RONDEL_ERR_MISMATCH);
    CHECK_STATUS(rondel_wait_queued(send, RONDEL_NEVER), RONDEL_ERR_MISMATCH);
    CHECK_CONTAINS(rondel_request_error(send), "float32");
    rondel_release(send);
    CHECK_COUNT("nccl_launches", 0);
    check_received(&e);
    fixture_barrier();
    run(&e, e.fixture.world);
    end(&e);
}

/* ---- Where NCCL cannot serve ---- */

static void expect_staged(exchange *e, int staged_peers)
{
    run(e, e->fixture.world);
    standin_reset_counts();
    submit(e, e->fixture.world);
    finish_all(e);
    CHECK_COUNT("bytes_to_host", staged_peers * TENSOR_BYTES);
    CHECK_COUNT("nccl_launches", 2 * (RANKS - 1 - staged_peers));
    check_received(e);
}

static void only_the_pairs_that_nccl_cannot_serve_are_staged(void)
{
    exchange e;

    if (fixture_rank() == 2)
        setenv("STANDIN_NCCL_VERSION", "22703", 1);
    begin(&e, NULL, NULL);
    expect_staged(&e, fixture_rank() == 2 ? 2 : 1);
    end(&e);
    unsetenv("STANDIN_NCCL_VERSION");
}

/* A staged send waits for its stream, and holds up no other call meanwhile. */
static void another_path_means_staging(void)
{
    rondel_request *held[2];
    CUdeviceptr late = fixture_filled(STALE), arrived = fixture_filled(STALE);
    CUstream slow = device_stream(CU_STREAM_NON_BLOCKING);
    int closed = standin_close_gate(slow), next = (fixture_rank() + 1) % RANKS;
    exchange e;

    CU(cuMemsetD32Async(late, 7, TENSOR_WORDS, slow));
    begin(&e, "RONDEL_GPU", "ipc");
    setenv("RONDEL_GPU", "nccl", 1);
    held[0] = send_on(e.fixture.world, late, next, RANKS, slow);
    held[1] =
        receive_on(e.fixture.world, arrived, RONDEL_ANY_RANK, RANKS, NULL);
    expect_staged(&e, RANKS - 1);
    CHECK_STATUS(rondel_test(held[0]), RONDEL_PENDING);
    standin_open_gate(closed);
    finish(held[0]);
    finish(held[1]);
    CHECK_FILLED(arrived, 7);
    end(&e);
    CU(cuStreamDestroy(slow));
    CU(cuMemFree(late));
    CU(cuMemFree(arrived));
}

static void a_pair_that_never_connects_is_staged(void)
{
    exchange e;

    begin(&e, "RONDEL_NCCL_SECONDS", "1");
    setenv("STANDIN_NCCL_SILENT", "1", 1);
    expect_staged(&e, RANKS - 1);
    unsetenv("STANDIN_NCCL_SILENT");
    end(&e);
}

/* ---- Failures ---- */

/* Rank 0's kernels wait at a gate when rank 1 breaks the group. */
static void a_failed_transfer_ends_only_after_its_kernel(void)
{
    exchange e;
    int closed;

    begin(&e, NULL, NULL);
    run(&e, e.fixture.world);
    closed = standin_close_gate(e.stream);
    submit(&e, e.fixture.world);
    for (int i = 0; i < 2 * RANKS; i++)
        CHECK_OK(rondel_wait_queued(e.requests[i], RONDEL_NEVER));
    fixture_barrier();
    if (e.fixture.rank == 1)
        standin_inject("ncclKernel", 1, CUDA_ERROR_UNKNOWN);
    fixture_check_abort_stalls(e.requests[(e.fixture.rank + 1) % RANKS]);
    fixture_barrier();
    standin_inject(NULL, 0, CUDA_SUCCESS);
    standin_open_gate(closed);
    for (int i = 0; i < 2 * RANKS; i++) {
        CHECK_STATUS(rondel_wait(e.requests[i]), RONDEL_ERR_CUDA);
        CHECK_CONTAINS(rondel_request_error(e.requests[i]), "rank 1");
        rondel_release(e.requests[i]);
    }
    end(&e);
}

/* Returns whether any rank says so. */
static bool on_any_rank(bool mine)
{
    int any = mine;

    fixture_barrier();
    MPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return any;
}

/* Returns whether all of this rank's transfers have succeeded. */
static bool await_outcomes(exchange *e)
{
    bool right = true;

    for (int i = 0; i < 2 * RANKS; i++) {
        right &= e->requests[i] && rondel_wait(e->requests[i]) == RONDEL_OK;
        rondel_release(e->requests[i]);
    }
    return right;
}

/* The calls that submitting makes must not fail. Rank 1's pairs do nothing
 * until its peers have submitted too, but its send to itself may. */
static void submit_and_inject(exchange *e, const char *call, unsigned nth)
{
    if (e->fixture.rank == 1) {
        bool early = strcmp(call, "cuMemcpyDtoDAsync") == 0;

        standin_inject(early ? call : NULL, nth, CUDA_ERROR_UNKNOWN);
        submit(e, e->fixture.world);
        if (!early)
            standin_inject(call, nth, CUDA_ERROR_UNKNOWN);
    }
    fixture_barrier();
    if (e->fixture.rank != 1)
        submit(e, e->fixture.world);
}

/* Rank 1 has the lower rank in one pair, and the higher in the other. Returns
 * false if it made the call fewer than `nth` times. */
static bool fail_once(const char *call, unsigned nth)
{
    rondel_status status;
    bool right, struck;
    exchange e;

    suite_reset_clock();
    begin(&e, NULL, NULL);
    submit_and_inject(&e, call, nth);
    right = await_outcomes(&e);
    status = rondel_barrier(e.fixture.world, NULL);
    struck = standin_has_struck();
    standin_inject(NULL, 0, CUDA_SUCCESS);
    if (status != RONDEL_OK)
        CHECK_CONTAINS(rondel_last_error(), "rank 1");
    struck = on_any_rank(struck);
    CHECK(on_any_rank(!right) == (status != RONDEL_OK) && (struck || right),
          "call %u of %s: not all ranks have failed, or all for no reason", nth,
          call);
    if (right)
        check_received(&e);
    end(&e);
    return struck;
}

static void each_call_fails_in_turn(void)
{
    static const char *const calls[] = {"ncclGetVersion",
                                        "cuDeviceGetUuid",
                                        "cuMemAlloc",
                                        "ncclGetUniqueId",
                                        "ncclCommInitRankConfig",
                                        "ncclCommGetAsyncError",
                                        "ncclKernel",
                                        "cuMemsetD32Async",
                                        "ncclGroupStart",
                                        "ncclSend",
                                        "ncclRecv",
                                        "ncclGroupEnd",
                                        "cuStreamQuery",
                                        "cuMemcpyDtoHAsync",
                                        "cuStreamSynchronize",
                                        "cuStreamWaitEvent",
                                        "cuMemcpyDtoDAsync",
                                        "cuEventRecord",
                                        "cuEventQuery"};

    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        unsigned nth = 1;

        while (nth < 100 && fail_once(calls[i], nth))
            nth += suite_is_slow() ? 1 + nth / 8 : 3 * nth;
        CHECK(nth > 1, "%s was never called", calls[i]);
    }
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(tensors_go_directly_and_no_wait_is_for_the_gpu),
        TEST(sends_and_collectives_are_launched_in_one_order),
        TEST(an_ordered_call_does_not_overtake_a_send),
        TEST(tags_match_in_any_order),
        TEST(a_mismatch_fails_both_ends_and_launches_nothing),
        TEST(only_the_pairs_that_nccl_cannot_serve_are_staged),
        TEST(another_path_means_staging),
        TEST(a_failed_transfer_ends_only_after_its_kernel),
        TEST(a_pair_that_never_connects_is_staged),
        TEST(each_call_fails_in_turn),
        {0}};

    return fixture_main("sends of device tensors", tests, argc, argv);
}
