/*
 * The names and calls that this rank knows of, each stored once, so that two
 * calls are the same exactly when their entries are the same pointer. Both are
 * counted, and go with their last reference.
 */
#ifndef RONDEL_COORDINATOR_CALL_REGISTRY_H
#define RONDEL_COORDINATOR_CALL_REGISTRY_H

#include "core/containers/hash_table.h"
#include "core/containers/slabs.h"
#include "core/rondel.h"

typedef struct rondel_bytes {
    const void *data;
    size_t size;
} rondel_bytes;

/* The two streams that a rank writes. */
typedef enum rondel_direction {
    RONDEL_UP,
    RONDEL_DOWN,
    RONDEL_DIRECTIONS
} rondel_direction;

#define RONDEL_NO_SLOT UINT32_MAX

/* Whatever a rank passes under this name, a refusal too, it has then joined. */
#define RONDEL_JOIN_NAME "rondel.join"

/* A name. The empty one stands for all unnamed calls. */
typedef struct rondel_key {
    rondel_hash_link hook;
    struct rondel_entry *recent; /* a guess at its next call; not counted */
    struct rondel_open_call *open_call; /* the negotiator's */
    rondel_request *request; /* the group's: in flight under this name */
    uint32_t refs;
    uint32_t size;
    bool joins;  /* it is RONDEL_JOIN_NAME */
    char text[]; /* terminated */
} rondel_key;

/* A name with a signature. */
typedef struct rondel_entry {
    rondel_hash_link hook;
    rondel_key *key;
    /* The call that this rank made after it last time. Not counted, so it holds
     * only while the registry's `erasures` are as they were. */
    struct rondel_entry *successor;
    uint64_t erasures;
    uint32_t slots[RONDEL_DIRECTIONS]; /* each encoder's */
    uint32_t refs;
    uint32_t size;
    _Alignas(uint64_t) char signature[];
} rondel_entry;

typedef struct rondel_registry {
    rondel_hash_table keys, entries;
    rondel_entry *latest; /* that this rank has called; not counted */
    uint64_t erasures;
    rondel_slabs slabs; /* of both */
} rondel_registry;

rondel_status rondel__registry_init(rondel_registry *registry);

/* All references must have been given back. */
void rondel__registry_destroy(rondel_registry *registry);

/* A new reference to the call's entry; NULL if memory is short. */
rondel_entry *rondel__registry_intern(rondel_registry *registry,
                                      rondel_bytes name,
                                      rondel_bytes signature);

void rondel__registry_erase(rondel_registry *registry, rondel_entry *entry);

/* Training makes the same calls in the same order at every step. */
static inline void rondel__registry_note_call(rondel_registry *registry,
                                              rondel_entry *entry)
{
    if (registry->latest) {
        registry->latest->successor = entry;
        registry->latest->erasures = registry->erasures;
    }
    registry->latest = entry;
}

/* A guess at this rank's next call, or NULL. */
static inline rondel_entry *
rondel__registry_predict(const rondel_registry *registry)
{
    const rondel_entry *latest = registry->latest;

    return latest && latest->erasures == registry->erasures ? latest->successor
                                                            : NULL;
}

static inline rondel_entry *rondel__entry_ref(rondel_entry *entry)
{
    entry->refs++;
    return entry;
}

static inline void rondel__entry_unref(rondel_registry *registry,
                                       rondel_entry *entry)
{
    if (entry && --entry->refs == 0)
        rondel__registry_erase(registry, entry);
}

static inline rondel_bytes rondel__entry_name(const rondel_entry *entry)
{
    return (rondel_bytes){entry->key->text, entry->key->size};
}

static inline rondel_bytes rondel__entry_signature(const rondel_entry *entry)
{
    return (rondel_bytes){entry->signature, entry->size};
}

static inline bool rondel__entry_is_named(const rondel_entry *entry)
{
    return entry->key->size > 0;
}

bool rondel__bytes_equal(rondel_bytes a, rondel_bytes b);

#endif
