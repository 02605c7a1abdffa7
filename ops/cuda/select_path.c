/*
 * Selects the group's path, at its first device batch.
 *
 * The ranks set up their buffers, and then try the paths in turn. Every few
 * steps they allgather their rondel_peer_info on the host. They also do so
 * while a step takes long, since it may be waiting for a rank that has failed.
 */
#include "core/util/clock.h"
#include "ops/cuda/paths/paths.h"
#include "ops/cuda/select.h"

#include <stdio.h>

#define EXCHANGE_INTERVAL_NS (20 * RONDEL_MS)

/* ---- What every path needs ---- */

static rondel_status bind_thread(rondel_cuda *cuda)
{
    rondel__gpu_affinity_bind_thread(cuda->params.topology, cuda->near_cpus,
                                     cuda->params.ctx->settings->affinity,
                                     *cuda->params.thread);
    return RONDEL_OK;
}

/* Filling the buffers also initialises the padding between tensors. */
static rondel_status start_self_test(rondel_cuda *cuda)
{
    const rondel_buffers *buffers = &cuda->buffers;
    uint32_t pattern = rondel__self_test_pattern(cuda->rank);

    rondel__stream_memset(rondel__exchange_stream(cuda), buffers->memory,
                          pattern, RONDEL_GPU_DEPTH * buffers->buffer_bytes);
    rondel__self_test_begin(cuda, pattern);
    rondel__self_test_sum(cuda, &buffers->memory, 1);
    return RONDEL_OK;
}

static rondel_setup_step *const common_setup[] = {
    rondel__buffers_open,     bind_thread,
    start_self_test,          rondel__self_test_fetch,
    rondel__self_test_verify, NULL};

static const rondel_device_path common = {
    .setup = common_setup, .setup_count = RONDEL_COUNT_OF(common_setup)};

/* ---- Candidates ---- */

static const rondel_device_path *const candidates[] = {
    /* The set-up that all paths share goes first, like a path of its own. */
    [RONDEL_GPU_AUTO] = &common,
    [RONDEL_GPU_NCCL] = &rondel__gpu_nccl,
    [RONDEL_GPU_IPC] = &rondel__gpu_ipc,
    [RONDEL_GPU_STAGED] = &rondel__gpu_staged};

const rondel_device_path *rondel__candidate_path(const rondel_cuda *cuda)
{
    return candidates[cuda->selection.candidate];
}

/* Only the world group can use NCCL. */
static size_t first_choice(const rondel_cuda *cuda)
{
    size_t choice = cuda->params.ctx->settings->gpu;

    if (choice == RONDEL_GPU_AUTO)
        choice = cuda->size > 1 ? RONDEL_GPU_NCCL : RONDEL_GPU_IPC;
    return choice == RONDEL_GPU_NCCL && cuda->params.world ? RONDEL_GPU_IPC
                                                           : choice;
}

static void accept_candidate(rondel_cuda *cuda)
{
    const rondel_device_path *path = rondel__candidate_path(cuda);

    cuda->selection.step = 0;
    if (path == &common) {
        cuda->selection.candidate = first_choice(cuda);
        return;
    }
    cuda->path = path;
    if (cuda->rank == 0)
        rondel__log(cuda->params.ctx->log, RONDEL_LOG_INFO,
                    "device tensors take the %s path%s", path->name,
                    cuda->params.world ? " in a group" : "");
}

static rondel_progress reject_candidate(rondel_cuda *cuda, int failed_rank,
                                        rondel_status *status)
{
    const rondel_backend_context *ctx = cuda->params.ctx;
    rondel_path_selection *selection = &cuda->selection;
    const rondel_device_path *path = rondel__candidate_path(cuda);
    const rondel_peer_info *info = &cuda->peers[failed_rank];
    int rank = ctx->placement->world_rank[failed_rank];

    rondel__cuda_undo(cuda, path->abort);
    rondel__cuda_undo(cuda, path->detach);
    selection->step = 0;
    if (path == &common || path == &rondel__gpu_staged) {
        selection->candidate = RONDEL_GPU_AUTO;
        *status =
            rondel__fail(info->status, "rank %d cannot set up its GPU: %s",
                         rank, info->message);
        return RONDEL_REFUSED;
    }
    selection->candidate++;
    if (cuda->rank == 0)
        rondel__log(ctx->log, RONDEL_LOG_WARNING,
                    "device tensors cannot take the %s path, so the %s path is "
                    "next (RONDEL_GPU): rank %d: %s",
                    path->name, rondel__candidate_path(cuda)->name, rank,
                    info->message);
    return RONDEL_MOVED;
}

/* ---- Exchange of peer info ---- */

static void start_exchange(rondel_cuda *cuda, rondel_status status)
{
    const rondel_reduction no_reduction = rondel__no_reduction();
    rondel_path_selection *selection = &cuda->selection;
    rondel_peer_info *own = &cuda->peers[cuda->rank];

    own->status = status;
    snprintf(own->message, sizeof own->message, "%s",
             status < RONDEL_OK ? rondel_last_error() : "");
    rondel__host_collective_begin(&cuda->host, RONDEL_ALLGATHER, &no_reduction,
                                  0, (rondel_span){.count = sizeof *own});
    for (int rank = 0; rank < cuda->size; rank++)
        rondel__host_collective_slice(
            &cuda->host, rank,
            (rondel_span){rank == cuda->rank ? own : NULL, &cuda->peers[rank],
                          sizeof *own, NULL});
    selection->exchanging = true;
    selection->exchange_at_ns = 0;
}

static rondel_progress finish_exchange(rondel_cuda *cuda, rondel_status *status)
{
    rondel_path_selection *selection = &cuda->selection;
    bool complete = true;

    selection->exchanging = false;
    for (int rank = 0; rank < cuda->size; rank++) {
        if (cuda->peers[rank].status < RONDEL_OK)
            return reject_candidate(cuda, rank, status);
        complete &= cuda->peers[rank].status == RONDEL_OK;
    }
    if (complete &&
        ++selection->step == rondel__candidate_path(cuda)->setup_count)
        accept_candidate(cuda);
    return RONDEL_MOVED;
}

/* ---- Steps ---- */

static rondel_status run_step(rondel_cuda *cuda, rondel_setup_step *step)
{
    /* A rank that has joined may not have opened its GPU yet. */
    rondel_status status = rondel__cuda_use_gpu(cuda, RONDEL_ANY_GPU);

    if (status == RONDEL_OK)
        status = rondel__gpu_enter(&cuda->gpu);
    if (status != RONDEL_OK)
        return status;
    status = step(cuda);
    rondel__gpu_leave(&cuda->gpu);
    if (cuda->status != RONDEL_OK)
        status = cuda->status;
    cuda->status = RONDEL_OK;
    return status;
}

rondel_progress rondel__select_path_poll(rondel_cuda *cuda,
                                         rondel_status *status)
{
    rondel_path_selection *selection = &cuda->selection;
    rondel_setup_step *step =
        rondel__candidate_path(cuda)->setup[selection->step];
    rondel_status outcome;

    if (selection->exchanging) {
        rondel_progress progress =
            rondel__host_collective_poll(&cuda->host, status);

        return progress == RONDEL_DONE ? finish_exchange(cuda, status)
                                       : progress;
    }
    outcome = step ? run_step(cuda, step) : RONDEL_OK;
    if (outcome == RONDEL_PENDING) {
        if (selection->exchange_at_ns == 0)
            selection->exchange_at_ns =
                rondel__deadline_in(EXCHANGE_INTERVAL_NS);
        if (rondel_clock_ns() < selection->exchange_at_ns)
            return RONDEL_POLLING;
    }
    if (step && outcome == RONDEL_OK)
        selection->step++;
    else
        start_exchange(cuda, outcome);
    return RONDEL_MOVED;
}
