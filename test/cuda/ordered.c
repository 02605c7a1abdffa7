/* Tests ordered calls, and that the host waits for no GPU. It needs two ranks
 * or more. Counts are checked only on the stand-in. */
#include "core/util/util.h"
#include "test/cuda/fixture.h"
#include "test/support/collective.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_nccl(void)
{
    return fixture_path_is("nccl");
}

static rondel_options ordered_on(CUstream stream)
{
    rondel_options options = fixture_options(stream);

    options.flags = RONDEL_ORDERED;
    return options;
}

typedef struct scenario {
    fixture fixture;
    CUstream stream;
    CUdeviceptr input, output; /* rank + 1, and 0 */
    rondel_tensor tensor;
    rondel_options options;
    bool is_adasum; /* in place of the sum */
} scenario;

static rondel_request *start_sum(scenario *s, const char *name)
{
    rondel_request *request;

    REQUIRE(rondel_allreduce_async(s->fixture.world, name, &s->tensor, 1,
                                   s->is_adasum ? RONDEL_ADASUM : RONDEL_SUM,
                                   &s->options, &request) == RONDEL_OK);
    return request;
}

static void finish(rondel_request *request)
{
    CHECK_OK(rondel_wait(request));
    rondel_release(request);
}

static void expect_failure(rondel_request *request, const char *cause)
{
    CHECK(rondel_wait(request) < 0, "the call survived");
    CHECK_CONTAINS(rondel_request_error(request), cause);
    rondel_release(request);
}

/* The scenario's sum has run once, so a repeat can be launched early. */
static void begin(scenario *s)
{
    s->stream = device_stream(CU_STREAM_NON_BLOCKING);
    s->input = fixture_filled((uint32_t)fixture_rank() + 1);
    s->output = fixture_filled(0);
    fixture_start(&s->fixture, NULL, NULL);
    s->tensor = fixture_tensor(s->input, s->output);
    s->options = ordered_on(s->stream);
    s->is_adasum = false;
    finish(start_sum(s, NULL));
    device_fill(s->output, 0, TENSOR_WORDS);
    fixture_reset_counts();
}

static void free_tensors(scenario *s)
{
    CU(cuMemFree(s->input));
    CU(cuMemFree(s->output));
    CU(cuStreamDestroy(s->stream));
}

static void end(scenario *s)
{
    fixture_stop(&s->fixture);
    free_tensors(s);
}

/* ---- Results ---- */

/* The same call on host memory gives the expected bytes. Small integers are
 * summed exactly in any order, also as the denormals of a float type. */
static void compare_with_host(const fixture *f, collective kind,
                              rondel_dtype dtype, int64_t rows)
{
    size_t bytes = (size_t)(rows * f->size) * rondel_dtype_bytes(dtype);
    unsigned char *in = calloc(3, bytes), *out = in + bytes,
                  *seen = out + bytes;
    CUdeviceptr device = device_allocate(2 * bytes);
    rondel_tensor tensor = rondel_tensor_of(in, out, dtype, 1, &rows);
    rondel_options options = ordered_on(NULL);
    collective_arguments call = {kind, f->world,   "tensor",           &tensor,
                                 1,    RONDEL_SUM, .root = f->size - 1};

    for (size_t i = 0; i < bytes; i += rondel_dtype_bytes(dtype))
        in[i] = (unsigned char)((i / 2 + 5 * (size_t)f->rank) % 13);
    CHECK_OK(collective_call(&call, NULL));
    tensor.input = (void *)(uintptr_t)device;
    tensor.output = (void *)(uintptr_t)(device + bytes);
    call.options = &options;
    for (int repeat = 0; repeat < 2; repeat++) {
        device_upload(device, in, bytes);
        device_upload(device + bytes, memset(seen, 0, bytes), bytes);
        CHECK_OK(collective_call(&call, NULL));
        device_download(seen, device + bytes, bytes);
        CHECK(memcmp(seen, out, bytes) == 0, "%s of %d %s, call %d",
              collective_name(kind), (int)rows, rondel_dtype_name(dtype),
              repeat);
    }
    CU(cuMemFree(device));
    free(in);
}

static void every_collective_gives_what_the_host_gives(void)
{
    static const rondel_dtype dtypes[] = {RONDEL_FLOAT32, RONDEL_BFLOAT16,
                                          RONDEL_INT64, RONDEL_INT16};
    fixture f;

    fixture_start(&f, NULL, NULL);
    for (collective kind = ALLREDUCE; kind < SHIFT; kind++) {
        for (size_t i = 0; kind != BARRIER && i < COUNT_OF(dtypes); i++)
            compare_with_host(&f, kind, dtypes[i], 7 * (int64_t)f.size);
        if (kind == REDUCE_SCATTER || kind == SCATTER)
            compare_with_host(&f, kind, RONDEL_FLOAT16,
                              7 * (int64_t)f.size + 1);
    }
    fixture_stop(&f);
}

/* ---- Launches ---- */

static void a_repeat_is_launched_before_the_peers_make_it(void)
{
    rondel_request *request = NULL;
    scenario s;

    begin(&s);
    if (s.fixture.rank == 0) {
        request = start_sum(&s, "early");
        CHECK_STATUS(rondel_wait_queued(request, 0),
                     is_nccl() ? RONDEL_OK : RONDEL_PENDING);
        CHECK_COUNT("nccl_launches", is_nccl());
    }
    fixture_barrier();
    finish(request ? request : start_sum(&s, "early"));
    CHECK_FILLED(s.output, fixture_sum(&s.fixture));
    if (is_nccl())
        CHECK_COUNT("move_launches", 0);
    end(&s);
}

/* Each call adds up the last one's result, with every stream held meanwhile. */
static void the_host_runs_ahead_of_the_gpu(void)
{
    enum { CALLS = 40 };
    rondel_request *requests[CALLS];
    uint32_t expected, on_host = 1;
    rondel_tensor host =
        rondel_tensor_of(&on_host, &on_host, RONDEL_UINT32, 0, NULL);
    gate held;
    scenario s;

    begin(&s);
    expected = fixture_sum(&s.fixture);
    gate_close(&held, s.stream);
    if (fixture_path_is("staged"))
        gate_open(&held);
    for (int i = 0; i < CALLS; i++) {
        s.options.flags = i % 3 ? RONDEL_ORDERED : 0;
        requests[i] = start_sum(&s, "step");
        CHECK_OK(rondel_wait_stream(requests[i], s.stream));
        s.tensor.input = s.tensor.output;
        expected *= i > 0 ? (uint32_t)s.fixture.size : 1;
    }
    CHECK_OK(
        rondel_allreduce(s.fixture.world, NULL, &host, 1, RONDEL_SUM, NULL));
    CHECK_COUNT("host_waits", 0);
    if (!fixture_path_is("staged")) {
        CHECK_STATUS(rondel_test(requests[0]), RONDEL_PENDING);
        CHECK_COUNT("bytes_to_host", 0);
    }
    gate_open(&held);
    for (int i = 0; i < CALLS; i++)
        finish(requests[i]);
    CHECK_FILLED(s.output, expected);
    end(&s);
}

/* Only rank 0 can launch the ordered call early. If the others launched the
 * named call first, NCCL would pair the two up. */
static void a_named_call_cannot_overtake_an_early_one(void)
{
    CUdeviceptr other = fixture_filled(10);
    rondel_tensor tensor = fixture_tensor(other, other);
    rondel_options options = fixture_options(NULL);
    rondel_request *ordered = NULL, *named;
    scenario s;

    begin(&s);
    if (s.fixture.rank == 0)
        ordered = start_sum(&s, NULL);
    CHECK_OK(rondel_allreduce_async(s.fixture.world, "named", &tensor, 1,
                                    RONDEL_MAX, &options, &named));
    rondel_wait_for(named, 20 * RONDEL_MS);
    fixture_barrier();
    finish(ordered ? ordered : start_sum(&s, NULL));
    finish(named);
    CHECK_FILLED(s.output, fixture_sum(&s.fixture));
    CHECK_FILLED(other, 10);
    end(&s);
    CU(cuMemFree(other));
}

/* Rank 1 has seen its call succeed, and shuts down before the others make it.
 */
static void a_shutdown_does_not_cancel_a_launched_call(void)
{
    rondel_request *request = NULL;
    scenario s;

    begin(&s);
    if (s.fixture.rank == 1 && is_nccl()) {
        request = start_sum(&s, NULL);
        CHECK_OK(rondel_wait_stream(request, s.stream));
    }
    fixture_barrier();
    if (request)
        CHECK_OK(rondel_stop(s.fixture.engine));
    finish(request ? request : start_sum(&s, NULL));
    CHECK_FILLED(s.output, fixture_sum(&s.fixture));
    end(&s);
}

/* ---- Faults ---- */

/* On nccl the group ends, and on the other paths nothing was launched. */
static void expect_mismatch(scenario *s, rondel_request *request,
                            const char *culprit)
{
    expect_failure(request, culprit);
    if (is_nccl()) {
        CHECK(rondel_barrier(s->fixture.world, NULL) < 0, "the group lives on");
        CHECK_CONTAINS(rondel_last_error(), culprit);
    } else {
        CHECK_FILLED(s->output, 0);
        fixture_check_usable(&s->fixture);
    }
    CU(cuStreamSynchronize(s->stream));
    end(s);
}

static void another_shape_is_reported_with_its_rank(void)
{
    const int64_t shorter = 17;
    scenario s;

    begin(&s);
    if (s.fixture.rank == 1)
        s.tensor.shape = &shorter;
    expect_mismatch(&s, start_sum(&s, NULL),
                    "rank 1 passed allreduce(sum) of int32[17]");
}

/* Here every rank launches, and the kernels even succeed. */
static void another_name_is_reported_with_its_rank(void)
{
    scenario s;

    begin(&s);
    expect_mismatch(&s, start_sum(&s, s.fixture.rank == 1 ? "bias" : "weight"),
                    "rank 1 passed allreduce(sum) of int32[3000] in CUDA "
                    "memory, ordered, named \"bias\"");
}

static void a_refusal_is_reported_with_its_rank(void)
{
    scenario s;

    begin(&s);
    if (s.fixture.rank == 1)
        s.options.refusal = "a test";
    expect_mismatch(&s, start_sum(&s, "weight"),
                    "rank 1 refused the call: a test");
}

static void a_rank_that_has_joined_fails_the_call(void)
{
    scenario s;

    begin(&s);
    if (s.fixture.rank != 1)
        expect_failure(start_sum(&s, NULL), "1 of the ranks has joined");
    CHECK((rondel_join(s.fixture.world, NULL) < 0) == is_nccl(), "%s",
          rondel_last_error());
    end(&s);
}

static void a_rank_that_shuts_down_releases_the_kernels(void)
{
    rondel_request *request = NULL;
    scenario s;

    begin(&s);
    if (s.fixture.rank != 1)
        request = start_sum(&s, NULL);
    fixture_barrier();
    if (request)
        expect_failure(request, "rank 1 has shut down");
    else
        CHECK_OK(rondel_stop(s.fixture.engine));
    CU(cuStreamSynchronize(s.stream));
    end(&s);
}

/* ---- Graphs ---- */

static rondel_status capture_sum(scenario *s, CUgraph *graph)
{
    rondel_request *request;
    rondel_status status;

    CU(cuStreamBeginCapture(s->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    request = start_sum(s, NULL);
    status = rondel_wait_stream(request, s->stream);
    CU(cuStreamEndCapture(s->stream, graph));
    CHECK_STATUS(rondel_wait(request), status);
    rondel_release(request);
    return status;
}

static void CUDA_CB delay(void *unused)
{
    (void)unused;
    usleep(100000);
}

/* The engine shuts down while the graph exists, for which NCCL's abort waits,
 * and while rank 0's GPU has yet to run the last replay. */
static void replay_and_end(scenario *s, CUgraph graph, uint32_t ranks)
{
    CUgraphExec executable;

    CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK_FILLED(s->output, 0);
    for (uint32_t step = 1; step <= 3; step++) {
        CU(cuMemsetD32Async(s->input, step, TENSOR_WORDS, s->stream));
        if (step == 3 && s->fixture.rank == 0)
            CU(cuLaunchHostFunc(s->stream, delay, NULL));
        CU(cuGraphLaunch(executable, s->stream));
        if (step == 3) {
            fixture_barrier();
            CHECK_OK(rondel_shutdown(s->fixture.engine));
        }
        CU(cuStreamSynchronize(s->stream));
        CHECK_FILLED(s->output, step * ranks);
    }
    CU(cuGraphExecDestroy(executable));
    CU(cuGraphDestroy(graph));
    fixture_check_leaks(&s->fixture);
    free_tensors(s);
}

static void a_graph_replays_a_call_on_nccl(void)
{
    CUgraph graph;
    scenario s;

    begin(&s);
    s.is_adasum = true;
    s.tensor.dtype = RONDEL_FLOAT32;
    CHECK_STATUS(capture_sum(&s, &graph), RONDEL_ERR_UNSUPPORTED);
    CHECK_CONTAINS(rondel_last_error(), "cannot capture this call: Adasum");
    CU(cuGraphDestroy(graph));
    s.is_adasum = false;
    s.tensor.dtype = RONDEL_INT16;
    CHECK_STATUS(capture_sum(&s, &graph), RONDEL_ERR_UNSUPPORTED);
    CHECK_CONTAINS(rondel_last_error(),
                   is_nccl() ? "must have run once" : "needs the nccl path");
    CU(cuGraphDestroy(graph));
    if (is_nccl()) {
        /* Every rank refused, so the group is still usable. */
        s.tensor.dtype = RONDEL_INT32;
        CHECK_OK(capture_sum(&s, &graph));
        replay_and_end(&s, graph, (uint32_t)s.fixture.size);
    } else {
        end(&s);
    }
}

static void a_graph_replays_a_lone_ranks_call_on_any_path(void)
{
    CUgraph graph;
    scenario s;

    begin(&s);
    CHECK_OK(rondel_group_create(s.fixture.engine, &s.fixture.rank, 1,
                                 &s.fixture.world));
    CHECK_OK(capture_sum(&s, &graph));
    fixture_barrier();
    replay_and_end(&s, graph, 1);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_collective_gives_what_the_host_gives),
        TEST(a_repeat_is_launched_before_the_peers_make_it),
        TEST(the_host_runs_ahead_of_the_gpu),
        TEST(a_named_call_cannot_overtake_an_early_one),
        TEST(a_shutdown_does_not_cancel_a_launched_call),
        TEST(a_graph_replays_a_call_on_nccl),
        TEST(a_graph_replays_a_lone_ranks_call_on_any_path),
        TEST(another_shape_is_reported_with_its_rank),
        TEST(another_name_is_reported_with_its_rank),
        TEST(a_refusal_is_reported_with_its_rank),
        TEST(a_rank_that_has_joined_fails_the_call),
        TEST(a_rank_that_shuts_down_releases_the_kernels),
        {0}};

    setenv("RONDEL_GPU_ROUND_ONCE", "0", 1);
    return fixture_main("ordered calls", tests, argc, argv);
}
