#include "core/containers/hash_table.h"

#include <stdlib.h>

enum { FIRST_CHAINS = 16 };

static bool allocate(rondel_hash_table *table, size_t chains)
{
    *table = (rondel_hash_table){.chains =
                                     calloc(chains, sizeof(rondel_hash_link *)),
                                 .mask = chains - 1};
    return table->chains != NULL;
}

static void chain_up(rondel_hash_table *table, rondel_hash_link *hook)
{
    rondel_hash_link **chain = &table->chains[hook->hash & table->mask];

    hook->next = *chain;
    *chain = hook;
    table->count++;
}

static void grow(rondel_hash_table *table)
{
    rondel_hash_table larger;

    if (!allocate(&larger, 2 * (table->mask + 1)))
        return;
    for (size_t i = 0; i <= table->mask; i++) {
        for (rondel_hash_link *hook = table->chains[i], *next; hook;
             hook = next) {
            next = hook->next;
            chain_up(&larger, hook);
        }
    }
    free(table->chains);
    *table = larger;
}

bool rondel__hash_table_init(rondel_hash_table *table)
{
    return allocate(table, FIRST_CHAINS);
}

void rondel__hash_table_destroy(rondel_hash_table *table)
{
    free(table->chains);
    table->chains = NULL;
}

void rondel__hash_table_insert(rondel_hash_table *table, rondel_hash_link *hook,
                               uint64_t hash)
{
    if (table->count > table->mask / 2)
        grow(table);
    hook->hash = hash;
    chain_up(table, hook);
}

void rondel__hash_table_remove(rondel_hash_table *table, rondel_hash_link *hook)
{
    rondel_hash_link **link = &table->chains[hook->hash & table->mask];

    while (*link != hook)
        link = &(*link)->next;
    *link = hook->next;
    table->count--;
}
