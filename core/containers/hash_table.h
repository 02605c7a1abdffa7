/* An intrusive hash table. Users walk a chain and compare keys themselves. */
#ifndef RONDEL_CORE_CONTAINERS_HASH_TABLE_H
#define RONDEL_CORE_CONTAINERS_HASH_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct rondel_hash_link {
    struct rondel_hash_link *next;
    uint64_t hash;
} rondel_hash_link;

typedef struct rondel_hash_table {
    rondel_hash_link **chains;
    size_t mask; /* the number of chains, less one */
    size_t count;
} rondel_hash_table;

bool rondel__hash_table_init(rondel_hash_table *table);
void rondel__hash_table_destroy(rondel_hash_table *table);

/* This cannot fail: a table that cannot grow gets longer chains. */
void rondel__hash_table_insert(rondel_hash_table *table, rondel_hash_link *link,
                               uint64_t hash);
void rondel__hash_table_remove(rondel_hash_table *table,
                               rondel_hash_link *link);

static inline rondel_hash_link *
rondel__hash_table_chain(const rondel_hash_table *table, uint64_t hash)
{
    return table->chains[hash & table->mask];
}

#endif
