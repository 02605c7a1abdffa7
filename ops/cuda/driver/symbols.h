/* Fills a table of function pointers from a library loaded at run time. */
#ifndef RONDEL_OPS_CUDA_DRIVER_SYMBOLS_H
#define RONDEL_OPS_CUDA_DRIVER_SYMBOLS_H

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

typedef struct rondel_symbol {
    const char *name;
    size_t offset; /* in the table */
} rondel_symbol;

/* Gives the name of the first that is missing, or NULL. */
static inline const char *rondel__symbols_find(void *table, void *library,
                                               const rondel_symbol *symbols,
                                               size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);

        if (!address)
            return symbols[i].name;
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return NULL;
}

#endif
