/* The stream's format, for its encoder and its decoder. Host byte order. */
#ifndef RONDEL_COORDINATOR_PROTOCOL_TOKEN_H
#define RONDEL_COORDINATOR_PROTOCOL_TOKEN_H

#include "coordinator/protocol/wire.h"

typedef enum rondel_token_type {
    /* Eight bytes in all. */
    RONDEL_TOKEN_CALL = 1, /* the call in `slot`; `value` came last */
    RONDEL_TOKEN_CUT,
    RONDEL_TOKEN_FORGET, /* empty `slot` */
    RONDEL_TOKEN_FINISHED,
    RONDEL_TOKEN_ABSENT, /* `value` ranks, from the calls that follow */
    /* Followed by `value` bytes. */
    RONDEL_TOKEN_STAMP,  /* uint64_t stamp, spread: of the calls that follow */
    RONDEL_TOKEN_DEFINE, /* uint32_t name size, name, signature: fill `slot` */
    RONDEL_TOKEN_NOTICE  /* rondel_notice, to the end of its text */
} rondel_token_type;

/* From the low bits up: the type in 8 bits, `slot` in 24 and `value` in 32. */
typedef uint64_t rondel_token;

/* Make the slot exist; false if memory is short. */
bool rondel__dictionary_extend(rondel_dictionary *dictionary, uint32_t slot);
void rondel__dictionary_destroy(rondel_dictionary *dictionary);

#endif
