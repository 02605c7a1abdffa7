/* Tables of functions from libraries that are loaded at run time. */
#ifndef RONDEL_CORE_OS_SYMBOLS_H
#define RONDEL_CORE_OS_SYMBOLS_H

#include <stddef.h>

typedef struct rondel_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
} rondel_symbol;

/* Fills a table of function pointers from a library. Returns the name of the
 * first symbol that is missing, or NULL. */
const char *rondel__symbols_find(void *table, void *library,
                                 const rondel_symbol *symbols, size_t count);

#endif
