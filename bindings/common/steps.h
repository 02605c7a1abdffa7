/*
 * The training steps of a Python process, as marks in the timeline.
 *
 * Optimizers, tapes and callbacks all report their steps, and a program may
 * have several. One of them counts at a time, so that no step is marked twice.
 * Both calls are safe from any thread, and do nothing without an engine.
 */
#ifndef RONDEL_BINDINGS_COMMON_STEPS_H
#define RONDEL_BINDINGS_COMMON_STEPS_H

#include <rondel.h>

/**
 * A step has ended and the next begins, by the count of `source`: any number
 * that stays the same for one reporter. The first to report counts, until
 * another reports twice while it reports nothing.
 */
RONDEL_API void rondel_steps_report(uint64_t source);

/** The user's own mark. From then on, no report counts. */
RONDEL_API void rondel_steps_mark(uint64_t step);

#endif
