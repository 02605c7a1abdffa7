/* Opens and closes a group's parts. */
#include "coordinator/group/group.h"

#include "core/containers/hash.h"

#include <stdlib.h>

rondel_status rondel__group_init(rondel_group *group, rondel_context *context,
                                 const rondel_placement *placement)
{
    group->queue.context = context;
    group->queue.placement = placement;
    group->world = rondel__group_of(context->queues);
    group->tags = calloc((size_t)placement->size, sizeof *group->tags);
    return group->tags ? RONDEL_OK : rondel__no_memory("a group");
}

/* ---- The segment ---- */

/* Long shards suit the processor's prefetcher. But the chunks in flight, and
 * the part of the tensor that they cover, should fit in every rank's cache. */
static size_t chunk_bytes_for(const rondel_group *group)
{
    const rondel_placement *placement = group->queue.placement;
    const rondel_context *context = group->queue.context;
    uint64_t least_bytes = (uint64_t)placement->size * 16 * RONDEL_KIB;
    int hosts = placement->node_count;

    if (context->settings.chunk_bytes > 0)
        return context->settings.chunk_bytes;
    /* A message carries only a share of a chunk. Short ones cost more processor
     * time, and on a busy host more hand-offs. */
    if (!group->backend_ctx.shm_collectives)
        return hosts > 1 ? 512 * RONDEL_KIB : RONDEL_MIB;
    return rondel__min(
        rondel__max(context->topology.cache_bytes / 4, least_bytes),
        RONDEL_MIB);
}

/* The bytes that rondel__group_open() reserves in each rank's part of the
 * segment. */
static size_t shared_bytes(const rondel_backend_context *backend_ctx)
{
    return rondel__runner_shared_bytes(backend_ctx) +
           rondel__segment_footprint(rondel__shm_p2p_bytes()) +
           rondel__segment_footprint(
               backend_ctx->shm_collectives
                   ? rondel__shm_channel_bytes()
                   : rondel__tree_channel_bytes(backend_ctx));
}

static rondel_status open_segment(rondel_group *group,
                                  const rondel_bootstrap *local, bool sharing)
{
    const rondel_placement *placement = group->queue.placement;
    const rondel_context *context = group->queue.context;
    const rondel_os *os = rondel__os_select(context->settings.portable);
    rondel_backend_context *backend_ctx = &group->backend_ctx;
    size_t bytes;

    backend_ctx->shm_collectives = sharing && placement->node_count == 1;
    backend_ctx->node_shares_segment = sharing && placement->local_size > 1;
    backend_ctx->chunk_bytes = chunk_bytes_for(group);
    bytes = shared_bytes(backend_ctx);
    return backend_ctx->node_shares_segment
               ? rondel__segment_open_shared(local, os, &context->topology,
                                             bytes, &backend_ctx->segment)
               : rondel__segment_open_private(os, bytes, &backend_ctx->segment);
}

/* If shared memory fails, this node falls back on messages. That makes no
 * difference to the other nodes. */
static rondel_status open_shared_or_private(rondel_group *group,
                                            const rondel_bootstrap *bootstrap,
                                            bool sharing)
{
    rondel_bootstrap local = *bootstrap;
    rondel_status status;

    local.local = true;
    status = open_segment(group, &local, sharing);
    if (status == RONDEL_OK || !group->backend_ctx.node_shares_segment ||
        rondel__bootstrap_is_abandoned(&local))
        return status;
    if (group->queue.placement->local_rank == 0)
        rondel__log(
            &group->queue.context->log, RONDEL_LOG_WARNING,
            "no shared memory on this host%s%s, so all goes in messages, "
            "which is slower: %s",
            *group->queue.label ? " for the group of " : "", group->queue.label,
            rondel_last_error());
    return open_segment(group, &local, false);
}

static void share_doorbells(const rondel_group *group,
                            const rondel_backend_context *world)
{
    const rondel_placement *placement = group->queue.placement;

    for (int rank = 0; rank < placement->size; rank++) {
        int place = rondel__backend_local_rank(&group->backend_ctx, rank);

        if (place >= 0)
            rondel__segment_share_doorbells(
                group->backend_ctx.segment, place, world->segment,
                rondel__backend_local_rank(world, placement->world_rank[rank]),
                rondel__group_number(group, rank));
    }
    rondel__segment_set_idle(group->backend_ctx.segment, true);
}

rondel_status rondel__group_open_segment(rondel_group *group,
                                         const rondel_bootstrap *bootstrap)
{
    const rondel_placement *placement = group->queue.placement;
    rondel_context *context = group->queue.context;
    bool is_world = group == group->world;
    bool has_doorbells = is_world ||
                         group->world->backend_ctx.node_shares_segment ||
                         placement->local_size == 1;
    rondel_status status;

    group->backend_ctx =
        (rondel_backend_context){.settings = &context->settings,
                                 .log = &context->log,
                                 .placement = placement,
                                 .world = &context->job.placement,
                                 .isa = context->isa,
                                 .data = &context->job.data,
                                 .tags = group->tags};
    status = open_shared_or_private(group, bootstrap,
                                    context->settings.shm && has_doorbells);
    if (status == RONDEL_OK && !is_world)
        share_doorbells(group, &group->world->backend_ctx);
    return status;
}

/* ---- Opening and closing ---- */

static rondel_status open_channel(rondel_group *group)
{
    const rondel_backend_context *backend_ctx = &group->backend_ctx;
    rondel_tree *tree = &group->tree;
    rondel_status status =
        backend_ctx->shm_collectives
            ? rondel__tree_init_replicated(tree, backend_ctx->placement)
            : rondel__tree_init(tree, backend_ctx->placement);

    if (status != RONDEL_OK)
        return status;
    if (!backend_ctx->shm_collectives)
        return rondel__tree_channel_open(tree, backend_ctx,
                                         &group->queue.context->job.control,
                                         &group->channel);
    return rondel__shm_channel_open(
        tree, backend_ctx->segment,
        rondel__segment_reserve(backend_ctx->segment,
                                rondel__shm_channel_bytes()),
        &group->channel);
}

/* The key is unique, since no two groups of a rank have the same tags. */
static uint64_t key_of(const rondel_group *group)
{
    const rondel_placement *placement = group->queue.placement;
    size_t size = (size_t)placement->size;
    uint64_t ranks = rondel__hash(0, placement->world_rank, size * sizeof(int));

    return rondel__hash(ranks, group->tags, size * sizeof *group->tags) | 1;
}

rondel_status rondel__group_open(rondel_group *group)
{
    const rondel_placement *placement = group->queue.placement;
    rondel_queue *queue = &group->queue;
    rondel_status status;

    group->backend_ctx.heap = queue->context->heap;
    queue->key = key_of(group);
    TAILQ_INIT(&queue->undecided);
    TAILQ_INIT(&queue->history.pending);
    STAILQ_INIT(&queue->unnamed);
    STAILQ_INIT(&queue->transfers);
    atomic_init(&queue->report_at_ns, RONDEL_NEVER);

    status = rondel__runner_open(&group->runner, queue, &group->backend_ctx,
                                 group->world->runner.cuda);
    queue->caller =
        (rondel_caller){placement->rank, placement->size, group->runner.cuda};
    if (status == RONDEL_OK)
        status = rondel__p2p_open(&group->p2p, queue, &group->backend_ctx);
    if (status == RONDEL_OK)
        status = rondel__registry_init(&queue->registry);
    if (status == RONDEL_OK)
        status = open_channel(group);
    if (status == RONDEL_OK)
        status = rondel__negotiator_init(
            &group->negotiator, &group->tree, &queue->registry,
            (uint32_t)group->backend_ctx.settings->registry_slots,
            rondel__group_listener(group));
    return status;
}

void rondel__group_disconnect(rondel_group *group)
{
    if (group->queue.end.broken)
        group->queue.context->job.control.dirty = true;
    rondel__p2p_close(&group->p2p);
    if (group->channel)
        group->channel->ops->close(group->channel);
    group->channel = NULL;
}

void rondel__group_close(rondel_group *group)
{
    rondel__group_disconnect(group);
    rondel__negotiator_destroy(&group->negotiator);
    rondel__tree_destroy(&group->tree);
    rondel__history_destroy(&group->queue.history, &group->queue.registry);
    rondel__registry_destroy(&group->queue.registry);
    rondel__runner_close(&group->runner);
    rondel__segment_close(group->backend_ctx.segment);
    rondel__placement_destroy(&group->selection);
    free(group->tags);
}
