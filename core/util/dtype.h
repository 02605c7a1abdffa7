/* The names and sizes of the element types. */
#ifndef RONDEL_CORE_UTIL_DTYPE_H
#define RONDEL_CORE_UTIL_DTYPE_H

#include "core/rondel.h"

typedef struct rondel_dtype_info {
    const char *name;
    size_t bytes;
} rondel_dtype_info;

extern const rondel_dtype_info rondel__dtypes[];

/* rondel_dtype_bytes() for a dtype that has been checked. */
static inline size_t rondel__dtype_bytes(rondel_dtype dtype)
{
    return rondel__dtypes[dtype].bytes;
}

#endif
