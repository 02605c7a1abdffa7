/*
 * The Chrome trace of docs/timeline.md.
 *
 * A timeline lives as long as its engine and may record many times. Recording
 * calls are safe from any thread at any time, never block, copy their text,
 * and do nothing while the timeline is stopped. Times are rondel_clock_ns().
 */
#ifndef RONDEL_TIMELINE_TIMELINE_H
#define RONDEL_TIMELINE_TIMELINE_H

#include "core/net/job.h"
#include "core/util/log.h"

#include <stdbool.h>

typedef struct rondel_timeline rondel_timeline;

/* The job and the log are borrowed. */
rondel_status rondel__timeline_create(rondel_job *job, const rondel_log *log,
                                      rondel_timeline **out);

/* A recording still in progress ends here, and leaves this rank's own file. */
void rondel__timeline_destroy(rondel_timeline *timeline);

/*
 * Both are collective and block. The caller has made sure that all ranks are
 * on their way, and that only one of these calls runs at a time. A peer that is
 * silent for `timeout_ns` is given up on.
 */
rondel_status rondel__timeline_start(rondel_timeline *timeline,
                                     const char *path, uint64_t timeout_ns);
rondel_status rondel__timeline_stop(rondel_timeline *timeline,
                                    uint64_t timeout_ns);

/* Whether a stop is due. Do not ask during a start or a stop. */
bool rondel__timeline_is_started(const rondel_timeline *timeline);

/* This is cheap, and lets callers skip reading the clock. */
bool rondel__timeline_active(const rondel_timeline *timeline);

/* A call, from its submission here until all ranks had agreed on it. A call
 * with a callback can delay its caller without blocking a thread. */
void rondel__timeline_negotiation(rondel_timeline *timeline, const char *name,
                                  uint64_t begin_ns, uint64_t end_ns,
                                  int last_rank, bool has_callback);

#define RONDEL_GROUP_LABEL_BYTES 96

typedef struct rondel_batch_event {
    uint64_t begin_ns, end_ns;
    uint64_t number; /* the same on every rank */
    uint64_t bytes;
    const char *collective, *path, *dtype; /* static strings */
    const char *group;                     /* NULL or empty for the world */
    size_t member_count;
    /* The name of each member. It need last only until the next call. */
    const char *(*member)(void *context, size_t index);
    void *context;
} rondel_batch_event;

void rondel__timeline_batch(rondel_timeline *timeline,
                            const rondel_batch_event *event);

/* Work of the engine's on the GPU. */
void rondel__timeline_gpu(rondel_timeline *timeline, const char *name,
                          uint64_t begin_ns, uint64_t end_ns);

/* This thread was blocked on the named call. */
void rondel__timeline_blocked(rondel_timeline *timeline, const char *name,
                              uint64_t begin_ns, uint64_t end_ns);

/* The application's own span on this thread, and the start of its step. */
void rondel__timeline_span(rondel_timeline *timeline, const char *name,
                           uint64_t begin_ns, uint64_t end_ns);
void rondel__timeline_step(rondel_timeline *timeline, uint64_t step,
                           uint64_t at_ns);

/* Why a generation of an elastic job has begun or failed. */
void rondel__timeline_generation(rondel_timeline *timeline, const char *change,
                                 uint64_t generation);

#endif
