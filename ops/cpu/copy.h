/* Copies to an output that is too large to stay in any cache. */
#ifndef RONDEL_OPS_CPU_COPY_H
#define RONDEL_OPS_CPU_COPY_H

#include "core/util.h"

/* The least size of such an output. */
#define RONDEL_UNCACHED_BYTES (16 * RONDEL_MIB)

/* As memcpy(), but spares the reading of the lines that it overwrites. memcpy()
 * cannot know to, as it sees the output a chunk at a time. */
void *rondel__copy_uncached(void *to, const void *from, size_t bytes);

#endif
