/* Allocates memory, and draws random numbers that are the same on every
 * machine. */
#ifndef TRAIN_UTIL_H
#define TRAIN_UTIL_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Return zeroed memory, or exit. */
static inline void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count ? count : 1, bytes);

    if (!memory) {
        fprintf(stderr, "train: out of memory\n");
        exit(EXIT_FAILURE);
    }
    return memory;
}

/* This uses the high bits of a linear congruential generator. */
static inline uint32_t random_below(uint64_t *state, uint32_t limit)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*state >> 32) * limit >> 32);
}

#endif
