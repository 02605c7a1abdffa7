/*
 * The registry stores each name and each call that this rank knows exactly
 * once. So two calls are equal just when their entries are the same pointer.
 * Keys and entries are reference-counted.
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

/* A rank sends control messages to its parent and to its children. */
typedef enum rondel_direction {
    RONDEL_UP,
    RONDEL_DOWN,
    RONDEL_DIRECTIONS
} rondel_direction;

#define RONDEL_NO_SLOT UINT32_MAX

/* A rank that makes any call under this name has joined, even if it refused the
 * call. */
#define RONDEL_JOIN_NAME "rondel.join"

/* A name. The empty one stands for all unnamed calls. */
typedef struct rondel_key {
    rondel_hash_link hook;
    struct rondel_entry *recent;        /* its latest entry; not counted */
    struct rondel_open_call *open_call; /* the negotiator's, or NULL */
    rondel_request *request;            /* in flight under this name, or NULL */
    uint32_t refs;
    uint32_t size;
    bool joins;  /* it is RONDEL_JOIN_NAME */
    char text[]; /* ends in a NUL */
} rondel_key;

/* A name with a signature. */
typedef struct rondel_entry {
    rondel_hash_link hook;
    rondel_key *key;
    /* The call that followed this one last time. It is not counted, so it is
     * valid only while `erasures` equals the registry's. */
    struct rondel_entry *successor;
    uint64_t erasures;
    uint32_t slots[RONDEL_DIRECTIONS]; /* its slot in each encoder */
    uint32_t refs;
    uint32_t size;
    _Alignas(uint64_t) char signature[];
} rondel_entry;

typedef struct rondel_registry {
    rondel_hash_table keys, entries;
    rondel_entry *latest; /* this rank's last call; not counted */
    uint64_t erasures;
    rondel_slabs slabs; /* hold the keys and the entries */
} rondel_registry;

rondel_status rondel__registry_init(rondel_registry *registry);

/* All references must have been released. */
void rondel__registry_destroy(rondel_registry *registry);

/* Return a new reference to the call's entry, or NULL if memory is short. */
rondel_entry *rondel__registry_intern(rondel_registry *registry,
                                      rondel_bytes name,
                                      rondel_bytes signature);

void rondel__registry_erase(rondel_registry *registry, rondel_entry *entry);

/* Remember the order of calls, which training repeats at every step. */
static inline void rondel__registry_note_call(rondel_registry *registry,
                                              rondel_entry *entry)
{
    if (registry->latest) {
        registry->latest->successor = entry;
        registry->latest->erasures = registry->erasures;
    }
    registry->latest = entry;
}

/* Guess this rank's next call. It may return NULL. */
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
