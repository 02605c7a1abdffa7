/* Decodes and validates control messages. */
#include "coordinator/protocol/wire.h"

#include "coordinator/call/arguments.h"
#include "core/util/status.h"
#include "core/util/util.h"

void rondel__decoder_init(rondel_decoder *decoder, rondel_registry *registry,
                          uint32_t slots, int ranks, int branch_ranks)
{
    *decoder = (rondel_decoder){
        .dictionary = {.registry = registry, .capacity = slots},
        .ranks = ranks,
        .branch_ranks = branch_ranks};
}

void rondel__decoder_destroy(rondel_decoder *decoder)
{
    rondel__dictionary_destroy(&decoder->dictionary);
    rondel__buffer_destroy(&decoder->partial);
}

void rondel__decoder_feed(rondel_decoder *decoder, rondel_bytes bytes)
{
    decoder->input = bytes;
}

static rondel_status corrupt(const char *what)
{
    return rondel__fail(RONDEL_ERR_PROTOCOL,
                        "a control message has %s; do all ranks run the same "
                        "version of Rondel?",
                        what);
}

/* ---- From bytes to tokens ---- */

/* The length of the token that starts here, or a lower bound if fewer than its
 * first eight bytes are known. */
static size_t token_bytes(const char *start, size_t known)
{
    rondel_token token;

    if (known < sizeof token)
        return sizeof token;
    memcpy(&token, start, sizeof token);
    return (uint8_t)token < RONDEL_TOKEN_STAMP ? sizeof token
                                               : sizeof token + (token >> 32);
}

static rondel_bytes consume(rondel_bytes *from, size_t most)
{
    rondel_bytes front = {from->data, rondel__min(most, from->size)};

    from->data = (const char *)from->data + front.size;
    from->size -= front.size;
    return front;
}

/* Collect a token that arrives in pieces. `token` stays empty until all of it
 * is there. */
static rondel_status assemble(rondel_decoder *decoder, rondel_bytes *token)
{
    rondel_buffer *partial = &decoder->partial;
    size_t bytes;

    while ((bytes = token_bytes(partial->memory, partial->tail)) >
           partial->tail) {
        rondel_bytes piece = consume(&decoder->input, bytes - partial->tail);

        if (piece.size == 0)
            return RONDEL_OK;
        if (!rondel__buffer_reserve(partial, piece.size)) {
            decoder->input.size = 0;
            return rondel__no_memory("control messages");
        }
        rondel__buffer_put(partial, piece.data, piece.size);
    }
    *token = (rondel_bytes){partial->memory, bytes};
    partial->tail = 0;
    return RONDEL_OK;
}

static rondel_status next_token(rondel_decoder *decoder, rondel_bytes *token)
{
    size_t bytes = token_bytes(decoder->input.data, decoder->input.size);

    *token = (rondel_bytes){0};
    if (decoder->partial.tail > 0 || bytes > decoder->input.size)
        return assemble(decoder, token);
    *token = consume(&decoder->input, bytes);
    return RONDEL_OK;
}

/* ---- From tokens to messages ---- */

static rondel_entry **filled_slot(rondel_decoder *decoder, uint32_t slot)
{
    rondel_dictionary *dictionary = &decoder->dictionary;

    return slot < dictionary->length && dictionary->entries[slot]
               ? &dictionary->entries[slot]
               : NULL;
}

static rondel_status read_call(rondel_decoder *decoder, uint32_t slot,
                               uint32_t rank, rondel_control_message *message)
{
    rondel_entry **entry = filled_slot(decoder, slot);

    if (!entry)
        return corrupt("a call that was never defined");
    if (rank >= (uint32_t)decoder->ranks)
        return corrupt("a rank that does not exist");
    message->type = RONDEL_CONTROL_CALL;
    message->entry = *entry;
    message->last = decoder->last;
    message->last.rank = (int)rank;
    return RONDEL_OK;
}

static void read_stamp(rondel_decoder *decoder, rondel_bytes body)
{
    rondel_arrival *last = &decoder->last;

    rondel__bytes_read(&body, &last->stamp, sizeof last->stamp);
    rondel__bytes_read(&body, &last->spread_ns, sizeof last->spread_ns);
}

static rondel_status read_forget(rondel_decoder *decoder, uint32_t slot)
{
    rondel_entry **entry = filled_slot(decoder, slot);

    if (!entry)
        return corrupt("an empty slot to forget");
    rondel__entry_unref(decoder->dictionary.registry, *entry);
    *entry = NULL;
    return RONDEL_OK;
}

static rondel_status read_absent(rondel_decoder *decoder, uint32_t absent)
{
    if (absent >= (uint32_t)decoder->branch_ranks)
        return corrupt("a call that no rank has made");
    decoder->last.absent = (int)absent;
    return RONDEL_OK;
}

static bool is_valid(rondel_bytes signature, int ranks)
{
    switch (rondel__signature_header(signature).kind) {
    case RONDEL_REFUSAL:
        return signature.size <= sizeof(rondel_refusal);
    case RONDEL_MISMATCH:
        return rondel__mismatch_is_valid(signature, ranks);
    default:
        return rondel__signature_is_valid(signature, ranks);
    }
}

static rondel_status read_define(rondel_decoder *decoder, uint32_t slot,
                                 rondel_bytes body)
{
    rondel_dictionary *dictionary = &decoder->dictionary;
    uint32_t name_size;
    rondel_bytes name;

    rondel__bytes_read(&body, &name_size, sizeof name_size);
    name = consume(&body, name_size);
    if (slot >= dictionary->capacity || filled_slot(decoder, slot) ||
        name_size > RONDEL_MAX_NAME_BYTES ||
        memchr(name.data, '\0', name.size) || !is_valid(body, decoder->ranks))
        return corrupt("a malformed definition");
    if (rondel__dictionary_extend(dictionary, slot))
        dictionary->entries[slot] =
            rondel__registry_intern(dictionary->registry, name, body);
    return filled_slot(decoder, slot) ? RONDEL_OK
                                      : rondel__no_memory("the registry");
}

static rondel_status read_notice(rondel_bytes body,
                                 rondel_control_message *message)
{
    message->notice = (rondel_notice){0};
    if (body.size < sizeof message->notice)
        memcpy(&message->notice, body.data, body.size);
    if (message->notice.status >= 0)
        return corrupt("a malformed notice");
    message->type = RONDEL_CONTROL_NOTICE;
    return RONDEL_OK;
}

static rondel_status interpret(rondel_decoder *decoder, rondel_bytes body,
                               rondel_control_message *message)
{
    rondel_token token;
    uint32_t slot;

    memcpy(&token, consume(&body, sizeof token).data, sizeof token);
    slot = (uint32_t)token >> 8;
    switch ((uint8_t)token) {
    case RONDEL_TOKEN_CALL:
        return decoder->lossy ? RONDEL_OK
                              : read_call(decoder, slot, token >> 32, message);
    case RONDEL_TOKEN_DEFINE:
        return decoder->lossy ? RONDEL_OK : read_define(decoder, slot, body);
    case RONDEL_TOKEN_FORGET:
        return decoder->lossy ? RONDEL_OK : read_forget(decoder, slot);
    case RONDEL_TOKEN_STAMP:
        read_stamp(decoder, body);
        return RONDEL_OK;
    case RONDEL_TOKEN_ABSENT:
        return read_absent(decoder, token >> 32);
    case RONDEL_TOKEN_NOTICE:
        return read_notice(body, message);
    case RONDEL_TOKEN_CUT:
        message->type = RONDEL_CONTROL_CUT;
        return RONDEL_OK;
    case RONDEL_TOKEN_FINISHED:
        message->type = RONDEL_CONTROL_FINISHED;
        return RONDEL_OK;
    default:
        return corrupt("a token of unknown type");
    }
}

rondel_status rondel__decoder_next(rondel_decoder *decoder,
                                   rondel_control_message *message)
{
    message->type = RONDEL_CONTROL_NONE;
    while (message->type == RONDEL_CONTROL_NONE && decoder->input.size > 0) {
        rondel_bytes token;
        rondel_status status = next_token(decoder, &token);

        if (token.size > 0)
            status = interpret(decoder, token, message);
        if (status != RONDEL_OK) {
            decoder->lossy = true;
            return status;
        }
    }
    return RONDEL_OK;
}

/* ---- Several decoders at once ---- */

/* The next token's first eight bytes, or 0 if they are not all there. */
static rondel_token peek(const rondel_decoder *decoder)
{
    rondel_token token = 0;

    if (decoder->input.size >= sizeof token && decoder->partial.tail == 0 &&
        !decoder->lossy)
        memcpy(&token, decoder->input.data, sizeof token);
    return token;
}

/* Stamps differ between senders, so each decoder consumes its own. */
static rondel_token peek_past_stamp(rondel_decoder *decoder, size_t bytes)
{
    if (bytes > decoder->input.size - sizeof(rondel_token))
        return 0;
    consume(&decoder->input, sizeof(rondel_token));
    read_stamp(decoder, consume(&decoder->input, bytes));
    return peek(decoder);
}

static inline rondel_entry *peek_call(rondel_decoder *decoder, int *rank)
{
    rondel_token token = peek(decoder);
    uint32_t slot;

    if ((uint8_t)token == RONDEL_TOKEN_STAMP)
        token = peek_past_stamp(decoder, token >> 32);
    slot = (uint32_t)token >> 8;
    if ((uint8_t)token != RONDEL_TOKEN_CALL ||
        token >> 32 >= (uint64_t)decoder->ranks ||
        slot >= decoder->dictionary.length)
        return NULL;
    *rank = (int)(token >> 32);
    return decoder->dictionary.entries[slot];
}

rondel_entry *rondel__decoders_peek(rondel_decoder *decoders, int count,
                                    rondel_arrival *last)
{
    rondel_entry *entry = peek_call(&decoders[0], &last->rank);

    last->stamp = decoders[0].last.stamp;
    last->spread_ns = 0;
    last->absent = 0;
    for (int i = 1; entry && i < count; i++) {
        rondel_arrival theirs = {0};

        if (peek_call(&decoders[i], &theirs.rank) != entry)
            return NULL;
        theirs.stamp = decoders[i].last.stamp;
        rondel__arrival_merge(last, &theirs);
    }
    return entry;
}

void rondel__decoders_skip(rondel_decoder *decoders, int count)
{
    for (int i = 0; i < count; i++)
        consume(&decoders[i].input, sizeof(rondel_token));
}
