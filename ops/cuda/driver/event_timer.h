/* Times a round's work on the GPU with events, for the timeline. */
#ifndef RONDEL_OPS_CUDA_DRIVER_EVENT_TIMER_H
#define RONDEL_OPS_CUDA_DRIVER_EVENT_TIMER_H

#include "ops/cuda/driver/launch.h"
#include "timeline/timeline.h"

enum { RONDEL_STOPWATCH_LAPS = 6 }; /* the most that any scheme takes */

/* Zero at first. Its events are made as they are needed, and kept. */
typedef struct rondel_stopwatch {
    bool running; /* otherwise it does nothing */
    size_t count;
    struct rondel_lap {
        const char *name;
        CUevent begin, end;
    } laps[RONDEL_STOPWATCH_LAPS];
} rondel_stopwatch;

/* One lap at a time. The name is a static string. */
void rondel__stopwatch_begin(rondel_stopwatch *watch, rondel_queue queue,
                             const char *name);
void rondel__stopwatch_end(rondel_stopwatch *watch, rondel_queue queue);

/* The last lap has just been seen to end: record all, and forget them. */
void rondel__stopwatch_report(rondel_stopwatch *watch, const rondel_gpu *gpu,
                              rondel_timeline *timeline);

void rondel__stopwatch_destroy(rondel_stopwatch *watch, const rondel_gpu *gpu);

#endif
