/* A free list of requests, so that a training step allocates nothing. */
#ifndef RONDEL_COORDINATOR_REQUEST_POOL_H
#define RONDEL_COORDINATOR_REQUEST_POOL_H

#include "coordinator/request/request.h"

/* All zeros is an empty pool. Only `returned` is used without the lock. */
typedef struct rondel_pool {
    rondel_request *spare;
    size_t spare_count;
    bool closed;
    size_t in_use; /* includes those on `returned` */
    /* A lock-free stack of requests that the application has released. */
    _Atomic(rondel_request *) returned;
} rondel_pool;

/* The request is not initialised. Returns NULL if memory is short. */
rondel_request *rondel__pool_take(rondel_pool *pool);
void rondel__pool_give(rondel_pool *pool, rondel_request *request);

/* How many requests are in use, leaving out those that have been returned. */
size_t rondel__pool_count_in_use(rondel_pool *pool);

/* Give a request back without the lock. Fails once the pool has closed. */
bool rondel__pool_give_unlocked(rondel_pool *pool, rondel_request *request);

/* Free the spare requests. Those still in use may be given back later. */
void rondel__pool_close(rondel_pool *pool);

#endif
