/*
 * The path of Rondel's own kernels, which read the buffers of a host's other
 * ranks through CUDA IPC. Between hosts an allreduce's shards go over MPI, and
 * all else is staged.
 */
#include "ops/cuda/driver/state.h"

/* Up to here, reading every rank's whole window is expected to cost less than
 * a second wait for all ranks. */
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
    const rondel_gpu_route *route = &round->route;

    return buffer_of(cuda, round,
                     route->traits->from_root ? route->root : from) +
           rondel__round_outbox(round, cuda->rank);
}

static bool all_packed(const rondel_cuda *cuda, const rondel_round *round)
{
    return rondel__bulletin_reached(&cuda->bulletin, RONDEL_STAGE_PACK,
                                    round->number + 1);
}

static rondel_progress await_packing(rondel_cuda *cuda, rondel_round *round)
{
    return all_packed(cuda, round) ? RONDEL_DONE : RONDEL_BLOCKED;
}

/* Of the same part of every local rank's buffer, in place. */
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

/* All that this rank is to get. */
static rondel_progress reduce_to_inbox(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t bytes = round->route.traits->divides ? round->shares[cuda->rank]
                                                  : round->window_bytes;
    rondel_reduce_args args =
        reduction(cuda, round, rondel__round_outbox(round, cuda->rank),
                  round->parcel_count > 0 ? bytes : 0);

    args.to = own_inbox(cuda, round, 0);
    rondel__round_reduce(cuda, round, &args);
    return RONDEL_DONE;
}

/* The local ranks beyond the smallest host's own none. */
static uint32_t own_shard_bytes(const rondel_cuda *cuda,
                                const rondel_round *round)
{
    return (uint32_t)placement_of(cuda)->local_rank < round->route.shards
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

/* As rondel__kernel_reduce_node(): 16-bit averages leave a host as means. */
static rondel_progress download_partial(rondel_cuda *cuda, rondel_round *round)
{
    rondel_reduce_args args;

    if (!all_packed(cuda, round))
        return RONDEL_BLOCKED;
    args = shard_reduction(cuda, round);
    args.postscale = 1;
    args.divisor =
        rondel_dtype_bytes(round->route.wire.dtype) == 2 ? args.ranks : 1;
    rondel__round_reduce(cuda, round, &args);
    rondel__staged_download(cuda, round, args.to, own_shard_bytes(cuda, round));
    return RONDEL_DONE;
}

static rondel_progress load_haul(rondel_cuda *cuda, rondel_round *round)
{
    const rondel_reduction *wire = &round->route.wire;

    rondel__haul_begin(&cuda->haul, RONDEL_ALLREDUCE, wire, 0,
                       (rondel_span){round->staging, round->staging,
                                     rondel__round_shard_bytes(round) /
                                         rondel_dtype_bytes(wire->dtype),
                                     NULL});
    cuda->haul.batch.partials = true;
    return RONDEL_DONE;
}

static rondel_progress upload_shard(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t bytes = own_shard_bytes(cuda, round);

    if (bytes > 0)
        rondel__staged_upload(
            round, rondel__cuda_queue(cuda, RONDEL_STAGE_EXCHANGE),
            round->buffer + (uint64_t)placement_of(cuda)->local_rank * bytes,
            round->staging, bytes);
    return RONDEL_DONE;
}

static const rondel_scheme direct = {await_packing, .result = senders_outbox};

static const rondel_scheme one_shot = {
    await_packing, {reduce_to_inbox}, .result = own_inbox};

static const rondel_scheme two_shot = {
    await_packing, {reduce_shard}, buffer_of, .gathers = true};

static const rondel_scheme across_hosts = {
    download_partial,
    {rondel__staged_await_download, load_haul, rondel__staged_await_haul,
     upload_shard},
    buffer_of,
    .gathers = true};

static void plan_across_hosts(const rondel_cuda *cuda, rondel_gpu_route *route)
{
    if (!route->traits->reduces || route->traits->divides ||
        !route->narrow_partials) {
        rondel__gpu_staged.plan(cuda, route);
        return;
    }
    route->scheme = &across_hosts;
    route->shards = (uint32_t)rondel__placement_least_local(placement_of(cuda));
    route->room_bytes = rondel__min(
        route->room_bytes, route->shards * cuda->buffers.staging_bytes);
}

static void plan(const rondel_cuda *cuda, rondel_gpu_route *route)
{
    if (placement_of(cuda)->node_count > 1) {
        plan_across_hosts(cuda, route);
    } else if (!route->traits->reduces) {
        route->scheme = &direct;
    } else if (route->traits->divides ||
               route->length <=
                   rondel__min(ONE_SHOT_BYTES, route->room_bytes / 2)) {
        route->scheme = &one_shot;
        route->inboxes = 1;
    } else {
        route->scheme = &two_shot;
        route->shards = (uint32_t)cuda->size;
    }
}

/* ---- Set-up ---- */

static bool check_host(rondel_cuda *cuda)
{
    int ranks = placement_of(cuda)->local_size;

    if (ranks > cuda->bulletin.places)
        cuda->status = rondel__fail(
            RONDEL_ERR_UNSUPPORTED,
            "its host's ranks have no shared memory in which to order their "
            "GPUs (see RONDEL_SHM)");
    else if (ranks > RONDEL_CUDA_MAX_RANKS)
        cuda->status = rondel__fail(
            RONDEL_ERR_UNSUPPORTED,
            "its host has %d ranks, and the kernels take at most %d", ranks,
            RONDEL_CUDA_MAX_RANKS);
    return true;
}

static bool allocate_staging(rondel_cuda *cuda)
{
    return placement_of(cuda)->node_count == 1 || rondel__staged_allocate(cuda);
}

static bool export_buffers(rondel_cuda *cuda)
{
    if (placement_of(cuda)->local_size > 1)
        cuda->status = RONDEL_CU(&cuda->driver, cuIpcGetMemHandle,
                                 &cuda->election.cards[cuda->rank].handle,
                                 cuda->buffers.memory);
    return true;
}

static rondel_status import_from(rondel_cuda *cuda, int local_rank)
{
    const rondel_placement *placement = placement_of(cuda);
    int rank = rondel__placement_rank(placement, placement->node, local_rank);
    CUdeviceptr memory = cuda->buffers.memory;
    rondel_status status = RONDEL_OK;

    if (rank != cuda->rank)
        status = RONDEL_CU(&cuda->driver, cuIpcOpenMemHandle, &memory,
                           cuda->election.cards[rank].handle,
                           CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (status != RONDEL_OK)
        return rondel__fail(status,
                            "cannot map the buffers of rank %d, which takes "
                            "one GPU or two with peer access: %s",
                            placement->world_rank[rank], rondel_last_error());
    cuda->imports[local_rank] = memory;
    return RONDEL_OK;
}

static bool import_buffers(rondel_cuda *cuda)
{
    rondel__bulletin_set_importing(&cuda->bulletin, true);
    for (int local = 0;
         local < placement_of(cuda)->local_size && cuda->status == RONDEL_OK;
         local++)
        cuda->status = import_from(cuda, local);
    return true;
}

static bool start_self_test(rondel_cuda *cuda)
{
    const rondel_placement *placement = placement_of(cuda);
    uint32_t sum = 0;

    for (int local = 0; local < placement->local_size; local++)
        sum += rondel__self_test_mark(
            rondel__placement_rank(placement, placement->node, local));
    rondel__self_test_begin(cuda, sum);
    rondel__self_test_sum(cuda, cuda->imports, placement->local_size);
    return true;
}

/* Kernels that read the peers' buffers may still be queued. */
static void close_imports(rondel_cuda *cuda)
{
    rondel__gpu_synchronize(&cuda->gpu);
    for (int local = 0; local < RONDEL_CUDA_MAX_RANKS; local++) {
        if (cuda->imports[local] && local != placement_of(cuda)->local_rank)
            cuda->driver.cuIpcCloseMemHandle(cuda->imports[local]);
        cuda->imports[local] = 0;
    }
    rondel__bulletin_set_importing(&cuda->bulletin, false);
}

static rondel_setup_step *const setup[] = {
    check_host,
    allocate_staging,
    export_buffers,
    NULL,
    import_buffers,
    start_self_test,
    rondel__self_test_fetch,
    rondel__self_test_judge,
    NULL, /* nobody reads the marks any more */
};

const rondel_device_path rondel__gpu_ipc = {.name = "ipc",
                                            .setup = setup,
                                            .setup_count =
                                                RONDEL_COUNT_OF(setup),
                                            .plan = plan,
                                            .shares_buffers = true,
                                            .detach = close_imports};
