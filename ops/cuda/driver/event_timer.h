/* Times a round's work on the GPU with events, for the timeline. */
#ifndef RONDEL_OPS_CUDA_DRIVER_EVENT_TIMER_H
#define RONDEL_OPS_CUDA_DRIVER_EVENT_TIMER_H

#include "ops/cuda/driver/launch.h"
#include "timeline/timeline.h"

enum { RONDEL_TIMER_INTERVALS = 15 }; /* the most in any round */

/* It starts zeroed. Its events are created on demand and then reused. */
typedef struct rondel_event_timer {
    bool running; /* If false, nothing is recorded. */
    size_t count;
    struct rondel_interval {
        const char *name;
        CUevent begin, end;
    } intervals[RONDEL_TIMER_INTERVALS];
} rondel_event_timer;

/* Intervals must not overlap. The name is a static string. */
void rondel__timer_begin(rondel_event_timer *timer, rondel_gpu_stream stream,
                         const char *name);
void rondel__timer_end(rondel_event_timer *timer, rondel_gpu_stream stream);

/* Writes all intervals to the timeline and clears them. Call it as soon as the
 * last one has ended, since that moment anchors them to the host's clock. */
void rondel__timer_report(rondel_event_timer *timer, const rondel_gpu *gpu,
                          rondel_timeline *timeline);

void rondel__timer_destroy(rondel_event_timer *timer, const rondel_gpu *gpu);

#endif
