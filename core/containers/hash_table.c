#include "core/containers/hash_table.h"

#include <stdlib.h>

enum { FIRST_CHAINS = 16 };

static bool allocate(rondel_table *table, size_t chains)
{
    *table = (rondel_table){.chains = calloc(chains, sizeof(rondel_hook *)),
                            .mask = chains - 1};
    return table->chains != NULL;
}

static void chain_up(rondel_table *table, rondel_hook *hook)
{
    rondel_hook **chain = &table->chains[hook->hash & table->mask];

    hook->next = *chain;
    *chain = hook;
    table->count++;
}

static void grow(rondel_table *table)
{
    rondel_table larger;

    if (!allocate(&larger, 2 * (table->mask + 1)))
        return;
    for (size_t i = 0; i <= table->mask; i++) {
        for (rondel_hook *hook = table->chains[i], *next; hook; hook = next) {
            next = hook->next;
            chain_up(&larger, hook);
        }
    }
    free(table->chains);
    *table = larger;
}

bool rondel__table_init(rondel_table *table)
{
    return allocate(table, FIRST_CHAINS);
}

void rondel__table_destroy(rondel_table *table)
{
    free(table->chains);
    table->chains = NULL;
}

void rondel__table_insert(rondel_table *table, rondel_hook *hook, uint64_t hash)
{
    if (table->count > table->mask / 2)
        grow(table);
    hook->hash = hash;
    chain_up(table, hook);
}

void rondel__table_remove(rondel_table *table, rondel_hook *hook)
{
    rondel_hook **link = &table->chains[hook->hash & table->mask];

    while (*link != hook)
        link = &(*link)->next;
    *link = hook->next;
    table->count--;
}
