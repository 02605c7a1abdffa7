/*
 * Collectives inside a program that XLA has compiled: one custom call, reached
 * through whichever of XLA's two interfaces this TensorFlow has.
 *
 * Its operands are the tensors and a token, and so are its results. The token
 * holds nothing, and only keeps one call after another.
 */
#ifndef RONDEL_TENSORFLOW_XLA_H
#define RONDEL_TENSORFLOW_XLA_H

#include "call.h"

#define XLA_TARGET "rondel_collective"

typedef struct tf_xla_frame {
    /* Numbers with a space after each, and then the name:
     *   collective set size rank reduction compression root prescale postscale
     *   count
     * and for each tensor:
     *   dtype ndim extent...
     * Or "step", a space and the source that rondel_steps_report() takes.
     * Or "assert", the number of doubles in the first operand and what
     * rondel__tf_assert() takes, with spaces between. */
    tf_text description;
    rondel_memory memory;
    void *stream;
    /* Gives the address of an operand or of a result. */
    void *(*locate)(const struct tf_xla_frame *frame, size_t count,
                    size_t index, bool result);
    const void *operands;
    const void *results;
} tf_xla_frame;

/** Make the call, and wait for it. */
void rondel__tf_xla_run(const tf_xla_frame *frame, tf_status *status);

/* For Python, which calls one of these once. They give NULL, or the reason why
 * XLA cannot be used. */
RONDEL_API const char *rondel_tensorflow_open_xla_ffi(void);
RONDEL_API const char *rondel_tensorflow_open_xla_legacy(void);

#endif
