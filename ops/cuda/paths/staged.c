/* The path that works anywhere: each round is copied to pinned memory, goes the
 * way of host tensors, and is copied back. */
#include "ops/cuda/driver/state.h"

/* ---- Rounds ---- */

void rondel__staged_download(rondel_cuda *cuda, rondel_round *round,
                             CUdeviceptr from, size_t bytes)
{
    rondel_queue queue = rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE);

    if (bytes > 0) {
        rondel__stopwatch_begin(&round->stopwatch, queue, "download");
        rondel__queue_download(queue, round->staging, from, bytes);
        rondel__stopwatch_end(&round->stopwatch, queue);
    }
    rondel__queue_record(queue, round->downloaded);
}

void rondel__staged_upload(rondel_round *round, rondel_queue queue,
                           CUdeviceptr to, const char *from, size_t bytes)
{
    rondel__stopwatch_begin(&round->stopwatch, queue, "upload");
    rondel__queue_upload(queue, to, from, bytes);
    rondel__stopwatch_end(&round->stopwatch, queue);
}

rondel_progress rondel__staged_await_download(rondel_cuda *cuda,
                                              rondel_round *round)
{
    return rondel__queue_reached(
               rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
               round->downloaded)
               ? RONDEL_DONE
               : RONDEL_POLLING;
}

rondel_progress rondel__staged_await_haul(rondel_cuda *cuda,
                                          rondel_round *round)
{
    (void)round;
    return rondel__haul_poll(&cuda->haul, &cuda->status);
}

/* Staging memory is laid out as the buffer is. Without flows, results take the
 * place of the inputs. */
static uint32_t result_offset(const rondel_cuda *cuda,
                              const rondel_round *round, int from)
{
    if (round->route.inboxes == 0)
        return 0;
    return rondel__round_inbox(round, cuda->size,
                               round->route.traits->stacks ? from : 0);
}

static CUdeviceptr result(const rondel_cuda *cuda, const rondel_round *round,
                          int from)
{
    return round->buffer + result_offset(cuda, round, from);
}

static rondel_progress download(rondel_cuda *cuda, rondel_round *round)
{
    rondel__staged_download(
        cuda, round, round->buffer,
        round->sends ? rondel__round_inbox(round, cuda->size, 0) : 0);
    return RONDEL_DONE;
}

static rondel_span span_of(const rondel_cuda *cuda, const rondel_round *round,
                           int from, int to, uint32_t bytes)
{
    rondel_span span = {.count = bytes /
                                 rondel_dtype_bytes(round->route.wire.dtype)};

    if (from == cuda->rank)
        span.input = round->staging + rondel__round_outbox(round, to);
    if (to == cuda->rank && round->parcel_count > 0)
        span.output = round->staging + result_offset(cuda, round, from);
    return span;
}

static rondel_progress load_haul(rondel_cuda *cuda, rondel_round *round)
{
    const rondel_gpu_route *route = &round->route;
    rondel_haul *haul = &cuda->haul;
    int own = cuda->rank;

    rondel__haul_begin(haul, route->collective, &route->wire, route->root,
                       span_of(cuda, round, own, own, round->window_bytes));
    for (int rank = 0; route->traits->divides && rank < cuda->size; rank++)
        rondel__haul_share(
            haul, rank, span_of(cuda, round, own, rank, round->shares[rank]));
    for (int rank = 0; route->traits->stacks && rank < cuda->size; rank++)
        rondel__haul_slice(
            haul, rank, span_of(cuda, round, rank, own, round->slices[rank]));
    return RONDEL_DONE;
}

/* Not on the exchange's stream, where later rounds' downloads are. */
static rondel_progress upload(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t offset = result_offset(cuda, round, 0);

    if (round->parcel_count > 0)
        rondel__staged_upload(
            round, rondel__cuda_queue(cuda, RONDEL_STAGE_UNPACK),
            round->buffer + offset, round->staging + offset,
            rondel__max(round->route.inboxes, 1) * round->window_bytes);
    return RONDEL_DONE;
}

static const rondel_scheme through_host = {
    .prepare = download,
    .steps = {rondel__staged_await_download, load_haul,
              rondel__staged_await_haul, upload},
    .result = result};

static void plan(const rondel_cuda *cuda, rondel_gpu_route *route)
{
    route->scheme = &through_host;
    route->room_bytes = cuda->buffers.staging_bytes;
    route->inboxes =
        route->traits->stacks ? (uint32_t)cuda->size : route->traits->divides;
}

/* ---- Set-up ---- */

bool rondel__staged_allocate(rondel_cuda *cuda)
{
    cuda->status = rondel__buffers_add_staging(cuda);
    return true;
}

/* Take this rank's mark to the host and back. */
static bool start_self_test(rondel_cuda *cuda)
{
    rondel_queue queue = rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE);
    char *staging = cuda->buffers.rounds[0].staging;
    CUdeviceptr memory = cuda->buffers.memory;

    rondel__self_test_begin(cuda, rondel__self_test_mark(cuda->rank));
    rondel__queue_download(queue, staging,
                           rondel__self_test_source(cuda, memory),
                           RONDEL_WORD_BYTES);
    rondel__queue_upload(queue, memory, staging, RONDEL_WORD_BYTES);
    return true;
}

static rondel_setup_step *const setup[] = {
    rondel__staged_allocate, start_self_test, rondel__self_test_fetch,
    rondel__self_test_judge, NULL};

const rondel_device_path rondel__gpu_staged = {.name = "staged",
                                               .setup = setup,
                                               .setup_count =
                                                   RONDEL_COUNT_OF(setup),
                                               .plan = plan};
