/* Small arithmetic and layout helpers. */
#ifndef RONDEL_CORE_UTIL_UTIL_H
#define RONDEL_CORE_UTIL_UTIL_H

#include <stddef.h>
#include <stdint.h>

#define RONDEL_KIB ((size_t)1 << 10)
#define RONDEL_MIB ((size_t)1 << 20)

#define RONDEL_US UINT64_C(1000)
#define RONDEL_MS UINT64_C(1000000)
#define RONDEL_SECOND UINT64_C(1000000000)
#define RONDEL_NEVER UINT64_MAX

/* The distance that avoids false sharing. It is two cache lines, since
 * processors fetch them in pairs. */
#define RONDEL_LINE_BYTES 128

#define RONDEL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The bytes of a struct up to the end of a field. */
#define RONDEL_BYTES_THROUGH(type, field)                                      \
    (offsetof(type, field) + sizeof(((type *)NULL)->field))

#define RONDEL_CONTAINER_OF(pointer, type, field)                              \
    ((type *)(void *)((char *)(pointer)-offsetof(type, field)))

/* Call this between two polls of memory that another core will write. */
static inline void rondel__relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline uint64_t rondel__min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t rondel__max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t rondel__divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t rondel__round_up(uint64_t value, uint64_t unit)
{
    return rondel__divide_up(value, unit) * unit;
}

#endif
