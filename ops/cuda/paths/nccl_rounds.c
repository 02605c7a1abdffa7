/*
 * The algorithms of the NCCL path. A batch either goes to NCCL whole, or is
 * packed. Where NCCL lacks the arithmetic, it only moves the shards of a packed
 * round, and Rondel's kernel reduces them.
 */
#include "ops/cuda/paths/nccl.h"
#include "ops/cuda/paths/quantized.h"

/* ---- Launches ---- */

/* Some of NCCL's launches meet the other local ranks on the host. If this rank
 * has further communicators, those may wait for its part in another turn. */
static rondel_progress start(rondel_cuda *cuda, rondel_round *round,
                             rondel_nccl_launch *launch)
{
    rondel_gpu_stream stream = rondel__exchange_stream(cuda);

    launch->needs_job = rondel__cuda_world(cuda)->groups_and_pairs > 0;
    if (!round->plan.algorithm->whole)
        launch->registered = cuda->has_windows;
    rondel__timer_begin(round->timer, stream, "nccl");
    if (cuda->status == RONDEL_OK)
        rondel__nccl_keep_error(
            cuda, rondel__communicator_launch(cuda->communicator, launch,
                                              stream.handle));
    else
        rondel__buffer_destroy(&launch->calls);
    return RONDEL_DONE;
}

/* This step follows every launch, since that may have to connect first. */
static rondel_progress await_queued(rondel_cuda *cuda, rondel_round *round)
{
    rondel_status status = rondel__communicator_poll(cuda->communicator);

    if (status == RONDEL_PENDING)
        return RONDEL_POLLING;
    rondel__nccl_keep_error(cuda, status);
    rondel__timer_end(round->timer, rondel__exchange_stream(cuda));
    return RONDEL_DONE;
}

/* Starts a call on two offsets of the round's buffer. */
static rondel_progress start_call(rondel_cuda *cuda, rondel_round *round,
                                  rondel_nccl_call call)
{
    rondel_nccl_launch launch = {.type = RONDEL_NCCL_UINT8};

    if (call.kind != RONDEL_NCCL_ALLGATHER &&
        call.kind != RONDEL_NCCL_BROADCAST) {
        rondel__nccl_arithmetic(cuda, &round->plan.wire, &launch);
        /* NCCL's symmetric kernels have no average. */
        if (launch.op == RONDEL_NCCL_AVERAGE)
            launch.op = RONDEL_NCCL_SUM;
        call.count /= rondel_dtype_bytes(round->plan.wire.dtype);
    }
    call.peer = round->plan.root;
    call.input += round->buffer;
    call.output += round->buffer;
    rondel__nccl_launch_add(&launch, call);
    return start(cuda, round, &launch);
}

static rondel_progress launch_whole(rondel_cuda *cuda, rondel_round *round)
{
    rondel_nccl_launch launch =
        rondel__nccl_whole_calls(cuda, cuda->splitter.batch);

    return start(cuda, round, &launch);
}

/* ---- Reductions by NCCL ---- */

static uint32_t outbox_bytes(const rondel_cuda *cuda, const rondel_round *round)
{
    return rondel__round_inbox(round, cuda->size, 0);
}

/* A reduce-scatter reduces into an inbox, and the others in place. */
static uint32_t reduced_offset(const rondel_cuda *cuda,
                               const rondel_round *round)
{
    return round->plan.traits->divides ? outbox_bytes(cuda, round) : 0;
}

static CUdeviceptr reduced(const rondel_cuda *cuda, const rondel_round *round,
                           int from)
{
    (void)from;
    return round->buffer + reduced_offset(cuda, round);
}

/* A sum of float16 overflows easily, so an average divides its inputs. */
static bool divides_first(const rondel_gpu_plan *plan)
{
    return plan->wire.dtype == RONDEL_FLOAT16;
}

static void scale(rondel_cuda *cuda, rondel_round *round, CUdeviceptr at,
                  uint32_t bytes, bool divides, double factor)
{
    rondel_reduce_args args = rondel__round_reduction(round, 1, bytes);

    args.prescale = 1;
    args.divisor = divides ? round->plan.divisor : 1;
    args.postscale = factor;
    args.to = args.from[0] = at;
    if (args.divisor != 1 || factor != 1)
        rondel__round_reduce(cuda, round, &args);
}

static rondel_progress reduce(rondel_cuda *cuda, rondel_round *round)
{
    const rondel_gpu_plan *plan = &round->plan;
    rondel_nccl_call call = {RONDEL_NCCL_ALLREDUCE,
                             .output = reduced_offset(cuda, round),
                             .count = round->window_bytes};

    if (plan->traits->to_root)
        call.kind = RONDEL_NCCL_REDUCE;
    if (plan->traits->divides)
        call.kind = RONDEL_NCCL_REDUCE_SCATTER;
    scale(cuda, round, round->buffer, outbox_bytes(cuda, round),
          divides_first(plan), plan->wire.prescale);
    return start_call(cuda, round, call);
}

static rondel_progress scale_result(rondel_cuda *cuda, rondel_round *round)
{
    if (round->piece_count > 0)
        scale(cuda, round, reduced(cuda, round, 0), round->window_bytes,
              !divides_first(&round->plan), round->plan.wire.postscale);
    return RONDEL_DONE;
}

/* ---- Moving data ---- */

static rondel_progress broadcast(rondel_cuda *cuda, rondel_round *round)
{
    return start_call(cuda, round,
                      (rondel_nccl_call){RONDEL_NCCL_BROADCAST,
                                         .count = round->window_bytes});
}

/* Data from the ranks is stored a shard apart, from the first inbox on. */
static uint64_t receive_offset(const rondel_cuda *cuda,
                               const rondel_round *round, int from)
{
    return outbox_bytes(cuda, round) +
           (uint64_t)from * rondel__round_shard_bytes(round);
}

/* Returns the bytes that one rank sends to another, in a batch with flows. */
static uint32_t flow_bytes(const rondel_round *round, int own, int from, int to)
{
    const rondel_traits *traits = round->plan.traits;

    if (!rondel__has_flow(traits, round->plan.root, from, to))
        return 0;
    return rondel__flow_is_share(traits, own, from) ? round->shares[to]
                                                    : round->slices[from];
}

static void send_receive(rondel_nccl_launch *launch, const rondel_cuda *cuda,
                         const rondel_round *round, int peer)
{
    int own = cuda->rank;
    uint32_t shard = rondel__round_shard_bytes(round);
    rondel_nccl_call send = {RONDEL_NCCL_SEND, peer,
                             round->buffer + (uint64_t)peer * shard,
                             .count = shard};
    rondel_nccl_call receive = {
        RONDEL_NCCL_RECEIVE, peer,
        .output = round->buffer + receive_offset(cuda, round, peer), shard};

    if (rondel__has_flows(round->plan.traits)) {
        send.input = round->buffer + rondel__round_outbox(round, peer);
        send.count = flow_bytes(round, own, own, peer);
        receive.count = flow_bytes(round, own, peer, own);
    }
    rondel__nccl_launch_add(launch, send);
    rondel__nccl_launch_add(launch, receive);
}

static rondel_progress alltoall(rondel_cuda *cuda, rondel_round *round)
{
    rondel_nccl_launch launch = {.type = RONDEL_NCCL_UINT8};

    for (int peer = 0; peer < cuda->size; peer++)
        send_receive(&launch, cuda, round, peer);
    return start(cuda, round, &launch);
}

/* Returns the offset of this rank's shard. With flows there is only one. */
static uint64_t own_shard(const rondel_cuda *cuda, const rondel_round *round)
{
    return (uint64_t)(cuda->rank % (int)round->plan.shards) *
           rondel__round_shard_bytes(round);
}

static rondel_progress reduce_received(rondel_cuda *cuda, rondel_round *round)
{
    uint32_t shard = rondel__round_shard_bytes(round);
    rondel_reduce_args args = rondel__round_reduction(
        round, cuda->size,
        round->plan.traits->divides ? round->shares[cuda->rank] : shard);

    args.from[0] = round->buffer + receive_offset(cuda, round, 0);
    args.stride = shard;
    args.to = round->buffer + own_shard(cuda, round);
    rondel__round_reduce(cuda, round, &args);
    return RONDEL_DONE;
}

/* A reduction gathers in place, and an allgather into the inboxes. */
static rondel_progress allgather(rondel_cuda *cuda, rondel_round *round)
{
    uint64_t to =
        round->plan.traits->stacks ? receive_offset(cuda, round, 0) : 0;

    return start_call(cuda, round,
                      (rondel_nccl_call){RONDEL_NCCL_ALLGATHER, 0,
                                         own_shard(cuda, round), to,
                                         rondel__round_shard_bytes(round)});
}

static CUdeviceptr first_window(const rondel_cuda *cuda,
                                const rondel_round *round, int from)
{
    (void)cuda;
    (void)from;
    return round->buffer;
}

static CUdeviceptr inbox(const rondel_cuda *cuda, const rondel_round *round,
                         int from)
{
    const rondel_gpu_plan *plan = &round->plan;

    return round->buffer +
           receive_offset(cuda, round,
                          plan->traits->from_root ? plan->root : from);
}

static rondel_progress exchange_phase(rondel_cuda *cuda, rondel_round *round)
{
    rondel_nccl_launch launch = {.type = RONDEL_NCCL_UINT8};

    for (int peer = 0; peer < cuda->size; peer++) {
        rondel_phase_messages both =
            rondel__quantized_messages(cuda, round, peer);

        rondel__nccl_launch_add(
            &launch, (rondel_nccl_call){RONDEL_NCCL_SEND, peer,
                                        round->buffer + both.sent.offset,
                                        .count = both.sent.bytes});
        rondel__nccl_launch_add(
            &launch,
            (rondel_nccl_call){RONDEL_NCCL_RECEIVE, peer,
                               .output = round->buffer + both.received.offset,
                               both.received.bytes});
    }
    return start(cuda, round, &launch);
}

/* ---- The choice ---- */

static const rondel_gpu_algorithm whole = {
    .steps = {rondel__nccl_register_windows, launch_whole, await_queued},
    .whole = true};
static const rondel_gpu_algorithm by_nccl = {
    .steps = {reduce, await_queued, scale_result}, .result = reduced};
static const rondel_gpu_algorithm by_shards = {
    .steps = {alltoall, await_queued, reduce_received, allgather, await_queued},
    .result = first_window};
static const rondel_gpu_algorithm by_shares = {
    .steps = {alltoall, await_queued, reduce_received}, .result = first_window};
static const rondel_gpu_algorithm by_broadcast = {
    .steps = {broadcast, await_queued}, .result = first_window};
static const rondel_gpu_algorithm by_allgather = {
    .steps = {allgather, await_queued}, .result = inbox};
static const rondel_gpu_algorithm by_alltoall = {
    .steps = {alltoall, await_queued}, .result = inbox};
static const rondel_gpu_algorithm quantized = {
    .steps = {rondel__quantized_begin_phase, exchange_phase, await_queued,
              rondel__quantized_end_phase},
    .result = rondel__quantized_result,
    .pack = rondel__quantized_pack};

static void choose_reduction(const rondel_cuda *cuda, rondel_gpu_plan *plan)
{
    rondel_nccl_launch unused;

    if (!rondel__nccl_arithmetic(cuda, &plan->wire, &unused)) {
        plan->algorithm = plan->traits->divides ? &by_shares : &by_shards;
        plan->shards = plan->traits->divides ? 1 : (uint32_t)cuda->size;
        plan->inboxes = plan->traits->divides ? (uint32_t)cuda->size : 1;
        return;
    }
    plan->algorithm = &by_nccl;
    plan->inboxes = plan->traits->divides;
    /* Compression scales every element anyway, so it takes the division too. */
    if (plan->expansion > 1) {
        *(divides_first(plan) ? &plan->pack_scale : &plan->unpack_scale) /=
            plan->divisor;
        plan->divisor = 1;
    }
}

void rondel__nccl_choose_algorithm(const rondel_cuda *cuda,
                                   rondel_gpu_plan *plan)
{
    if (rondel__nccl_takes_whole(cuda, cuda->splitter.batch)) {
        plan->algorithm = &whole;
    } else if (rondel__is_quantized(cuda, cuda->splitter.batch)) {
        rondel__quantized_plan(cuda, plan, &quantized);
    } else if (plan->traits->reduces) {
        choose_reduction(cuda, plan);
    } else if (rondel__has_flows(plan->traits)) {
        plan->algorithm =
            plan->collective == RONDEL_ALLGATHER ? &by_allgather : &by_alltoall;
        plan->inboxes = (uint32_t)cuda->size;
    } else {
        plan->algorithm = &by_broadcast;
    }
}
