/* The free parts of a range of offsets. The lowest that fits is taken first,
 * which keeps what is in use together. */
#ifndef RONDEL_CORE_CONTAINERS_FREE_LIST_H
#define RONDEL_CORE_CONTAINERS_FREE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct rondel_bounds {
    size_t start, end;
} rondel_bounds;

typedef struct rondel_free_list {
    rondel_bounds *holes; /* ascending, and never adjacent */
    size_t count, capacity;
    size_t taken; /* intervals that have not been given back */
} rondel_free_list;

/* These two return false if there is no room, or no memory. */
bool rondel__free_list_init(rondel_free_list *self, size_t bytes);
bool rondel__free_list_take(rondel_free_list *self, size_t bytes,
                            rondel_bounds *taken);

void rondel__free_list_give(rondel_free_list *self, rondel_bounds interval);
void rondel__free_list_destroy(rondel_free_list *self);

#endif
