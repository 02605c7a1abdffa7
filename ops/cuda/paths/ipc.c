/* The path on which Rondel's own kernels read the buffers of the node's other
 * ranks through CUDA IPC. Between nodes, an allreduce's shards go through the
 * host back end, and all other collectives take the staged path. */
#include "ops/cuda/paths/paths.h"
#include "ops/cuda/paths/quantized.h"

/* Up to this size, reading every rank's whole window is expected to cost less
 * than a second wait for all ranks. */
#define ONE_SHOT_BYTES (256 * RONDEL_KIB)

static const rondel_placement *placement_of(const rondel_cuda *cuda)
{
    return cuda->params.ctx->placement;
}

/* ---- Rounds ---- */

static CUdeviceptr buffer_of(const rondel_cuda *cuda, const rondel_round *round,
                             int local_rank)
{
    return cuda->imports[local_rank] + (round->buffer - cuda->buffers.memory);
}

static CUdeviceptr own_inbox(const rondel_cuda *cuda, const rondel_round *round,
                             int from)
{
    (void)from;
    return round->buffer + rondel__round_inbox(round, cuda->size, 0);
}

static CUdeviceptr senders_outbox(const rondel_cuda *cuda,
                                  const rondel_round *round, int from)
{
    const rondel_gpu_plan *plan = &round->plan;

    return buffer_of(cuda, round, plan->traits->from_root ? plan->root : from) +
           rondel__round_outbox(round, cuda->rank);
}

static rondel_progress await_packing(rondel_cuda *cuda, rondel_round *round)
{
    return rondel__peer_flags_await(&cuda->peer_flags,
                                    rondel__exchange_stream(cuda),
                                    RONDEL_STAGE_PACK, round->number)
               ? RONDEL_DONE
               : RONDEL_BLOCKED;
}

/* Reduces the same range of every local rank's buffer into this rank's. */
static rondel_reduce_args reduction(const rondel_cuda *cuda,
                                    const rondel_round *round, uint32_t offset,
                                    uint32_t bytes)
{
    int ranks = placement_of(cuda)->local_size;
    rondel_reduce_args args = rondel__round_reduction(round, ranks, bytes);

    for (int local = 0; local < ranks; local++)
        args.from[local] = buffer_of(cuda, round, local) + offset;
    args.to = round->buffer + offset;
    return args;
}

/* Reduces everything that this rank is to receive. */
static rondel_progress reduce_to_inbox(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t bytes = round->plan.traits->divides ? round->shares[cuda->rank]
                                                 : round->window_bytes;
    rondel_reduce_args args =
        reduction(cuda, round, rondel__round_outbox(round, cuda->rank),
                  round->piece_count > 0 ? bytes : 0);

    args.to = own_inbox(cuda, round, 0);
    rondel__round_reduce(cuda, round, &args);
    return RONDEL_DONE;
}

/* There are as many shards as the smallest node has ranks. */
static uint32_t own_shard_bytes(const rondel_cuda *cuda,
                                const rondel_round *round)
{
    return (uint32_t)placement_of(cuda)->local_rank < round->plan.shards
               ? rondel__round_shard_bytes(round)
               : 0;
}

static rondel_reduce_args shard_reduction(const rondel_cuda *cuda,
                                          const rondel_round *round)
{
    uint32_t bytes = own_shard_bytes(cuda, round);

    return reduction(cuda, round,
                     (uint32_t)placement_of(cuda)->local_rank * bytes, bytes);
}

static rondel_progress reduce_shard(rondel_cuda *cuda, rondel_round *round)
{
    rondel_reduce_args args = shard_reduction(cuda, round);

    rondel__round_reduce(cuda, round, &args);
    return RONDEL_DONE;
}

/* As in rondel__kernel_reduce_node(), 16-bit averages leave a node as means. */
static rondel_progress download_partial(rondel_cuda *cuda, rondel_round *round)
{
    rondel_reduce_args args;

    if (await_packing(cuda, round) != RONDEL_DONE)
        return RONDEL_BLOCKED;
    args = shard_reduction(cuda, round);
    args.postscale = 1;
    args.divisor =
        rondel_dtype_bytes(round->plan.wire.dtype) == 2 ? args.ranks : 1;
    rondel__round_reduce(cuda, round, &args);
    rondel__staged_download(cuda, round, round->staging, args.to,
                            own_shard_bytes(cuda, round));
    return RONDEL_DONE;
}

static rondel_progress begin_host_collective(rondel_cuda *cuda,
                                             rondel_round *round)
{
    const rondel_reduction *wire = &round->plan.wire;

    rondel__host_collective_begin(
        &cuda->host, RONDEL_ALLREDUCE, wire, 0,
        (rondel_span){round->staging, round->staging,
                      .count = rondel__round_shard_bytes(round) /
                               rondel_dtype_bytes(wire->dtype)});
    cuda->host.batch.partials = true;
    return RONDEL_DONE;
}

static rondel_progress upload_shard(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t bytes = own_shard_bytes(cuda, round);

    if (bytes > 0)
        rondel__staged_upload(
            round, rondel__exchange_stream(cuda),
            round->buffer + (uint64_t)placement_of(cuda)->local_rank * bytes,
            round->staging, bytes);
    return RONDEL_DONE;
}

static const rondel_gpu_algorithm direct = {.steps = {await_packing},
                                            .result = senders_outbox,
                                            .unpacks_from_peers = true};

static const rondel_gpu_algorithm one_shot = {
    .steps = {await_packing, reduce_to_inbox}, .result = own_inbox};

static const rondel_gpu_algorithm two_shot = {
    .steps = {await_packing, reduce_shard},
    buffer_of,
    .gathers = true,
    .unpacks_from_peers = true};

static const rondel_gpu_algorithm across_nodes = {
    download_partial,
    {rondel__staged_await_download, begin_host_collective,
     rondel__staged_await_host, upload_shard},
    buffer_of,
    .gathers = true,
    .unpacks_from_peers = true};

static void choose_across_nodes(const rondel_cuda *cuda, rondel_gpu_plan *plan)
{
    if (!plan->traits->reduces || plan->traits->divides ||
        !plan->narrow_partials ||
        rondel__is_quantized(cuda, cuda->splitter.batch)) {
        rondel__gpu_staged.choose_algorithm(cuda, plan);
        return;
    }
    plan->algorithm = &across_nodes;
    plan->shards = (uint32_t)rondel__placement_least_local(placement_of(cuda));
    plan->usable_bytes = rondel__min(
        plan->usable_bytes, plan->shards * cuda->buffers.staging_bytes);
}

static void choose_algorithm(const rondel_cuda *cuda, rondel_gpu_plan *plan)
{
    if (placement_of(cuda)->node_count > 1) {
        choose_across_nodes(cuda, plan);
    } else if (!plan->traits->reduces) {
        plan->algorithm = &direct;
    } else if (plan->traits->divides ||
               plan->length <=
                   rondel__min(ONE_SHOT_BYTES, plan->usable_bytes / 2)) {
        plan->algorithm = &one_shot;
        plan->inboxes = 1;
    } else {
        plan->algorithm = &two_shot;
        plan->shards = (uint32_t)cuda->size;
    }
}

/* ---- Set-up ---- */

static rondel_status check_node(rondel_cuda *cuda)
{
    int ranks = placement_of(cuda)->local_size;

    if (ranks > cuda->peer_flags.local_size)
        return rondel__fail(
            RONDEL_ERR_UNSUPPORTED,
            "its host's ranks have no shared memory in which to order their "
            "GPUs (see RONDEL_SHM)");
    if (ranks > RONDEL_CUDA_MAX_RANKS)
        return rondel__fail(
            RONDEL_ERR_UNSUPPORTED,
            "its host has %d ranks, and the kernels take at most %d", ranks,
            RONDEL_CUDA_MAX_RANKS);
    return RONDEL_OK;
}

static rondel_status allocate_staging(rondel_cuda *cuda)
{
    return placement_of(cuda)->node_count > 1
               ? rondel__buffers_add_staging(cuda)
               : RONDEL_OK;
}

/* Replaces the event with one that other processes can wait for. */
static rondel_status export_event(const rondel_gpu *gpu, CUevent *event,
                                  CUipcEventHandle *handle)
{
    CUevent shared = NULL;
    rondel_status status = rondel__gpu_create_event(
        gpu, &shared, CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS);

    if (status != RONDEL_OK)
        return status;
    rondel__gpu_destroy_event(gpu, *event);
    *event = shared;
    return RONDEL_CU(gpu->driver, cuIpcGetEventHandle, handle, shared);
}

static rondel_status export_buffers(rondel_cuda *cuda)
{
    rondel_peer_info *info = &cuda->peers[cuda->rank];
    rondel_status status;

    if (placement_of(cuda)->local_size == 1)
        return RONDEL_OK;
    status = RONDEL_CU(&cuda->driver, cuIpcGetMemHandle, &info->handle,
                       cuda->buffers.memory);
    for (int i = 0; i < RONDEL_GPU_DEPTH; i++)
        for (int stage = 0; stage < RONDEL_STAGE_COUNT && status == RONDEL_OK;
             stage++)
            status =
                export_event(&cuda->gpu, &cuda->buffers.rounds[i].done[stage],
                             &info->events[i][stage]);
    return status;
}

static rondel_status import_events(rondel_cuda *cuda, int local_rank,
                                   const rondel_peer_info *info)
{
    for (int i = 0; i < RONDEL_GPU_DEPTH; i++) {
        for (int stage = 0; stage < RONDEL_STAGE_COUNT; stage++) {
            CUevent event;
            rondel_status status =
                RONDEL_CU(&cuda->driver, cuIpcOpenEventHandle, &event,
                          info->events[i][stage]);

            if (status != RONDEL_OK)
                return status;
            cuda->peer_flags.events[local_rank][i][stage] = event;
        }
    }
    return RONDEL_OK;
}

static rondel_status import_from(rondel_cuda *cuda, int local_rank)
{
    const rondel_placement *placement = placement_of(cuda);
    int rank = rondel__placement_rank(placement, placement->node, local_rank);
    CUdeviceptr memory = cuda->buffers.memory;
    rondel_status status = RONDEL_OK;

    if (rank != cuda->rank)
        status = RONDEL_CU(&cuda->driver, cuIpcOpenMemHandle, &memory,
                           cuda->peers[rank].handle,
                           CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (status != RONDEL_OK)
        return rondel__fail(status,
                            "cannot map the buffers of rank %d, which takes "
                            "one GPU or two with peer access: %s",
                            placement->world_rank[rank], rondel_last_error());
    cuda->imports[local_rank] = memory;
    return rank == cuda->rank
               ? RONDEL_OK
               : import_events(cuda, local_rank, &cuda->peers[rank]);
}

static rondel_status import_buffers(rondel_cuda *cuda)
{
    int ranks = placement_of(cuda)->local_size;
    rondel_status status = RONDEL_OK;

    rondel__peer_flags_set_importing(&cuda->peer_flags, true);
    for (int local = 0; local < ranks && status == RONDEL_OK; local++)
        status = import_from(cuda, local);
    return status;
}

static rondel_status start_self_test(rondel_cuda *cuda)
{
    const rondel_placement *placement = placement_of(cuda);
    uint32_t sum = 0;

    for (int local = 0; local < placement->local_size; local++)
        sum += rondel__self_test_pattern(
            rondel__placement_rank(placement, placement->node, local));
    rondel__self_test_begin(cuda, sum);
    rondel__self_test_sum(cuda, cuda->imports, placement->local_size);
    return RONDEL_OK;
}

static void close_import(rondel_cuda *cuda, int local_rank)
{
    for (int i = 0; i < RONDEL_GPU_DEPTH; i++) {
        for (int stage = 0; stage < RONDEL_STAGE_COUNT; stage++) {
            CUevent *event = &cuda->peer_flags.events[local_rank][i][stage];

            rondel__gpu_destroy_event(&cuda->gpu, *event);
            *event = NULL;
        }
    }
    cuda->driver.cuIpcCloseMemHandle(cuda->imports[local_rank]);
}

/* Kernels that read the peers' buffers may still be queued. */
static void close_imports(rondel_cuda *cuda)
{
    if (cuda->stuck)
        return;
    rondel__cuda_synchronize(cuda);
    for (int local = 0; local < RONDEL_CUDA_MAX_RANKS; local++) {
        if (cuda->imports[local] && local != placement_of(cuda)->local_rank)
            close_import(cuda, local);
        cuda->imports[local] = 0;
    }
    rondel__peer_flags_set_importing(&cuda->peer_flags, false);
}

static rondel_setup_step *const setup[] = {
    check_node,
    rondel__buffers_allocate,
    RONDEL_KERNEL_SELF_TEST,
    allocate_staging,
    export_buffers,
    NULL,
    import_buffers,
    start_self_test,
    rondel__self_test_fetch,
    rondel__self_test_verify,
    NULL, /* After this, no rank reads another's pattern. */
};

const rondel_device_path rondel__gpu_ipc = {
    .name = "ipc",
    .setup = setup,
    .setup_count = RONDEL_COUNT_OF(setup),
    .choose_algorithm = choose_algorithm,
    .shares_buffers = true,
    .detach = close_imports,
};
