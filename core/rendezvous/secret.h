/*
 * The job's secret, and the proofs by which two ranks show that they know it.
 *
 * A proof is an HMAC-SHA256 over its message's type, rank 0's CHALLENGE and the
 * other rank's HELLO. So it holds for one connection and one direction only.
 */
#ifndef RONDEL_CORE_RENDEZVOUS_SECRET_H
#define RONDEL_CORE_RENDEZVOUS_SECRET_H

#include "core/rendezvous/wire.h"
#include "core/util/settings.h"

#include <stdbool.h>

/* A zeroed one is no secret. Its proofs are all zeros. */
typedef struct rondel_secret {
    char bytes[RONDEL_SETTING_TEXT_BYTES];
    char source[256]; /* for messages: the variable, or the file */

    /* From OpenSSL's libcrypto. */
    const void *(*sha256)(void);
    unsigned char *(*hmac)(const void *digest, const void *key, int key_bytes,
                           const unsigned char *data, size_t data_bytes,
                           unsigned char *out, unsigned *out_bytes);
    int (*compare)(const void *a, const void *b, size_t bytes);
} rondel_secret;

/* `setting` is RONDEL_SECRET. If that is empty, the secret is in a file in the
 * user's home, which is made if it is missing. */
rondel_status rondel__secret_load(const char *setting, rondel_secret *self);

/* Fill in the nonce of a CHALLENGE or a HELLO. */
rondel_status rondel__secret_draw_nonce(rondel_wire_message *message);

/* Fill in, or check, the proof of `message`: `hello` itself, or a WELCOME. */
rondel_status rondel__secret_sign(const rondel_secret *self,
                                  const uint8_t *challenge_nonce,
                                  const rondel_wire_message *hello,
                                  rondel_wire_message *message);
bool rondel__secret_verify(const rondel_secret *self,
                           const uint8_t *challenge_nonce,
                           const rondel_wire_message *hello,
                           const rondel_wire_message *message);

#endif
