/*
 * The messages of the rendezvous.
 *
 *     rank 0                  another rank
 *     CHALLENGE   ------->
 *                 <-------    HELLO
 *     WELCOME     ------->                    or DENIED, and the end
 *     START       ------->                    when all have arrived
 *                 <-------    DATA            for each allgather
 *     DATA        ------->
 *
 * After WELCOME, rank 0 may send WAITING or FAILED before any of its messages.
 *
 * A message is "RNDL", a byte each for the version and the type, 16 bits for
 * the length of the body, and the body. Numbers are big-endian. A text is
 * printable ASCII, and takes the rest of the body.
 */
#ifndef RONDEL_CORE_RENDEZVOUS_WIRE_H
#define RONDEL_CORE_RENDEZVOUS_WIRE_H

#include "core/rondel.h"

#include <stddef.h>
#include <stdint.h>

#define RONDEL_WIRE_VERSION 1
#define RONDEL_WIRE_MOST_RANKS 65536
#define RONDEL_WIRE_MOST_DATA_BYTES 65536 /* from each rank */
#define RONDEL_WIRE_MOST_TEXT_BYTES 399
#define RONDEL_WIRE_MOST_BYTES 512 /* of a message */
#define RONDEL_WIRE_TOKEN_BYTES 32

typedef enum rondel_wire_type {
    RONDEL_WIRE_CHALLENGE, /* nonce */
    RONDEL_WIRE_HELLO,     /* nonce, proof, rank, size, the job as text */
    RONDEL_WIRE_WELCOME,   /* proof */
    RONDEL_WIRE_DENIED,
    RONDEL_WIRE_START,
    RONDEL_WIRE_DATA,    /* bytes, of each rank; the raw data comes next */
    RONDEL_WIRE_WAITING, /* text */
    RONDEL_WIRE_FAILED,  /* status, text */
    RONDEL_WIRE_TYPES
} rondel_wire_type;

/* The fields that a type does not have are zero. */
typedef struct rondel_wire_message {
    rondel_wire_type type;
    uint8_t nonce[RONDEL_WIRE_TOKEN_BYTES];
    uint8_t proof[RONDEL_WIRE_TOKEN_BYTES];
    uint32_t rank, size;
    uint32_t bytes;
    rondel_status status;
    char text[RONDEL_WIRE_MOST_TEXT_BYTES + 1];
} rondel_wire_message;

typedef struct rondel_wire_bytes {
    uint8_t bytes[RONDEL_WIRE_MOST_BYTES];
    size_t length;
} rondel_wire_bytes;

typedef struct rondel_wire_result {
    size_t length;     /* of the message, as far as it is known yet */
    const char *fault; /* why the bytes are no message, or NULL */
} rondel_wire_result;

/* Set the text: cut to fit, and with '?' for each byte that is not allowed. */
void rondel__wire_set_text(rondel_wire_message *message, const char *text);

rondel_wire_bytes rondel__wire_encode(const rondel_wire_message *message);

/* Parse the message at the start of `bytes`. It is complete if there is no
 * fault and the result's length is at most `size`; if that is more, call again
 * with that many. This has no state, and allocates nothing. */
rondel_wire_result rondel__wire_parse(const uint8_t *bytes, size_t size,
                                      rondel_wire_message *message);

#endif
