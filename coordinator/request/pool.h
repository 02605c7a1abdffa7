/* Spent requests, kept so that a training step allocates nothing. */
#ifndef RONDEL_COORDINATOR_REQUEST_POOL_H
#define RONDEL_COORDINATOR_REQUEST_POOL_H

#include "coordinator/request/request.h"

/* All zeros is an empty pool. Under the engine's lock, but for the slot. */
typedef struct rondel_pool {
    rondel_request *spare;
    size_t spare_count;
    bool closed;
    size_t in_use; /* those in the slot included */
    /* A stack that takes requests back without the lock. */
    _Atomic(rondel_request *) slot;
} rondel_pool;

/* Uninitialised; NULL if memory is short. */
rondel_request *rondel__pool_take(rondel_pool *pool);
void rondel__pool_give(rondel_pool *pool, rondel_request *request);

/* The requests that are lent, without those that have been posted back. */
size_t rondel__pool_count_in_use(rondel_pool *pool);

/* Whether at least `limit` are lent. */
static inline bool rondel__pool_is_at_limit(rondel_pool *pool, size_t limit)
{
    return pool->in_use >= limit && rondel__pool_count_in_use(pool) >= limit;
}

/* Give a request back without the lock. False once the pool has closed. */
bool rondel__pool_give_unlocked(rondel_pool *pool, rondel_request *request);

/* Free the spares. Requests that are still lent may be given back later. */
void rondel__pool_close(rondel_pool *pool);

/* Whether it has closed, and nothing is lent. */
static inline bool rondel__pool_is_finished(const rondel_pool *pool)
{
    return pool->closed && pool->in_use == 0;
}

#endif
