/* Seeded random numbers that are the same everywhere (SplitMix64). */
#ifndef RONDEL_TEST_RANDOM_H
#define RONDEL_TEST_RANDOM_H

#include <stdint.h>

static inline uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
    return random_next(state) % limit;
}

/* Fill `order` with 0 to count - 1, shuffled. */
static inline void random_order(uint64_t *state, int *order, int count)
{
    for (int i = 0; i < count; i++) {
        int j = (int)random_below(state, (uint64_t)i + 1);

        order[i] = j < i ? order[j] : i;
        order[j] = i;
    }
}

#endif
