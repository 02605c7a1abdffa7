#include "ops/mpi/chunk.h"

static void add_request(rondel_task *task, rondel_status status)
{
    task->mpi->status = status;
    if (status == RONDEL_OK)
        task->request_count++;
}

static int tag_at(const rondel_task *task, int receiver)
{
    return rondel__backend_tag(task->mpi->ctx, receiver,
                               RONDEL_TAG_FIRST_TASK + task->index);
}

/* MPI completes a short send at once, and queues it at the receiver. A rank
 * that only sends could fill that queue with a whole tensor, so past the first
 * chunks it waits for the match. */
void rondel__task_send(rondel_task *task, int rank, const char *data,
                       size_t bytes)
{
    const rondel_mpi_state *mpi = task->mpi;
    bool paced = mpi->schedule->one_way && task->chunk >= RONDEL_TASKS;

    if (bytes > 0 && mpi->status == RONDEL_OK)
        add_request(task, (paced ? rondel__comm_send_sync : rondel__comm_send)(
                              mpi->ctx->data, mpi->placement->world_rank[rank],
                              tag_at(task, rank), data, bytes,
                              &task->requests[task->request_count]));
}

void rondel__task_receive(rondel_task *task, int rank, char *data, size_t bytes)
{
    const rondel_mpi_state *mpi = task->mpi;

    if (bytes > 0 && mpi->status == RONDEL_OK)
        add_request(task, rondel__comm_recv(
                              mpi->ctx->data, mpi->placement->world_rank[rank],
                              tag_at(task, mpi->placement->rank), data, bytes,
                              &task->requests[task->request_count]));
}

void rondel__task_send_wire(rondel_task *task, int rank, rondel_range range)
{
    rondel__task_send(task, rank, rondel__task_wire(task, range),
                      rondel__task_bytes(task, range.count));
}

void rondel__task_receive_wire(rondel_task *task, int rank, rondel_range range)
{
    rondel__task_receive(task, rank, rondel__task_wire(task, range),
                         rondel__task_bytes(task, range.count));
}

bool rondel__task_take(rondel_task *task, rondel_flow flow, uint64_t number)
{
    size_t each = task->mpi->chunk_count;

    task->count = rondel__piece_count(flow.count, each, number);
    if (task->count > 0)
        task->cursor = rondel__cursor_at(flow, number * each);
    return task->count > 0;
}

void rondel__task_set_root(rondel_task *task, int root)
{
    const rondel_placement *placement = task->mpi->placement;

    task->root = root;
    task->root_node = rondel__placement_node_of(placement, root);
    task->leader = task->root_node == placement->node
                       ? rondel__placement_local(placement, root)
                       : 0;
}

bool rondel__task_load_whole(rondel_task *task)
{
    const rondel_batch *batch = task->mpi->batch;

    rondel__task_set_root(task, batch->root);
    return rondel__task_take(task, rondel__batch_whole(batch), task->chunk);
}

static bool flags_are_set(rondel_task *task)
{
    struct rondel_flag_wait *wait = &task->wait;

    for (; wait->from < wait->to; wait->from++) {
        rondel_task_slot *slot = rondel__region_at(task->slots, wait->from);

        if (atomic_load_explicit(&slot->flags[wait->flag].sequence,
                                 memory_order_acquire) < wait->sequence)
            return false;
    }
    return true;
}

/* Retires completed messages, and returns true once none are left. */
static bool test_requests(rondel_task *task)
{
    while (task->request_count > 0 && task->mpi->status == RONDEL_OK) {
        rondel_status status =
            rondel__comm_test(&task->requests[task->request_count - 1]);

        if (status == RONDEL_PENDING)
            break;
        task->mpi->status = status;
        if (status == RONDEL_OK)
            task->request_count--;
    }
    return task->request_count == 0 && task->mpi->status == RONDEL_OK;
}

bool rondel__task_advance(rondel_task *task)
{
    bool moved = false;

    task->yielded = false;
    while (!task->yielded && test_requests(task) && task->next &&
           flags_are_set(task)) {
        rondel_task_step *step = task->next;

        task->next = NULL;
        step(task);
        moved = true;
    }
    return moved;
}
