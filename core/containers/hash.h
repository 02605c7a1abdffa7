/* A quick hash for short keys that the application itself chose. */
#ifndef RONDEL_CORE_CONTAINERS_HASH_H
#define RONDEL_CORE_CONTAINERS_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t rondel__hash_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ (hash >> 32);
}

static inline uint64_t rondel__hash(uint64_t seed, const void *key, size_t size)
{
    const unsigned char *bytes = key;
    uint64_t hash = rondel__hash_mix(seed, size);
    uint64_t word = 0;

    if (size < sizeof word) {
        for (size_t i = 0; i < size; i++)
            word = word << 8 | bytes[i];
    } else {
        for (size_t i = 0; i + sizeof word < size; i += sizeof word) {
            memcpy(&word, bytes + i, sizeof word);
            hash = rondel__hash_mix(hash, word);
        }
        memcpy(&word, bytes + size - sizeof word, sizeof word);
    }
    /* Twice, so that the last bytes reach the lowest bits. */
    return rondel__hash_mix(rondel__hash_mix(hash, word), 0);
}

#endif
