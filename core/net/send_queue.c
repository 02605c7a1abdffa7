#include "core/net/send_queue.h"

#include <stdlib.h>

typedef struct rondel_queued_send {
    SLIST_ENTRY(rondel_queued_send) link;
    rondel_comm_request request;
    max_align_t buffer[];
} queued_send;

static queued_send *pop(struct rondel_send_list *list)
{
    queued_send *first = SLIST_FIRST(list);

    if (first)
        SLIST_REMOVE_HEAD(list, link);
    return first;
}

static void put_back(rondel_send_queue *queue, queued_send *send)
{
    struct rondel_send_list *list =
        send->request.comm ? &queue->active : &queue->spare;

    SLIST_INSERT_HEAD(list, send, link);
}

bool rondel__send_queue_reserve(rondel_send_queue *queue, int count)
{
    while (count-- > 0) {
        queued_send *send = malloc(sizeof *send + queue->buffer_bytes);

        if (!send)
            return false;
        SLIST_INSERT_HEAD(&queue->spare, send, link);
    }
    return true;
}

void *rondel__send_queue_buffer(rondel_send_queue *queue)
{
    if (SLIST_EMPTY(&queue->spare) && !rondel__send_queue_reserve(queue, 1))
        return NULL;
    return SLIST_FIRST(&queue->spare)->buffer;
}

rondel_status rondel__send_queue_push(rondel_send_queue *queue, int rank,
                                      size_t bytes)
{
    queued_send *send = pop(&queue->spare);
    rondel_status status = rondel__comm_send(
        queue->comm, rank, queue->tag, send->buffer, bytes, &send->request);

    put_back(queue, send);
    return status;
}

rondel_status rondel__send_queue_test(rondel_send_queue *queue)
{
    struct rondel_send_list untested = queue->active;
    rondel_status result = RONDEL_OK;
    queued_send *send;

    SLIST_INIT(&queue->active);
    while ((send = pop(&untested))) {
        rondel_status status = rondel__comm_test(&send->request);

        if (status != RONDEL_OK && result >= RONDEL_OK)
            result = status;
        put_back(queue, send);
    }
    return result;
}

void rondel__send_queue_close(rondel_send_queue *queue)
{
    queued_send *send;

    while ((send = pop(&queue->active))) {
        rondel__comm_abandon(&send->request);
        rondel__comm_release_later(queue->comm, free, send);
    }
    while ((send = pop(&queue->spare)))
        free(send);
}
