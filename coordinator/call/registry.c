#include "coordinator/call/registry.h"

#include "core/containers/hash.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <assert.h>

bool rondel__bytes_equal(rondel_bytes a, rondel_bytes b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

rondel_status rondel__registry_init(rondel_registry *registry)
{
    *registry = (rondel_registry){0};
    if (rondel__hash_table_init(&registry->keys) &&
        rondel__hash_table_init(&registry->entries))
        return RONDEL_OK;
    rondel__registry_destroy(registry);
    return rondel__no_memory("the registry");
}

void rondel__registry_destroy(rondel_registry *registry)
{
    assert(registry->keys.count == 0 && registry->entries.count == 0);
    rondel__hash_table_destroy(&registry->keys);
    rondel__hash_table_destroy(&registry->entries);
    rondel__slabs_destroy(&registry->slabs);
}

/* A new key has no references yet. */
static rondel_key *intern_key(rondel_registry *registry, rondel_bytes name)
{
    uint64_t hash = rondel__hash(0, name.data, name.size);
    rondel_hash_link *hook = rondel__hash_table_chain(&registry->keys, hash);
    rondel_key *key;

    for (; hook; hook = hook->next) {
        key = RONDEL_CONTAINER_OF(hook, rondel_key, hook);
        if (hook->hash == hash &&
            rondel__bytes_equal((rondel_bytes){key->text, key->size}, name))
            return key;
    }
    key = rondel__slabs_alloc(&registry->slabs, sizeof *key + name.size + 1);
    if (!key)
        return NULL;
    *key = (rondel_key){.size = (uint32_t)name.size};
    memcpy(key->text, name.data, name.size);
    key->text[name.size] = '\0';
    key->joins = strcmp(key->text, RONDEL_JOIN_NAME) == 0;
    rondel__hash_table_insert(&registry->keys, &key->hook, hash);
    return key;
}

static void erase_key_if_unused(rondel_registry *registry, rondel_key *key)
{
    if (key->refs > 0)
        return;
    rondel__hash_table_remove(&registry->keys, &key->hook);
    rondel__slabs_free(&registry->slabs, key);
}

static rondel_entry *intern_entry(rondel_registry *registry, rondel_key *key,
                                  rondel_bytes signature)
{
    uint64_t hash =
        rondel__hash(key->hook.hash, signature.data, signature.size);
    rondel_hash_link *hook = rondel__hash_table_chain(&registry->entries, hash);
    rondel_entry *entry;

    for (; hook; hook = hook->next) {
        entry = RONDEL_CONTAINER_OF(hook, rondel_entry, hook);
        if (hook->hash == hash && entry->key == key &&
            rondel__bytes_equal(rondel__entry_signature(entry), signature))
            return entry;
    }
    entry =
        rondel__slabs_alloc(&registry->slabs, sizeof *entry + signature.size);
    if (!entry)
        return NULL;
    *entry = (rondel_entry){.key = key,
                            .slots = {RONDEL_NO_SLOT, RONDEL_NO_SLOT},
                            .size = (uint32_t)signature.size};
    memcpy(entry->signature, signature.data, signature.size);
    rondel__hash_table_insert(&registry->entries, &entry->hook, hash);
    key->refs++;
    return entry;
}

rondel_entry *rondel__registry_intern(rondel_registry *registry,
                                      rondel_bytes name, rondel_bytes signature)
{
    rondel_key *key = intern_key(registry, name);

    if (!key)
        return NULL;
    if (!key->recent ||
        !rondel__bytes_equal(rondel__entry_signature(key->recent), signature))
        key->recent = intern_entry(registry, key, signature);
    if (key->recent)
        return rondel__entry_ref(key->recent);
    erase_key_if_unused(registry, key);
    return NULL;
}

void rondel__registry_erase(rondel_registry *registry, rondel_entry *entry)
{
    rondel_key *key = entry->key;

    if (key->recent == entry)
        key->recent = NULL;
    if (registry->latest == entry)
        registry->latest = NULL;
    registry->erasures++;
    rondel__hash_table_remove(&registry->entries, &entry->hook);
    rondel__slabs_free(&registry->slabs, entry);
    key->refs--;
    erase_key_if_unused(registry, key);
}
