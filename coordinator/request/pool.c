#include "coordinator/request/pool.h"

#include <stdlib.h>

enum { MOST_SPARE = 4096 };

/* The value of `returned` in a closed pool. It is never dereferenced. */
static rondel_request *closed_marker(rondel_pool *pool)
{
    return (rondel_request *)(void *)pool;
}

void rondel__pool_give(rondel_pool *pool, rondel_request *request)
{
    pool->in_use--;
    if (request->error)
        free(request->error);
    if (pool->closed || pool->spare_count == MOST_SPARE) {
        free(request);
        return;
    }
    request->next_spare = pool->spare;
    pool->spare = request;
    pool->spare_count++;
}

static void take_returned(rondel_pool *pool, rondel_request *replacement)
{
    rondel_request *request = atomic_exchange(&pool->returned, replacement);

    while (request) {
        rondel_request *next = request->next_spare;

        rondel__pool_give(pool, request);
        request = next;
    }
}

size_t rondel__pool_count_in_use(rondel_pool *pool)
{
    if (!pool->closed)
        take_returned(pool, NULL);
    return pool->in_use;
}

rondel_request *rondel__pool_take(rondel_pool *pool)
{
    rondel_request *request;

    if (!pool->spare)
        take_returned(pool, NULL);
    request = pool->spare;
    if (request) {
        pool->spare = request->next_spare;
        pool->spare_count--;
    } else {
        request = malloc(sizeof *request);
    }
    pool->in_use += request != NULL;
    return request;
}

bool rondel__pool_give_unlocked(rondel_pool *pool, rondel_request *request)
{
    rondel_request *top = atomic_load(&pool->returned);

    do {
        if (top == closed_marker(pool))
            return false;
        request->next_spare = top;
    } while (!atomic_compare_exchange_weak(&pool->returned, &top, request));
    return true;
}

void rondel__pool_close(rondel_pool *pool)
{
    pool->closed = true;
    take_returned(pool, closed_marker(pool));
    while (pool->spare) {
        rondel_request *request = pool->spare;

        pool->spare = request->next_spare;
        free(request);
    }
}
