#include "ops/cuda/select_path.h"

#include "core/util/clock.h"
#include "ops/cuda/driver/state.h"

#include <stdio.h>

#define VOTE_EVERY_NS (20 * RONDEL_MS)

/* ---- What every path needs ---- */

static bool open_buffers(rondel_cuda *cuda)
{
    cuda->status = rondel__buffers_open(cuda);
    return true;
}

static bool move_thread(rondel_cuda *cuda)
{
    rondel__gpu_affinity_bind_thread(cuda->params.topology, cuda->near,
                                     cuda->params.ctx->settings->affinity,
                                     *cuda->params.thread);
    return true;
}

/* The marks also give a value to the padding between tensors. */
static bool start_self_test(rondel_cuda *cuda)
{
    const rondel_buffers *buffers = &cuda->buffers;
    uint32_t mark = rondel__self_test_mark(cuda->rank);

    rondel__queue_set(rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
                      buffers->memory, mark,
                      RONDEL_GPU_DEPTH * buffers->buffer_bytes);
    rondel__self_test_begin(cuda, mark);
    rondel__self_test_sum(cuda, &buffers->memory, 1);
    return true;
}

static rondel_setup_step *const groundwork_setup[] = {open_buffers,
                                                      move_thread,
                                                      start_self_test,
                                                      rondel__self_test_fetch,
                                                      rondel__self_test_judge,
                                                      NULL};

static const rondel_device_path groundwork = {
    .setup = groundwork_setup,
    .setup_count = RONDEL_COUNT_OF(groundwork_setup)};

/* ---- Candidates ---- */

static const rondel_device_path *const candidates[] = {
    [RONDEL_GPU_AUTO] = &groundwork,
    [RONDEL_GPU_NCCL] = &rondel__gpu_nccl,
    [RONDEL_GPU_IPC] = &rondel__gpu_ipc,
    [RONDEL_GPU_STAGED] = &rondel__gpu_staged};

const rondel_device_path *rondel__election_candidate(const rondel_cuda *cuda)
{
    return candidates[cuda->election.candidate];
}

static size_t first_choice(const rondel_cuda *cuda)
{
    size_t choice = cuda->params.ctx->settings->gpu;

    if (choice == RONDEL_GPU_AUTO)
        choice = cuda->size > 1 ? RONDEL_GPU_NCCL : RONDEL_GPU_IPC;
    return choice == RONDEL_GPU_NCCL && cuda->params.world ? RONDEL_GPU_IPC
                                                           : choice;
}

static void nominate(rondel_election *election, size_t candidate)
{
    election->candidate = candidate;
    election->step = 0;
}

static void approve(rondel_cuda *cuda)
{
    const rondel_device_path *path = rondel__election_candidate(cuda);

    if (path == &groundwork) {
        nominate(&cuda->election, first_choice(cuda));
        return;
    }
    cuda->path = path;
    if (cuda->rank == 0)
        rondel__log(cuda->params.ctx->log, RONDEL_LOG_INFO,
                    "device tensors take the %s path%s", path->name,
                    cuda->params.world ? " in a group" : "");
}

static rondel_progress reject(rondel_cuda *cuda, int culprit,
                              rondel_status *status)
{
    const rondel_backend_context *ctx = cuda->params.ctx;
    rondel_election *election = &cuda->election;
    const rondel_device_path *path = rondel__election_candidate(cuda);
    const rondel_card *card = &election->cards[culprit];
    int rank = ctx->placement->world_rank[culprit];

    rondel__cuda_undo(cuda, path->abort);
    rondel__cuda_undo(cuda, path->detach);
    if (path == &groundwork || path == &rondel__gpu_staged) {
        nominate(election, 0);
        *status =
            rondel__fail(card->status, "rank %d cannot set up its GPU: %s",
                         rank, card->message);
        return RONDEL_REFUSED;
    }
    nominate(election, election->candidate + 1);
    if (cuda->rank == 0)
        rondel__log(ctx->log, RONDEL_LOG_WARNING,
                    "device tensors cannot take the %s path, so the %s path is "
                    "next (RONDEL_GPU): rank %d: %s",
                    path->name, rondel__election_candidate(cuda)->name, rank,
                    card->message);
    return RONDEL_MOVED;
}

/* ---- Votes ---- */

static void vote(rondel_cuda *cuda, rondel_status status)
{
    const rondel_reduction moving = rondel__no_reduction();
    rondel_election *election = &cuda->election;
    rondel_card *own = &election->cards[cuda->rank];

    own->status = status;
    snprintf(own->message, sizeof own->message, "%s",
             status < RONDEL_OK ? rondel_last_error() : "");
    rondel__haul_begin(&cuda->haul, RONDEL_ALLGATHER, &moving, 0,
                       (rondel_span){.count = sizeof *own});
    for (int rank = 0; rank < cuda->size; rank++)
        rondel__haul_slice(&cuda->haul, rank,
                           (rondel_span){rank == cuda->rank ? own : NULL,
                                         &election->cards[rank], sizeof *own,
                                         NULL});
    election->voting = true;
    election->vote_at_ns = 0;
}

static rondel_progress tally(rondel_cuda *cuda, rondel_status *status)
{
    rondel_election *election = &cuda->election;
    bool complete = true;

    election->voting = false;
    for (int rank = 0; rank < cuda->size; rank++) {
        if (election->cards[rank].status < RONDEL_OK)
            return reject(cuda, rank, status);
        complete &= election->cards[rank].status == RONDEL_OK;
    }
    if (complete &&
        ++election->step == rondel__election_candidate(cuda)->setup_count)
        approve(cuda);
    return RONDEL_MOVED;
}

/* ---- Steps ---- */

static rondel_status take(rondel_cuda *cuda, rondel_setup_step *step)
{
    /* A rank that has joined may have made no device call of its own. */
    rondel_status status = rondel__cuda_use_gpu(cuda, RONDEL_ANY_GPU);
    bool done;

    if (status == RONDEL_OK)
        status = rondel__gpu_enter(&cuda->gpu);
    if (status != RONDEL_OK)
        return status;
    done = step(cuda);
    rondel__gpu_leave(&cuda->gpu);
    status = cuda->status;
    cuda->status = RONDEL_OK;
    return status == RONDEL_OK && !done ? RONDEL_PENDING : status;
}

static bool is_vote_due(rondel_election *election)
{
    if (election->vote_at_ns == 0)
        election->vote_at_ns = rondel__deadline_in(VOTE_EVERY_NS);
    return rondel_clock_ns() >= election->vote_at_ns;
}

rondel_progress rondel__election_poll(rondel_cuda *cuda, rondel_status *status)
{
    rondel_election *election = &cuda->election;
    rondel_setup_step *step =
        rondel__election_candidate(cuda)->setup[election->step];
    rondel_status outcome;

    if (election->voting) {
        rondel_progress progress = rondel__haul_poll(&cuda->haul, status);

        return progress == RONDEL_DONE ? tally(cuda, status) : progress;
    }
    outcome = step ? take(cuda, step) : RONDEL_OK;
    if (outcome == RONDEL_PENDING && !is_vote_due(election))
        return RONDEL_POLLING;
    if (step && outcome == RONDEL_OK)
        election->step++;
    else
        vote(cuda, outcome);
    return RONDEL_MOVED;
}
