/* The path that works anywhere. It copies each round to pinned memory, runs the
 * collective on the host back end, and copies the result back. */
#include "ops/cuda/paths/paths.h"
#include "ops/cuda/paths/quantized.h"

/* ---- Rounds ---- */

void rondel__staged_download(rondel_cuda *cuda, rondel_round *round, char *to,
                             CUdeviceptr from, size_t bytes)
{
    rondel_gpu_stream stream = rondel__exchange_stream(cuda);

    if (bytes > 0) {
        rondel__timer_begin(round->timer, stream, "download");
        rondel__stream_download(stream, to, from, bytes);
        rondel__timer_end(round->timer, stream);
    }
    rondel__stream_record(stream, round->downloaded);
}

void rondel__staged_upload(rondel_round *round, rondel_gpu_stream stream,
                           CUdeviceptr to, const char *from, size_t bytes)
{
    rondel__timer_begin(round->timer, stream, "upload");
    rondel__stream_upload(stream, to, from, bytes);
    rondel__timer_end(round->timer, stream);
}

rondel_progress rondel__staged_await_download(rondel_cuda *cuda,
                                              rondel_round *round)
{
    return rondel__stream_query(rondel__exchange_stream(cuda),
                                round->downloaded)
               ? RONDEL_DONE
               : RONDEL_POLLING;
}

rondel_progress rondel__staged_await_host(rondel_cuda *cuda,
                                          rondel_round *round)
{
    (void)round;
    return rondel__host_collective_poll(&cuda->host, &cuda->status);
}

/* Staging memory is laid out as the buffer is. Without flows, results take the
 * place of the inputs. */
static uint32_t result_offset(const rondel_cuda *cuda,
                              const rondel_round *round, int from)
{
    if (round->plan.inboxes == 0)
        return 0;
    return rondel__round_inbox(round, cuda->size,
                               round->plan.traits->stacks ? from : 0);
}

static CUdeviceptr result(const rondel_cuda *cuda, const rondel_round *round,
                          int from)
{
    return round->buffer + result_offset(cuda, round, from);
}

static rondel_progress download(rondel_cuda *cuda, rondel_round *round)
{
    rondel__staged_download(
        cuda, round, round->staging, round->buffer,
        round->sends ? rondel__round_inbox(round, cuda->size, 0) : 0);
    return RONDEL_DONE;
}

static rondel_span span_of(const rondel_cuda *cuda, const rondel_round *round,
                           int from, int to, uint32_t bytes)
{
    rondel_span span = {.count =
                            bytes / rondel_dtype_bytes(round->plan.wire.dtype)};

    if (from == cuda->rank)
        span.input = round->staging + rondel__round_outbox(round, to);
    if (to == cuda->rank && round->piece_count > 0)
        span.output = round->staging + result_offset(cuda, round, from);
    return span;
}

static rondel_progress begin_host_collective(rondel_cuda *cuda,
                                             rondel_round *round)
{
    const rondel_gpu_plan *plan = &round->plan;
    rondel_host_collective *host = &cuda->host;
    int own = cuda->rank;

    rondel__host_collective_begin(
        host, plan->collective, &plan->wire, plan->root,
        span_of(cuda, round, own, own, round->window_bytes));
    for (int rank = 0; plan->traits->divides && rank < cuda->size; rank++)
        rondel__host_collective_share(
            host, rank, span_of(cuda, round, own, rank, round->shares[rank]));
    for (int rank = 0; plan->traits->stacks && rank < cuda->size; rank++)
        rondel__host_collective_slice(
            host, rank, span_of(cuda, round, rank, own, round->slices[rank]));
    return RONDEL_DONE;
}

/* This avoids the exchange stream, which has the downloads of later rounds. */
static rondel_progress upload(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t offset = result_offset(cuda, round, 0);

    if (round->piece_count > 0)
        rondel__staged_upload(
            round, rondel__cuda_stream(cuda, RONDEL_STAGE_UNPACK),
            round->buffer + offset, round->staging + offset,
            rondel__max(round->plan.inboxes, 1) * round->window_bytes);
    return RONDEL_DONE;
}

static const rondel_gpu_algorithm through_host = {
    .prepare = download,
    .steps = {rondel__staged_await_download, begin_host_collective,
              rondel__staged_await_host, upload},
    .result = result};

/* ---- Quantized rounds ---- */

/* Returns the range from the phase's first byte to its last. */
static rondel_buffer_range extent_of(const rondel_cuda *cuda,
                                     const rondel_round *round, bool sent)
{
    uint32_t start = UINT32_MAX, end = 0;

    for (int peer = 0; peer < cuda->size; peer++) {
        rondel_phase_messages both =
            rondel__quantized_messages(cuda, round, peer);
        rondel_buffer_range range = sent ? both.sent : both.received;

        if (range.bytes == 0)
            continue;
        start = (uint32_t)rondel__min(start, range.offset);
        end = (uint32_t)rondel__max(end, range.offset + range.bytes);
    }
    return end > 0 ? (rondel_buffer_range){start, end - start}
                   : (rondel_buffer_range){0};
}

static rondel_progress download_phase(rondel_cuda *cuda, rondel_round *round)
{
    rondel_buffer_range sent = extent_of(cuda, round, true);

    rondel__staged_download(cuda, round, round->staging + sent.offset,
                            round->buffer + sent.offset, sent.bytes);
    return RONDEL_DONE;
}

static rondel_progress begin_host_phase(rondel_cuda *cuda, rondel_round *round)
{
    rondel_reduction bytes = rondel__no_reduction();

    rondel__host_collective_begin(
        &cuda->host, RONDEL_ALLTOALL, &bytes, 0,
        (rondel_span){.count = round->plan.usable_bytes});
    for (int peer = 0; peer < cuda->size; peer++) {
        rondel_phase_messages both =
            rondel__quantized_messages(cuda, round, peer);
        rondel_span span = {round->staging + both.sent.offset,
                            round->staging + both.received.offset,
                            .count = both.sent.bytes};

        rondel__host_collective_share(&cuda->host, peer, span);
        span.count = both.received.bytes;
        rondel__host_collective_slice(&cuda->host, peer, span);
    }
    return RONDEL_DONE;
}

/* Whatever lies between the messages is unused, or has just been downloaded. */
static rondel_progress upload_phase(rondel_cuda *cuda, rondel_round *round)
{
    rondel_buffer_range received = extent_of(cuda, round, false);

    if (received.bytes > 0)
        rondel__staged_upload(round, rondel__exchange_stream(cuda),
                              round->buffer + received.offset,
                              round->staging + received.offset, received.bytes);
    return RONDEL_DONE;
}

static const rondel_gpu_algorithm quantized = {
    .steps = {rondel__quantized_begin_phase, download_phase,
              rondel__staged_await_download, begin_host_phase,
              rondel__staged_await_host, upload_phase,
              rondel__quantized_end_phase},
    .result = rondel__quantized_result,
    .pack = rondel__quantized_pack};

static void choose_algorithm(const rondel_cuda *cuda, rondel_gpu_plan *plan)
{
    plan->usable_bytes = cuda->buffers.staging_bytes;
    if (rondel__is_quantized(cuda, cuda->splitter.batch)) {
        rondel__quantized_plan(cuda, plan, &quantized);
        return;
    }
    plan->algorithm = &through_host;
    plan->inboxes =
        plan->traits->stacks ? (uint32_t)cuda->size : plan->traits->divides;
}

/* ---- Set-up ---- */

/* Copies this rank's pattern to the host and back. */
static rondel_status start_self_test(rondel_cuda *cuda)
{
    rondel_gpu_stream stream = rondel__exchange_stream(cuda);
    char *staging = cuda->buffers.rounds[0].staging;
    CUdeviceptr memory = cuda->buffers.memory;

    rondel__self_test_begin(cuda, rondel__self_test_pattern(cuda->rank));
    rondel__stream_download(stream, staging,
                            rondel__self_test_source(cuda, memory),
                            RONDEL_WORD_BYTES);
    rondel__stream_upload(stream, memory, staging, RONDEL_WORD_BYTES);
    return RONDEL_OK;
}

static rondel_setup_step *const setup[] = {rondel__buffers_allocate,
                                           RONDEL_KERNEL_SELF_TEST,
                                           rondel__buffers_add_staging,
                                           start_self_test,
                                           rondel__self_test_fetch,
                                           rondel__self_test_verify,
                                           NULL};

const rondel_device_path rondel__gpu_staged = {
    .name = "staged",
    .setup = setup,
    .setup_count = RONDEL_COUNT_OF(setup),
    .choose_algorithm = choose_algorithm,
};
