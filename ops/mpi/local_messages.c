/* The steps within a node that has no segment, which use messages. */
#include "ops/mpi/chunk.h"

static int rank_of(const rondel_task *task, int local_rank)
{
    const rondel_placement *placement = task->mpi->placement;

    return rondel__placement_rank(placement, placement->node, local_rank);
}

static size_t own_bytes(const rondel_task *task)
{
    return rondel__task_bytes(task, rondel__task_own_shard(task).count);
}

static void scatter(rondel_task *task, rondel_task_step *next)
{
    const rondel_placement *placement = task->mpi->placement;
    size_t bytes = own_bytes(task);

    for (int local = 0; local < placement->local_size; local++) {
        if (local == placement->local_rank)
            continue;
        rondel__task_receive(task, rank_of(task, local),
                             task->inbox + (size_t)local * bytes, bytes);
        rondel__task_send_wire(task, rank_of(task, local),
                               rondel__task_shard(task, local));
    }
    task->next = next;
}

static const char *shard_from(const rondel_task *task, int local_rank)
{
    return task->inbox + (size_t)local_rank * own_bytes(task);
}

static void gather(rondel_task *task, rondel_partition *range_of,
                   rondel_task_step *next)
{
    const rondel_placement *placement = task->mpi->placement;
    int own = placement->local_rank;

    task->next = next;
    if (own != task->leader) {
        rondel__task_send_wire(task, rank_of(task, task->leader),
                               range_of(task, own));
        return;
    }
    for (int local = 0; local < placement->local_size; local++)
        if (local != own)
            rondel__task_receive_wire(task, rank_of(task, local),
                                      range_of(task, local));
}

static void unpack_shards(rondel_task *task)
{
    for (int owner = 0; owner < task->mpi->least_local; owner++)
        task->mpi->schedule->unpack_shard(
            task, owner,
            rondel__task_wire(task, rondel__task_shard(task, owner)));
}

static void allgather(rondel_task *task)
{
    const rondel_placement *placement = task->mpi->placement;

    for (int local = 0; local < placement->local_size; local++) {
        if (local == placement->local_rank)
            continue;
        rondel__task_receive_wire(task, rank_of(task, local),
                                  rondel__task_shard(task, local));
        rondel__task_send_wire(task, rank_of(task, local),
                               rondel__task_own_shard(task));
    }
    task->next = unpack_shards;
}

static rondel_binomial tree_of_ranks(const rondel_task *task)
{
    const rondel_placement *placement = task->mpi->placement;

    return rondel__binomial(placement->local_rank, task->leader,
                            placement->local_size);
}

static void forward(rondel_task *task)
{
    rondel_binomial tree = tree_of_ranks(task);

    for (int i = 0; i < tree.child_count; i++)
        rondel__task_send(task, rank_of(task, tree.children[i]), task->wire,
                          task->count);
    task->unpack(task, task->wire);
}

static void broadcast(rondel_task *task, rondel_unpacker *unpack)
{
    int parent = tree_of_ranks(task).parent;

    task->unpack = unpack;
    if (parent < 0) {
        forward(task);
        return;
    }
    rondel__task_receive(task, rank_of(task, parent), task->wire, task->count);
    task->next = forward;
}

static void release(rondel_task *task)
{
    (void)task;
}

const rondel_local_steps rondel__local_messages = {
    scatter, shard_from, gather, allgather, broadcast, release};
