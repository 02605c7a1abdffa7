/*
 * A batch is one round, which runs the whole schedule on the exchange stream in
 * buffers of its own. The factors never leave the GPU. Windows move by NCCL on
 * that path, and through host memory on the others.
 */
#include "ops/cuda/paths/adasum.h"

#include "ops/adasum/schedule.h"

#include <stdlib.h>

/* After this many moves by NCCL it lets the GPU catch up. Otherwise a large
 * batch would fill the stream, and make the progress owner wait. */
enum { MOST_QUEUED_MOVES = 32 };

typedef enum move_phase {
    MOVE_IDLE,
    MOVE_AWAITING_GPU,
    MOVE_RUNNING
} move_phase;

struct rondel_gpu_adasum {
    rondel_adasum schedule;
    rondel_adasum_args args; /* `a` is the start of the device memory */
    rondel_pinned staging;
    CUevent event; /* the running round's */
    move_phase phase;
    unsigned queued_moves;
    uint8_t is_member[];
};

static rondel_gpu_stream stream_of(const rondel_adasum *schedule)
{
    return rondel__exchange_stream(schedule->owner);
}

static rondel_gpu_adasum *state_of(const rondel_adasum *schedule)
{
    return ((rondel_cuda *)schedule->owner)->adasum;
}

/* ---- Arithmetic ---- */

static void copy_pieces(rondel_adasum *schedule, rondel_gpu_kernel kernel,
                        double scale, bool loads, bool in_outputs)
{
    rondel_move_list moves = {stream_of(schedule), kernel, .args.scale = scale};

    if (!schedule->batch->reduction.compression)
        moves.kernel = RONDEL_GPU_copy;
    for (size_t i = 0; i < schedule->piece_count; i++) {
        const rondel_adasum_piece *piece = &schedule->pieces[i];
        uint64_t tensor = rondel__adasum_address(schedule, piece, in_outputs);
        uint64_t own = state_of(schedule)->args.a +
                       rondel__adasum_bytes(schedule, piece->offset);

        rondel__move_list_add(
            &moves, loads ? tensor : own, loads ? own : tensor,
            (uint32_t)rondel__adasum_bytes(schedule, piece->count));
    }
    rondel__move_list_flush(&moves);
}

/* One memset writes the zeros after all pieces. */
static void load(rondel_adasum *schedule, bool from_outputs, double scale)
{
    if (schedule->piece_count > 1 || schedule->count > schedule->pieces->count)
        rondel__stream_memset(stream_of(schedule), state_of(schedule)->args.a,
                              0,
                              rondel__adasum_bytes(schedule, schedule->count));
    copy_pieces(schedule,
                schedule->dtype == RONDEL_FLOAT16 ? RONDEL_GPU_narrow_float16
                                                  : RONDEL_GPU_narrow_bfloat16,
                scale, true, from_outputs);
}

static void store(rondel_adasum *schedule, double scale)
{
    copy_pieces(schedule,
                schedule->dtype == RONDEL_FLOAT16 ? RONDEL_GPU_widen_float16
                                                  : RONDEL_GPU_widen_bfloat16,
                scale, false, true);
}

static void scale_own(rondel_adasum *schedule, double scale)
{
    uint64_t own = state_of(schedule)->args.a;
    size_t bytes = rondel__adasum_bytes(schedule, schedule->count);
    rondel_reduce_args args = {.prescale = scale,
                               .postscale = 1,
                               .op = RONDEL_SUM,
                               .ranks = 1,
                               .divisor = 1,
                               .words = (uint32_t)(bytes / RONDEL_WORD_BYTES),
                               .to = own,
                               .from = {own}};

    rondel__stream_reduce(stream_of(schedule), schedule->dtype, &args);
}

static rondel_adasum_args *describe_window(const rondel_adasum *schedule)
{
    rondel_adasum_args *args = &state_of(schedule)->args;

    args->piece_count = 0;
    args->continues = schedule->pieces->start > 0;
    for (size_t i = 0; i < schedule->piece_count; i++)
        rondel__adasum_args_add(
            args, rondel__adasum_padded(schedule->pieces[i].count));
    return args;
}

static void dot(rondel_adasum *schedule)
{
    rondel__stream_adasum_dot(stream_of(schedule), schedule->dtype,
                              describe_window(schedule));
}

static void combine(rondel_adasum *schedule)
{
    rondel__stream_adasum_combine(stream_of(schedule), schedule->dtype,
                                  describe_window(schedule));
}

/* ---- Moving a window ---- */

static bool sends(const rondel_adasum *schedule)
{
    return schedule->broadcasting ? schedule->rank == schedule->root
                                  : schedule->to >= 0;
}

static bool receives(const rondel_adasum *schedule)
{
    return schedule->broadcasting ? schedule->member > 0 : schedule->from >= 0;
}

/* Returns true once the GPU has done all that was queued before the move. */
static bool await_gpu(rondel_gpu_adasum *self)
{
    rondel_gpu_stream stream = stream_of(&self->schedule);

    if (self->phase == MOVE_IDLE)
        rondel__stream_record(stream, self->event);
    self->phase = MOVE_AWAITING_GPU;
    return rondel__stream_query(stream, self->event);
}

/* Even a rank that only receives waits first, for its last upload. */
static rondel_progress move_through_host(rondel_adasum *schedule)
{
    rondel_gpu_adasum *self = state_of(schedule);
    size_t bytes = rondel__adasum_bytes(schedule, schedule->count);
    char *staging = self->staging.data;
    rondel_progress progress;

    if (self->phase == MOVE_IDLE && sends(schedule))
        rondel__stream_download(stream_of(schedule), staging, self->args.a,
                                bytes);
    if (self->phase != MOVE_RUNNING && !await_gpu(self))
        return RONDEL_POLLING;
    progress = rondel__adasum_move_on_host(schedule, staging, staging);
    self->phase = progress == RONDEL_DONE ? MOVE_IDLE : MOVE_RUNNING;
    if (progress == RONDEL_DONE && receives(schedule))
        rondel__stream_upload(stream_of(schedule),
                              schedule->broadcasting ? self->args.a
                                                     : self->args.b,
                              staging, bytes);
    return progress;
}

static rondel_nccl_call nccl_call(const rondel_gpu_adasum *self)
{
    const rondel_adasum *schedule = &self->schedule;
    size_t bytes = rondel__adasum_bytes(schedule, schedule->count);

    if (schedule->broadcasting)
        return (rondel_nccl_call){RONDEL_NCCL_BROADCAST, schedule->root,
                                  self->args.a, self->args.a, bytes};
    if (sends(schedule))
        return (rondel_nccl_call){RONDEL_NCCL_SEND, schedule->to, self->args.a,
                                  .count = bytes};
    return (rondel_nccl_call){RONDEL_NCCL_RECEIVE, schedule->from,
                              .output = self->args.b, bytes};
}

/* See start() in nccl_rounds.c for why it may need a job. */
static rondel_status launch_move(rondel_cuda *cuda)
{
    rondel_nccl_launch launch = {
        .type = RONDEL_NCCL_UINT8,
        .needs_job = rondel__cuda_world(cuda)->groups_and_pairs > 0};

    rondel__nccl_launch_add(&launch, nccl_call(cuda->adasum));
    return rondel__communicator_launch(cuda->communicator, &launch,
                                       rondel__exchange_stream(cuda).handle);
}

static rondel_progress move_by_nccl(rondel_adasum *schedule)
{
    rondel_cuda *cuda = schedule->owner;
    rondel_gpu_adasum *self = cuda->adasum;
    rondel_status status;

    if (!schedule->broadcasting && !sends(schedule) && !receives(schedule))
        return RONDEL_DONE;
    if (self->queued_moves == MOST_QUEUED_MOVES) {
        if (!await_gpu(self))
            return RONDEL_POLLING;
        self->queued_moves = 0;
    }
    status = self->phase == MOVE_RUNNING
                 ? rondel__communicator_poll(cuda->communicator)
                 : launch_move(cuda);
    self->phase = status == RONDEL_PENDING ? MOVE_RUNNING : MOVE_IDLE;
    if (status == RONDEL_PENDING)
        return RONDEL_POLLING;
    self->queued_moves++;
    cuda->status = status;
    return status == RONDEL_OK ? RONDEL_DONE : RONDEL_BROKEN;
}

static rondel_progress move(rondel_adasum *schedule)
{
    const rondel_cuda *cuda = schedule->owner;

    return (cuda->communicator ? move_by_nccl : move_through_host)(schedule);
}

static const rondel_adasum_steps steps = {load, store, scale_own,
                                          move, dot,   combine};

/* ---- Memory ---- */

static rondel_status allocate_buffers(rondel_cuda *cuda)
{
    rondel_gpu_adasum *self = cuda->adasum;
    rondel_adasum_args *args = &self->args;
    size_t window = self->schedule.window_bytes;
    size_t blocks =
        window / sizeof(uint16_t) / RONDEL_ADASUM_BLOCK + RONDEL_ADASUM_PIECES;
    size_t dots = 2 * window + blocks * sizeof(rondel_adasum_dots);
    size_t factors = dots + RONDEL_ADASUM_PIECES * sizeof(rondel_adasum_dots);
    size_t bytes =
        factors + RONDEL_ADASUM_PIECES * sizeof(rondel_adasum_factors);
    CUdeviceptr memory;
    rondel_status status = RONDEL_CU(&cuda->driver, cuMemAlloc, &memory, bytes);

    if (status != RONDEL_OK)
        return rondel__fail(status, "no %zu bytes for Adasum's buffers: %s",
                            bytes, rondel_last_error());
    *args = (rondel_adasum_args){.a = memory,
                                 .b = memory + window,
                                 .block_dots = memory + 2 * window,
                                 .dots = memory + dots,
                                 .factors = memory + factors};
    return cuda->communicator
               ? RONDEL_OK
               : rondel__pinned_open(&self->staging, cuda, window);
}

/* This runs on the worker. */
static rondel_status allocate(void *arg)
{
    rondel_cuda *cuda = arg;
    rondel_gpu_adasum *self = calloc(1, sizeof *self + (size_t)cuda->size);
    rondel_status status;

    if (!self)
        return rondel__no_memory("Adasum");
    self->schedule =
        (rondel_adasum){.steps = &steps,
                        .owner = cuda,
                        .host = &cuda->host,
                        .rank = cuda->rank,
                        .window_bytes = rondel__adasum_window_bytes(
                            cuda->buffers.staging_bytes),
                        .is_member = self->is_member};
    cuda->adasum = self;
    status = rondel__gpu_enter(&cuda->gpu);
    if (status != RONDEL_OK)
        return status;
    status = allocate_buffers(cuda);
    rondel__gpu_leave(&cuda->gpu);
    return status;
}

void rondel__gpu_adasum_close(rondel_cuda *cuda)
{
    rondel_gpu_adasum *self = cuda->adasum;

    if (self && !cuda->stuck) {
        rondel__pinned_close(&self->staging, cuda);
        if (self->args.a)
            cuda->driver.cuMemFree(self->args.a);
    }
    free(self);
    cuda->adasum = NULL;
}

/* ---- The round ---- */

static rondel_progress begin(rondel_cuda *cuda, rondel_round *round)
{
    if ((cuda->worker.work || !cuda->adasum) &&
        !rondel__worker_run(&cuda->worker, allocate, cuda, &cuda->status))
        return RONDEL_POLLING;
    if (cuda->status != RONDEL_OK)
        return RONDEL_BROKEN;
    cuda->adasum->event = round->downloaded;
    rondel__adasum_start(&cuda->adasum->schedule, cuda->splitter.batch);
    rondel__timer_begin(round->timer, rondel__exchange_stream(cuda), "adasum");
    return RONDEL_DONE;
}

static rondel_progress run(rondel_cuda *cuda, rondel_round *round)
{
    rondel_progress progress =
        rondel__adasum_poll(&cuda->adasum->schedule, &cuda->status);

    if (progress == RONDEL_DONE)
        rondel__timer_end(round->timer, rondel__exchange_stream(cuda));
    return progress;
}

void rondel__gpu_adasum_plan(rondel_cuda *cuda)
{
    static const rondel_gpu_algorithm algorithm = {.steps = {begin, run},
                                                   .whole = true};
    rondel_splitter *splitter = &cuda->splitter;

    splitter->plan =
        (rondel_gpu_plan){.collective = RONDEL_ALLREDUCE,
                          .traits = rondel__traits(RONDEL_ALLREDUCE),
                          .wire = splitter->batch->reduction,
                          .algorithm = &algorithm,
                          .shards = 1,
                          .unpack = RONDEL_GPU_copy};
    splitter->state = RONDEL_SPLITTER_SPLITTING;
    splitter->offset = 0;
}
