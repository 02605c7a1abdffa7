#include "core/containers/hash_table.h"

#include <stdlib.h>

enum { FIRST_CHAINS = 16 };

static bool allocate(rondel_hash_table *table, size_t chains)
{
    *table = (rondel_hash_table){.mask = chains - 1};
    table->chains = calloc(chains, sizeof(rondel_hash_link *));
    return table->chains != NULL;
}

static void push(rondel_hash_table *table, rondel_hash_link *link)
{
    rondel_hash_link **chain = &table->chains[link->hash & table->mask];

    link->next = *chain;
    *chain = link;
    table->count++;
}

static void grow(rondel_hash_table *table)
{
    rondel_hash_table larger;

    if (!allocate(&larger, 2 * (table->mask + 1)))
        return;
    for (size_t i = 0; i <= table->mask; i++) {
        for (rondel_hash_link *at = table->chains[i], *next; at; at = next) {
            next = at->next;
            push(&larger, at);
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

void rondel__hash_table_insert(rondel_hash_table *table, rondel_hash_link *link,
                               uint64_t hash)
{
    if (table->count > table->mask / 2)
        grow(table);
    link->hash = hash;
    push(table, link);
}

void rondel__hash_table_remove(rondel_hash_table *table, rondel_hash_link *link)
{
    rondel_hash_link **at = &table->chains[link->hash & table->mask];

    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    table->count--;
}
