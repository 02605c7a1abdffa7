/*
 * Collectives inside a program that XLA has compiled: one custom call, reached
 * through whichever of XLA's two interfaces this TensorFlow has.
 *
 * Its operands are the tensors and a token, and so are its results. The token
 * holds nothing, and only keeps one call after another.
 */
#ifndef RONDEL_BINDINGS_XLA_CUSTOM_CALL_H
#define RONDEL_BINDINGS_XLA_CUSTOM_CALL_H

#include "call.h"

#define XLA_TARGET "rondel_collective"

typedef struct xla_frame {
    /* Numbers with a space after each, and then the name:
     *   collective set size rank reduction compression root prescale postscale
     *   count
     * and for each tensor:
     *   dtype ndim extent...
     * With "feedback " in front, the call has graph_call.feedback set. With
     * "ordered " in front of all that, a call on a GPU is made with
     * RONDEL_ORDERED. With "alone " first, it has graph_call.may_run_alone set.
     * Or "step", a space and the source that
     * rondel_steps_report() takes. Or "assert", the number of doubles in the
     * first operand and what rondel__graph_assert() takes, with spaces between.
     */
    graph_text description;
    rondel_memory memory;
    void *stream;
    /* Returns the address of an operand or of a result. */
    void *(*locate)(const struct xla_frame *frame, size_t count, size_t index,
                    bool result);
    const void *operands;
    const void *results;
} xla_frame;

/** Make the call, and wait for it. On a GPU, wait only until it is queued and
 * the ranks have agreed, and order the frame's stream after it. */
void rondel__xla_run(const xla_frame *frame, graph_status *status);

/**
 * Register the custom call with XLA's foreign function interface.
 *
 * @param xla_api  What xla::ffi::GetXlaFfiApi() returns.
 * @return NULL, or a static message that says why XLA cannot be used.
 */
const char *rondel__xla_register_ffi(const void *xla_api);

#endif
