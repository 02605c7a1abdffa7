/* A queue of bytes: appended at the back, consumed from the front. */
#ifndef RONDEL_CORE_CONTAINERS_BUFFER_H
#define RONDEL_CORE_CONTAINERS_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* All zeros is an empty buffer. */
typedef struct rondel_buffer {
    char *memory;
    size_t head, tail, capacity;
} rondel_buffer;

bool rondel__buffer_grow(rondel_buffer *buffer, size_t bytes);
void rondel__buffer_destroy(rondel_buffer *buffer);

/* Move up to `most` bytes from the front to `out`, and return their number. */
size_t rondel__buffer_take(rondel_buffer *buffer, void *out, size_t most);

static inline size_t rondel__buffer_size(const rondel_buffer *buffer)
{
    return buffer->tail - buffer->head;
}

/* Make room to append `bytes`; false if memory is short. */
static inline bool rondel__buffer_reserve(rondel_buffer *buffer, size_t bytes)
{
    return (buffer->memory && buffer->capacity - buffer->tail >= bytes) ||
           rondel__buffer_grow(buffer, bytes);
}

/* Append into reserved room. */
static inline void rondel__buffer_put(rondel_buffer *buffer, const void *data,
                                      size_t bytes)
{
    memcpy(buffer->memory + buffer->tail, data, bytes);
    buffer->tail += bytes;
}

#endif
