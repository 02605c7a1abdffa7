/* Encodes control messages, and manages the dictionary of defined calls. */
#include "coordinator/protocol/wire.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <stdlib.h>

/* Room that is always kept for the tokens that must not fail. */
#define SPARE_BYTES (4 * sizeof(rondel_token) + 2 * sizeof(rondel_notice))

#define STAMP_BYTES (2 * sizeof(uint64_t))

/* Limits the dictionary's memory when calls have long lists. It holds at most
 * this much for each slot on average, but always holds its newest entry. */
#define BYTES_PER_SLOT 512

bool rondel__dictionary_extend(rondel_dictionary *dictionary, uint32_t slot)
{
    uint32_t length = rondel__min(2 * slot + 2, dictionary->capacity);
    rondel_entry **entries;

    if (slot < dictionary->length)
        return true;
    entries = realloc(dictionary->entries, length * sizeof(rondel_entry *));
    if (!entries)
        return false;
    while (dictionary->length < length)
        entries[dictionary->length++] = NULL;
    dictionary->entries = entries;
    return true;
}

void rondel__dictionary_destroy(rondel_dictionary *dictionary)
{
    for (uint32_t slot = 0; slot < dictionary->length; slot++)
        rondel__entry_unref(dictionary->registry, dictionary->entries[slot]);
    free(dictionary->entries);
}

static rondel_status reserve(rondel_encoder *encoder, size_t bytes)
{
    return rondel__buffer_reserve(&encoder->out, bytes + SPARE_BYTES)
               ? RONDEL_OK
               : rondel__no_memory("control messages");
}

static void put(rondel_encoder *encoder, rondel_token_type type, uint32_t slot,
                size_t value)
{
    rondel_token token = rondel__token(type, slot, value);

    rondel__buffer_put(&encoder->out, &token, sizeof token);
}

rondel_status rondel__encoder_init(rondel_encoder *encoder,
                                   rondel_registry *registry,
                                   rondel_direction direction, uint32_t slots)
{
    *encoder = (rondel_encoder){
        .dictionary = {.registry = registry, .capacity = slots},
        .direction = direction};
    return reserve(encoder, 0);
}

void rondel__encoder_destroy(rondel_encoder *encoder)
{
    rondel__dictionary_destroy(&encoder->dictionary);
    rondel__buffer_destroy(&encoder->out);
}

static size_t definition_bytes(const rondel_entry *entry)
{
    return sizeof entry->key->size + entry->key->size + entry->size;
}

/* Slots are filled in rotation, so the oldest is always the next to go. */
static void forget_oldest(rondel_encoder *encoder)
{
    rondel_dictionary *dictionary = &encoder->dictionary;
    uint32_t slot = encoder->oldest_slot;
    rondel_entry *entry = dictionary->entries[slot];

    put(encoder, RONDEL_TOKEN_FORGET, slot, 0);
    encoder->oldest_slot = (slot + 1) % dictionary->capacity;
    encoder->defined_bytes -= definition_bytes(entry);
    dictionary->entries[slot] = NULL;
    entry->slots[encoder->direction] = RONDEL_NO_SLOT;
    rondel__entry_unref(dictionary->registry, entry);
}

static rondel_status make_room(rondel_encoder *encoder, size_t bytes)
{
    rondel_dictionary *dictionary = &encoder->dictionary;
    size_t budget = (size_t)dictionary->capacity * BYTES_PER_SLOT;

    if (!rondel__dictionary_extend(dictionary, encoder->next_slot))
        return rondel__no_memory("the registry");
    while (
        dictionary->entries[encoder->next_slot] ||
        (encoder->defined_bytes && encoder->defined_bytes + bytes > budget)) {
        if (reserve(encoder, sizeof(rondel_token)) != RONDEL_OK)
            return RONDEL_ERR_NOMEM;
        forget_oldest(encoder);
    }
    return reserve(encoder, sizeof(rondel_token) + bytes);
}

static rondel_status define(rondel_encoder *encoder, rondel_entry *entry)
{
    size_t bytes = definition_bytes(entry);
    uint32_t slot = encoder->next_slot;
    const rondel_key *key = entry->key;
    rondel_status status = make_room(encoder, bytes);

    if (status != RONDEL_OK)
        return status;
    put(encoder, RONDEL_TOKEN_DEFINE, slot, bytes);
    rondel__buffer_put(&encoder->out, &key->size, sizeof key->size);
    rondel__buffer_put(&encoder->out, key->text, key->size);
    rondel__buffer_put(&encoder->out, entry->signature, entry->size);

    encoder->dictionary.entries[slot] = rondel__entry_ref(entry);
    encoder->next_slot = (slot + 1) % encoder->dictionary.capacity;
    encoder->defined_bytes += bytes;
    entry->slots[encoder->direction] = slot;
    return RONDEL_OK;
}

static void put_stamp(rondel_encoder *encoder, const rondel_arrival *last)
{
    put(encoder, RONDEL_TOKEN_STAMP, 0, STAMP_BYTES);
    rondel__buffer_put(&encoder->out, &last->stamp, sizeof last->stamp);
    rondel__buffer_put(&encoder->out, &last->spread_ns, sizeof last->spread_ns);
    encoder->last.stamp = last->stamp;
    encoder->last.spread_ns = last->spread_ns;
}

rondel_status rondel__encoder_call(rondel_encoder *encoder, rondel_entry *entry,
                                   const rondel_arrival *last)
{
    rondel_status status = RONDEL_OK;

    if (entry->slots[encoder->direction] == RONDEL_NO_SLOT)
        status = define(encoder, entry);
    if (status == RONDEL_OK)
        status = reserve(encoder, 3 * sizeof(rondel_token) + STAMP_BYTES);
    if (status != RONDEL_OK)
        return status;
    if (last->stamp != encoder->last.stamp ||
        last->spread_ns != encoder->last.spread_ns)
        put_stamp(encoder, last);
    if (last->absent != encoder->last.absent)
        put(encoder, RONDEL_TOKEN_ABSENT, 0, (size_t)last->absent);
    encoder->last.absent = last->absent;
    put(encoder, RONDEL_TOKEN_CALL, entry->slots[encoder->direction],
        (size_t)last->rank);
    return RONDEL_OK;
}

rondel_status rondel__encoder_forward(rondel_encoder *encoder,
                                      rondel_bytes bytes)
{
    rondel_status status = reserve(encoder, bytes.size);

    if (status == RONDEL_OK)
        rondel__buffer_put(&encoder->out, bytes.data, bytes.size);
    return status;
}

void rondel__encoder_cut(rondel_encoder *encoder)
{
    put(encoder, RONDEL_TOKEN_CUT, 0, 0);
}

void rondel__encoder_notice(rondel_encoder *encoder,
                            const rondel_notice *notice)
{
    size_t bytes = offsetof(rondel_notice, text) + strlen(notice->text);

    put(encoder, RONDEL_TOKEN_NOTICE, 0, bytes);
    rondel__buffer_put(&encoder->out, notice, bytes);
}

void rondel__encoder_finished(rondel_encoder *encoder)
{
    put(encoder, RONDEL_TOKEN_FINISHED, 0, 0);
}
