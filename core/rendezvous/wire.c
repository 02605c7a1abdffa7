#include "core/rendezvous/wire.h"

#include "core/util/util.h"

#include <stdbool.h>
#include <string.h>

enum { VERSION_AT = 4, TYPE_AT = 5, LENGTH_AT = 6, HEADER_BYTES = 8 };

/* In the order in which they are sent. */
enum { NONCE = 1, PROOF = 2, PLACE = 4, BYTES = 8, STATUS = 16, TEXT = 32 };

static const uint8_t magic[VERSION_AT] = {'R', 'N', 'D', 'L'};

static const unsigned fields_of[RONDEL_WIRE_TYPES] = {
    [RONDEL_WIRE_CHALLENGE] = NONCE,
    [RONDEL_WIRE_HELLO] = NONCE | PROOF | PLACE | TEXT,
    [RONDEL_WIRE_WELCOME] = PROOF,
    [RONDEL_WIRE_DATA] = BYTES,
    [RONDEL_WIRE_WAITING] = TEXT,
    [RONDEL_WIRE_FAILED] = STATUS | TEXT,
};

static bool is_printable(char letter)
{
    return letter >= ' ' && letter <= '~';
}

void rondel__wire_set_text(rondel_wire_message *message, const char *text)
{
    size_t length = strnlen(text, RONDEL_WIRE_MOST_TEXT_BYTES);

    memset(message->text, '?', length);
    message->text[length] = '\0';
    for (size_t i = 0; i < length; i++)
        if (is_printable(text[i]))
            message->text[i] = text[i];
}

static void put(rondel_wire_bytes *out, const void *data, size_t bytes)
{
    memcpy(out->bytes + out->length, data, bytes);
    out->length += bytes;
}

static void put_number(rondel_wire_bytes *out, uint32_t number)
{
    for (int shift = 24; shift >= 0; shift -= 8)
        out->bytes[out->length++] = (uint8_t)(number >> shift);
}

rondel_wire_bytes rondel__wire_encode(const rondel_wire_message *message)
{
    unsigned fields = fields_of[message->type];
    rondel_wire_bytes out = {.length = HEADER_BYTES};

    if (fields & NONCE)
        put(&out, message->nonce, sizeof message->nonce);
    if (fields & PROOF)
        put(&out, message->proof, sizeof message->proof);
    if (fields & PLACE) {
        put_number(&out, message->rank);
        put_number(&out, message->size);
    }
    if (fields & BYTES)
        put_number(&out, message->bytes);
    if (fields & STATUS)
        put_number(&out, (uint32_t)-message->status);
    if (fields & TEXT)
        put(&out, message->text, strlen(message->text));

    memcpy(out.bytes, magic, sizeof magic);
    out.bytes[VERSION_AT] = RONDEL_WIRE_VERSION;
    out.bytes[TYPE_AT] = (uint8_t)message->type;
    out.bytes[LENGTH_AT] = (uint8_t)((out.length - HEADER_BYTES) >> 8);
    out.bytes[LENGTH_AT + 1] = (uint8_t)(out.length - HEADER_BYTES);
    return out;
}

static void take(const uint8_t **at, void *out, size_t bytes)
{
    memcpy(out, *at, bytes);
    *at += bytes;
}

static uint32_t take_number(const uint8_t **at)
{
    uint32_t number = 0;

    for (int i = 0; i < 4; i++)
        number = number << 8 | *(*at)++;
    return number;
}

static bool is_error(uint32_t negated)
{
#define MATCHES(name, value, text) || ((value) < 0 && negated == -(value) + 0U)
    return false RONDEL_STATUS_LIST(MATCHES);
}

static bool has_length(unsigned fields, size_t body_bytes)
{
    size_t least = (fields & NONCE ? RONDEL_WIRE_TOKEN_BYTES : 0) +
                   (fields & PROOF ? RONDEL_WIRE_TOKEN_BYTES : 0) +
                   (fields & PLACE ? 8 : 0) + (fields & BYTES ? 4 : 0) +
                   (fields & STATUS ? 4 : 0);

    return body_bytes >= least &&
           body_bytes - least <=
               (fields & TEXT ? RONDEL_WIRE_MOST_TEXT_BYTES : 0);
}

/* The body's length has been checked. Returns the fault, or NULL. */
static const char *parse_body(const uint8_t *at, const uint8_t *end,
                              rondel_wire_message *message)
{
    unsigned fields = fields_of[message->type];

    if (fields & NONCE)
        take(&at, message->nonce, sizeof message->nonce);
    if (fields & PROOF)
        take(&at, message->proof, sizeof message->proof);
    if (fields & PLACE) {
        message->rank = take_number(&at);
        message->size = take_number(&at);
        if (message->rank >= message->size ||
            message->size > RONDEL_WIRE_MOST_RANKS)
            return "a rank or a size out of range";
    }
    if (fields & BYTES) {
        message->bytes = take_number(&at);
        if (message->bytes > RONDEL_WIRE_MOST_DATA_BYTES)
            return "too much data";
    }
    if (fields & STATUS) {
        uint32_t negated = take_number(&at);

        if (!is_error(negated))
            return "an unknown status";
        message->status = (rondel_status)(-(int)negated);
    }
    for (char *text = message->text; at < end; text++) {
        take(&at, text, 1);
        if (!is_printable(*text))
            return "text that is not printable";
    }
    return NULL;
}

rondel_wire_result rondel__wire_parse(const uint8_t *bytes, size_t size,
                                      rondel_wire_message *message)
{
    rondel_wire_result result = {HEADER_BYTES, NULL};
    size_t body_bytes;

    memset(message, 0, sizeof *message);
    if (size > 0 && memcmp(bytes, magic, rondel__min(size, sizeof magic)) != 0)
        result.fault = "something that is not Rondel's protocol";
    if (result.fault || size < HEADER_BYTES)
        return result;

    body_bytes = (size_t)bytes[LENGTH_AT] << 8 | bytes[LENGTH_AT + 1];
    if (bytes[VERSION_AT] != RONDEL_WIRE_VERSION)
        result.fault = "a message of another version of Rondel";
    else if (bytes[TYPE_AT] >= RONDEL_WIRE_TYPES)
        result.fault = "a message of an unknown type";
    else if (!has_length(fields_of[bytes[TYPE_AT]], body_bytes))
        result.fault = "a message of the wrong length";
    else
        result.length += body_bytes;
    if (result.fault || size < result.length)
        return result;

    message->type = (rondel_wire_type)bytes[TYPE_AT];
    result.fault =
        parse_body(bytes + HEADER_BYTES, bytes + result.length, message);
    return result;
}
