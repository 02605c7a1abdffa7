#include "core/containers/buffer.h"

#include "core/util/util.h"

#include <stdlib.h>

bool rondel__buffer_grow(rondel_buffer *buffer, size_t bytes)
{
    size_t size = rondel__buffer_size(buffer);
    size_t capacity = 2 * (size + bytes);

    if (capacity > buffer->capacity) {
        char *memory = realloc(buffer->memory, capacity);

        if (!memory)
            return false;
        buffer->memory = memory;
        buffer->capacity = capacity;
    }
    memmove(buffer->memory, buffer->memory + buffer->head, size);
    buffer->head = 0;
    buffer->tail = size;
    return true;
}

size_t rondel__buffer_take(rondel_buffer *buffer, void *out, size_t most)
{
    size_t bytes = rondel__min(most, rondel__buffer_size(buffer));

    if (bytes > 0)
        memcpy(out, buffer->memory + buffer->head, bytes);
    buffer->head += bytes;
    if (buffer->head == buffer->tail)
        buffer->head = buffer->tail = 0;
    return bytes;
}

void rondel__buffer_destroy(rondel_buffer *buffer)
{
    free(buffer->memory);
    *buffer = (rondel_buffer){0};
}
