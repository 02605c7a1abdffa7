/* An intrusive hash table. Users walk a chain and compare keys themselves. */
#ifndef RONDEL_CORE_CONTAINERS_HASH_TABLE_H
#define RONDEL_CORE_CONTAINERS_HASH_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct rondel_hook {
    struct rondel_hook *next;
    uint64_t hash;
} rondel_hook;

typedef struct rondel_table {
    rondel_hook **chains;
    size_t mask; /* chains, less one */
    size_t count;
} rondel_table;

bool rondel__table_init(rondel_table *table);
void rondel__table_destroy(rondel_table *table);

/* Cannot fail: a table that cannot grow gets longer chains. */
void rondel__table_insert(rondel_table *table, rondel_hook *hook,
                          uint64_t hash);
void rondel__table_remove(rondel_table *table, rondel_hook *hook);

static inline rondel_hook *rondel__table_chain(const rondel_table *table,
                                               uint64_t hash)
{
    return table->chains[hash & table->mask];
}

#endif
