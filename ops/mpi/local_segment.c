/* The steps within a node whose ranks read each other's `wire` in the segment.
 * A rank packs a task's next chunk only once all have released the last. */
#include "ops/mpi/chunk.h"

#include <string.h>

/* Returns the address of an element in a local rank's `wire`. */
static const char *wire_at(const rondel_task *task, int local_rank,
                           size_t index)
{
    const rondel_task_slot *slot = rondel__region_at(task->slots, local_rank);

    return slot->wire + rondel__task_bytes(task, index);
}

static void set_flag(rondel_task *task, rondel_task_flag flag)
{
    rondel_task_slot *mine =
        rondel__region_at(task->slots, task->mpi->placement->local_rank);

    atomic_store_explicit(&mine->flags[flag].sequence, task->sequence,
                          memory_order_release);
    rondel__segment_notify(task->mpi->ctx->segment);
}

static void await_flag(rondel_task *task, rondel_task_flag flag, int from,
                       int to, rondel_task_step *next)
{
    task->wait = (struct rondel_flag_wait){flag, task->sequence, from, to};
    task->next = next;
}

static void scatter(rondel_task *task, rondel_task_step *next)
{
    set_flag(task, RONDEL_FLAG_PACKED);
    await_flag(task, RONDEL_FLAG_PACKED, 0, task->mpi->placement->local_size,
               next);
}

static const char *shard_from(const rondel_task *task, int local_rank)
{
    return wire_at(task, local_rank, rondel__task_own_shard(task).start);
}

static void release(rondel_task *task)
{
    set_flag(task, RONDEL_FLAG_RELEASED);
}

static void copy_ranges(rondel_task *task)
{
    for (int local = 0; local < task->mpi->placement->local_size; local++) {
        rondel_range range = task->range_of(task, local);

        if (local != task->leader)
            memcpy(rondel__task_wire(task, range),
                   wire_at(task, local, range.start),
                   rondel__task_bytes(task, range.count));
    }
    task->next = task->finish;
}

static void gather(rondel_task *task, rondel_partition *range_of,
                   rondel_task_step *next)
{
    const rondel_placement *placement = task->mpi->placement;

    set_flag(task, RONDEL_FLAG_REDUCED);
    task->range_of = range_of;
    task->next = task->finish = next;
    if (placement->local_rank == task->leader)
        await_flag(task, RONDEL_FLAG_REDUCED, 0, placement->local_size,
                   copy_ranges);
}

static void unpack_shards(rondel_task *task)
{
    for (int owner = 0; owner < task->mpi->least_local; owner++)
        task->mpi->schedule->unpack_shard(
            task, owner,
            wire_at(task, owner, rondel__task_shard(task, owner).start));
    release(task);
}

static void allgather(rondel_task *task)
{
    set_flag(task, RONDEL_FLAG_REDUCED);
    await_flag(task, RONDEL_FLAG_REDUCED, 0, task->mpi->least_local,
               unpack_shards);
}

static void unpack_whole(rondel_task *task)
{
    task->unpack(task, wire_at(task, task->leader, 0));
    release(task);
}

static void broadcast(rondel_task *task, rondel_unpacker *unpack)
{
    task->unpack = unpack;
    if (task->mpi->placement->local_rank == task->leader) {
        set_flag(task, RONDEL_FLAG_COMPLETED);
        unpack_whole(task);
    } else {
        await_flag(task, RONDEL_FLAG_COMPLETED, task->leader, task->leader + 1,
                   unpack_whole);
    }
}

const rondel_local_steps rondel__local_segment = {
    scatter, shard_from, gather, allgather, broadcast, release};
