/*
 * Selects the group's path, at its first device batch.
 *
 * The ranks open their GPUs, and then try the paths in turn. Every few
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

static rondel_setup_step *const common_setup[] = {rondel__buffers_open,
                                                  bind_thread, NULL};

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

static size_t first_choice(const rondel_cuda *cuda)
{
    size_t choice = cuda->params.ctx->settings->gpu;

    if (choice != RONDEL_GPU_AUTO)
        return choice;
    return cuda->size > 1 ? RONDEL_GPU_NCCL : RONDEL_GPU_IPC;
}

static void accept_candidate(rondel_cuda *cuda)
{
    const rondel_device_path *path = rondel__candidate_path(cuda);

    cuda->selection.step = 0;
    cuda->selection.state = RONDEL_SELECTION_STARTING;
    if (path == &common) {
        cuda->selection.candidate = first_choice(cuda);
        return;
    }
    if (path->release_turn)
        path->release_turn(cuda);
    cuda->path = path;
    if (cuda->rank == 0)
        rondel__log(cuda->params.ctx->log, RONDEL_LOG_INFO,
                    "device tensors take the %s path%s", path->name,
                    cuda->params.world ? " in a group" : "");
}

/* A job may have many groups, and a path usually fails in all for one reason.
 */
rondel_log_level rondel__level_of_rejection(rondel_cuda *cuda, size_t path)
{
    unsigned *warned = &rondel__cuda_world(cuda)->warned_paths;
    unsigned bit = 1U << path;
    bool repeats = *warned & bit;

    *warned |= bit;
    return repeats ? RONDEL_LOG_INFO : RONDEL_LOG_WARNING;
}

static rondel_status undo_candidate(void *arg)
{
    rondel_cuda *cuda = arg;
    const rondel_device_path *path = rondel__candidate_path(cuda);

    if (path->abort)
        path->abort(cuda, true);
    rondel__cuda_undo(cuda, path->detach);
    rondel__cuda_undo(cuda, path->close);
    return RONDEL_OK;
}

static rondel_progress retry_candidate(rondel_cuda *cuda, int rank,
                                       const char *cause)
{
    cuda->selection =
        (rondel_path_selection){cuda->selection.candidate, .retrying = true};
    if (cuda->rank == 0)
        rondel__log(cuda->params.ctx->log, RONDEL_LOG_WARNING,
                    "the %s path is tried again without windows: rank %d: %s",
                    rondel__candidate_path(cuda)->name, rank, cause);
    return RONDEL_MOVED;
}

static rondel_progress reject_candidate(rondel_cuda *cuda,
                                        rondel_status *status)
{
    const rondel_backend_context *ctx = cuda->params.ctx;
    rondel_path_selection *selection = &cuda->selection;
    const rondel_device_path *path = rondel__candidate_path(cuda);
    const rondel_peer_info *info = &cuda->peers[selection->failed_rank];
    int rank = ctx->placement->world_rank[selection->failed_rank];
    rondel_log_level level;

    rondel__turn_release(&cuda->turn);
    if (info->may_retry)
        return retry_candidate(cuda, rank, info->message);
    level = rondel__level_of_rejection(cuda, selection->candidate);
    *selection = (rondel_path_selection){.candidate = selection->candidate + 1};
    if (path == &common || path == &rondel__gpu_staged) {
        selection->candidate = RONDEL_GPU_AUTO;
        *status =
            rondel__fail(info->status, "rank %d cannot set up its GPU: %s",
                         rank, info->message);
        return RONDEL_REFUSED;
    }
    if (cuda->rank == 0)
        rondel__log(ctx->log, level,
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
                          .count = sizeof *own});
    cuda->selection.state = RONDEL_SELECTION_EXCHANGING;
}

static void finish_exchange(rondel_cuda *cuda)
{
    rondel_path_selection *selection = &cuda->selection;
    bool complete = true;

    for (int rank = 0; rank < cuda->size; rank++) {
        if (cuda->peers[rank].status < RONDEL_OK) {
            selection->state = RONDEL_SELECTION_UNDOING;
            selection->failed_rank = rank;
            return;
        }
        complete &= cuda->peers[rank].status == RONDEL_OK;
    }
    selection->state = RONDEL_SELECTION_STEPPING;
    if (complete &&
        ++selection->step == rondel__candidate_path(cuda)->setup_count)
        accept_candidate(cuda);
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

/* Takes steps on the worker until the next exchange is due. */
static rondel_status run_steps(void *arg)
{
    rondel_cuda *cuda = arg;
    rondel_setup_step *const *steps = rondel__candidate_path(cuda)->setup;
    size_t *next = &cuda->selection.step;
    uint64_t begin_ns = rondel_clock_ns();

    while (steps[*next]) {
        rondel_status status = run_step(cuda, steps[*next]);
        uint64_t waited_ns = rondel_clock_ns() - begin_ns;

        if (status == RONDEL_OK)
            ++*next;
        else if (status == RONDEL_PENDING && waited_ns < EXCHANGE_INTERVAL_NS)
            rondel__back_off(waited_ns);
        else
            return status;
    }
    return RONDEL_OK;
}

static rondel_progress start_candidate(rondel_cuda *cuda, rondel_status *status)
{
    const rondel_device_path *path = rondel__candidate_path(cuda);
    rondel_progress progress =
        path->take_turn ? path->take_turn(cuda) : RONDEL_DONE;

    *status = cuda->status;
    if (progress != RONDEL_DONE)
        return progress;
    /* With no tensor to go by, this thread's context hints at the GPU. A
     * failure is reported when the first step tries again. */
    if (rondel__cuda_world(cuda)->used_gpu == RONDEL_ANY_GPU)
        rondel__cuda_use_gpu(cuda, RONDEL_ANY_GPU);
    cuda->peers[cuda->rank].may_retry = false;
    cuda->selection.state = RONDEL_SELECTION_STEPPING;
    return RONDEL_MOVED;
}

rondel_progress rondel__select_path_poll(rondel_cuda *cuda,
                                         rondel_status *status)
{
    rondel_progress progress;
    rondel_status outcome;

    switch (cuda->selection.state) {
    case RONDEL_SELECTION_STARTING:
        return start_candidate(cuda, status);
    case RONDEL_SELECTION_STEPPING:
        if (!rondel__worker_run(&cuda->worker, run_steps, cuda, &outcome))
            return RONDEL_POLLING;
        start_exchange(cuda, outcome);
        return RONDEL_MOVED;
    case RONDEL_SELECTION_EXCHANGING:
        progress = rondel__host_collective_poll(&cuda->host, status);
        if (progress != RONDEL_DONE)
            return progress;
        finish_exchange(cuda);
        return RONDEL_MOVED;
    default:
        return rondel__worker_run(&cuda->worker, undo_candidate, cuda, &outcome)
                   ? reject_candidate(cuda, status)
                   : RONDEL_POLLING;
    }
}
