#include "names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BURST = 50, MOST_DIMS = 4, MOST_PADDING = 199 };
enum { BLOCK_BYTES = 8192, ALIGNMENT = 64 };

/* As a framework allocates a tensor. The engine's blocks come in between. */
static int64_t *new_block(void)
{
    void *block = aligned_alloc(ALIGNMENT, BLOCK_BYTES);

    if (!block)
        job_abort("out of memory");
    return memset(block, 0, BLOCK_BYTES);
}

/* Names and signatures of many lengths give the allocator the most trouble. */
static rondel_request *submit(const bench_job *job, uint64_t number,
                              int64_t *value)
{
    static const int64_t shape[MOST_DIMS] = {1, 1, 1, 1};
    rondel_tensor tensor = rondel_tensor_of(
        value, value, RONDEL_INT64, (int)(number % (MOST_DIMS + 1)), shape);
    char name[MOST_PADDING + 32];
    rondel_request *request;

    *value = (int64_t)number;
    snprintf(name, sizeof name, "call/%0*" PRIu64,
             (int)(number * 7919 % MOST_PADDING), number);
    job_check(rondel_allreduce_async(job->world, name, &tensor, 1, RONDEL_SUM,
                                     NULL, &request));
    return request;
}

static uint64_t call_burst(const bench_job *job, uint64_t first, uint64_t count)
{
    rondel_request *requests[BURST];
    int64_t *values[BURST];
    uint64_t wrong = 0;

    for (uint64_t i = 0; i < count; i++) {
        values[i] = new_block();
        requests[i] = submit(job, first + i, values[i]);
    }
    for (uint64_t i = 0; i < count; i++) {
        job_check(rondel_wait(requests[i]));
        rondel_release(requests[i]);
        wrong += *values[i] != (int64_t)(first + i) * job->size;
        free(values[i]);
    }
    return wrong;
}

uint64_t names_call(const bench_job *job, uint64_t first, uint64_t end)
{
    uint64_t wrong = 0;

    for (uint64_t count = 1; first < end; first += count) {
        count = 1 + count % BURST;
        count = count < end - first ? count : end - first;
        wrong += call_burst(job, first, count);
    }
    return wrong;
}
