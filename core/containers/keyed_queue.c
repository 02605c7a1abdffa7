#include "core/containers/keyed_queue.h"

#include "core/containers/hash.h"

static uint64_t hash_of(rondel_queue_key key)
{
    return rondel__hash(0, &key, sizeof key);
}

bool rondel__keyed_init(rondel_keyed_queue *queue)
{
    TAILQ_INIT(&queue->entries);
    queue->pushed = 0;
    return rondel__hash_table_init(&queue->oldest);
}

void rondel__keyed_destroy(rondel_keyed_queue *queue)
{
    rondel__hash_table_destroy(&queue->oldest);
}

rondel_keyed_link *rondel__keyed_find(const rondel_keyed_queue *queue,
                                      rondel_queue_key key)
{
    rondel_hash_link *hook =
        rondel__hash_table_chain(&queue->oldest, hash_of(key));

    for (; hook; hook = hook->next) {
        rondel_keyed_link *link = (rondel_keyed_link *)hook;

        if (link->key.first == key.first && link->key.second == key.second)
            return link;
    }
    return NULL;
}

void rondel__keyed_push(rondel_keyed_queue *queue, rondel_keyed_link *link,
                        rondel_queue_key key)
{
    rondel_keyed_link *oldest = rondel__keyed_find(queue, key);

    link->key = key;
    link->position = queue->pushed++;
    TAILQ_INSERT_TAIL(&queue->entries, link, in_order);
    if (!oldest) {
        link->older = link->newer = link;
        rondel__hash_table_insert(&queue->oldest, &link->hook, hash_of(key));
        return;
    }
    link->older = oldest->older;
    link->newer = oldest;
    oldest->older->newer = link;
    oldest->older = link;
}

void rondel__keyed_remove(rondel_keyed_queue *queue, rondel_keyed_link *link)
{
    bool is_oldest = link->position <= link->older->position;

    TAILQ_REMOVE(&queue->entries, link, in_order);
    link->older->newer = link->newer;
    link->newer->older = link->older;
    if (!is_oldest)
        return;
    rondel__hash_table_remove(&queue->oldest, &link->hook);
    if (link->newer != link)
        rondel__hash_table_insert(&queue->oldest, &link->newer->hook,
                                  link->hook.hash);
}
