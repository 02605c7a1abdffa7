#include "ops/cpu/copy.h"

void *rondel__copy_uncached(void *to, const void *from, size_t bytes)
{
    size_t at = -(uintptr_t)to % RONDEL_BURST_BYTES;
    const char *source = from;
    char *target = to;

    if (!RONDEL_HAS_UNCACHED_STORES || bytes < RONDEL_UNCACHED_RUN_BYTES)
        return memcpy(to, from, bytes);
    memcpy(target, source, at);
    for (; at + RONDEL_BURST_BYTES <= bytes; at += RONDEL_BURST_BYTES)
        rondel__copy_burst(target + at, source + at);
    memcpy(target + at, source + at, bytes - at);
    rondel__copy_fence();
    return to;
}
