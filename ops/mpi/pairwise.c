/*
 * All-to-all, gather and scatter, in which every byte has just one receiver and
 * is sent straight there.
 *
 * At distance d, a rank sends to the one d ahead and receives from the one d
 * behind. Task (d + n) % RONDEL_TASKS moves piece n of that flow, so both ends
 * know its tag whatever their other flows. Each task works through the batch by
 * itself.
 */
#include "ops/mpi/chunk.h"

static rondel_task_step exchange;

static void plan(rondel_mpi_state *mpi)
{
    mpi->chunks = RONDEL_TASKS;
}

static void move_to(rondel_task *task, int distance)
{
    task->distance = distance;
    task->chunk = (unsigned)(task->index - distance) % RONDEL_TASKS;
}

static bool load(rondel_task *task)
{
    move_to(task, 1);
    return true;
}

static bool take(rondel_task *task, int from, int to)
{
    const rondel_mpi_state *mpi = task->mpi;

    return rondel__task_take(
        task, rondel__batch_flow(mpi->batch, mpi->placement->rank, from, to),
        task->chunk);
}

static void next_piece(rondel_task *task)
{
    task->chunk += RONDEL_TASKS;
    task->next = exchange;
    task->yielded = true;
}

static void unpack(rondel_task *task)
{
    rondel__cursor_unpack(&task->cursor, &task->mpi->kernel, task->inbox,
                          task->count);
    next_piece(task);
}

/* The last distance leads back to this rank. */
static void copy_own(rondel_task *task)
{
    int rank = task->mpi->placement->rank;

    if (!take(task, rank, rank))
        return;
    rondel__cursor_copy(&task->cursor, &task->mpi->kernel, task->count);
    next_piece(task);
}

static void exchange(rondel_task *task)
{
    int rank = task->mpi->placement->rank;
    int size = task->mpi->placement->size;
    int to = (rank + task->distance) % size;
    int from = (rank + size - task->distance) % size;
    bool sends;

    if (to == rank) {
        copy_own(task);
        return;
    }
    sends = take(task, rank, to);
    if (sends) {
        rondel__cursor_pack(&task->cursor, &task->mpi->kernel, task->partial,
                            task->count);
        rondel__task_send(task, to, task->partial, task->count);
    }
    if (take(task, from, rank) || sends) {
        rondel__task_receive(task, from, task->inbox, task->count);
        task->next = unpack;
    } else {
        move_to(task, task->distance + 1);
        task->next = exchange;
    }
}

const rondel_schedule rondel__mpi_pairwise = {
    plan, load, exchange, .one_way = true, .no_local_step = true};
