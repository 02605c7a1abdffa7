/*
 * An intrusive queue whose entries have keys, which may repeat. It finds the
 * oldest entry with a key, and removes any entry, in constant time.
 */
#ifndef RONDEL_CORE_CONTAINERS_KEYED_QUEUE_H
#define RONDEL_CORE_CONTAINERS_KEYED_QUEUE_H

#include "core/containers/hash_table.h"

#include <sys/queue.h>

typedef struct rondel_queue_key {
    uint64_t first, second;
} rondel_queue_key;

typedef struct rondel_keyed_link {
    rondel_hash_link hook; /* only the oldest of each key is in the table */
    rondel_queue_key key;
    struct rondel_keyed_link *older, *newer; /* a ring of those with the key */
    TAILQ_ENTRY(rondel_keyed_link) in_order;
    uint64_t position; /* it is less for an older entry */
} rondel_keyed_link;

typedef struct rondel_keyed_queue {
    rondel_hash_table oldest;
    TAILQ_HEAD(, rondel_keyed_link) entries;
    uint64_t pushed;
} rondel_keyed_queue;

/* Returns false if memory is short. Nothing else can fail. */
bool rondel__keyed_init(rondel_keyed_queue *queue);

/* The queue may also be zeroed, or destroyed already. */
void rondel__keyed_destroy(rondel_keyed_queue *queue);

void rondel__keyed_push(rondel_keyed_queue *queue, rondel_keyed_link *link,
                        rondel_queue_key key);
void rondel__keyed_remove(rondel_keyed_queue *queue, rondel_keyed_link *link);

/* The oldest entry with the key, or NULL. */
rondel_keyed_link *rondel__keyed_find(const rondel_keyed_queue *queue,
                                      rondel_queue_key key);

/* The oldest entry of all, or NULL. */
static inline rondel_keyed_link *
rondel__keyed_first(const rondel_keyed_queue *queue)
{
    return TAILQ_FIRST(&queue->entries);
}

#endif
