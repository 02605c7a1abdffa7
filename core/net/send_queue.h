/* Outgoing messages in buffers that the queue owns, so that the sender need not
 * wait for them. One thread at a time may use a queue. */
#ifndef RONDEL_CORE_NET_SEND_QUEUE_H
#define RONDEL_CORE_NET_SEND_QUEUE_H

#include "core/transport/comm.h"

#include <sys/queue.h>

/* Set the first three fields, and zero the rest. */
typedef struct rondel_send_queue {
    rondel_comm *comm;
    int tag;
    size_t buffer_bytes;
    SLIST_HEAD(rondel_send_list, rondel_queued_send) active, spare;
} rondel_send_queue;

/* Allocate buffers in advance. Returns false if memory is short. */
bool rondel__send_queue_reserve(rondel_send_queue *queue, int count);

/* The buffer that the next push will send, or NULL if memory is short. */
void *rondel__send_queue_buffer(rondel_send_queue *queue);
rondel_status rondel__send_queue_push(rondel_send_queue *queue, int rank,
                                      size_t bytes);

/* Returns RONDEL_PENDING until all sends have completed or one has failed. */
rondel_status rondel__send_queue_test(rondel_send_queue *queue);

/* Abandon the active sends, and free the other buffers. It may be repeated. */
void rondel__send_queue_close(rondel_send_queue *queue);

#endif
