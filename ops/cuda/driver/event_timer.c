#include "ops/cuda/driver/event_timer.h"

#include "core/util/util.h"

static void mark(rondel_queue queue, CUevent *event)
{
    if (*queue.status == RONDEL_OK)
        *queue.status =
            rondel__gpu_create_event(queue.gpu, event, CU_EVENT_DEFAULT);
    rondel__queue_record(queue, *event);
}

void rondel__stopwatch_begin(rondel_stopwatch *watch, rondel_queue queue,
                             const char *name)
{
    if (!watch->running)
        return;
    watch->laps[watch->count].name = name;
    mark(queue, &watch->laps[watch->count].begin);
}

void rondel__stopwatch_end(rondel_stopwatch *watch, rondel_queue queue)
{
    if (watch->running)
        mark(queue, &watch->laps[watch->count++].end);
}

/* A time that the driver cannot give costs the trace a span, and no more. */
static bool time_of(const rondel_gpu *gpu, CUevent event, CUevent last,
                    uint64_t last_ns, uint64_t *ns)
{
    float ms = 0;
    bool known =
        gpu->driver->cuEventElapsedTime(&ms, event, last) == CUDA_SUCCESS;

    *ns = last_ns - rondel__min(last_ns, ms > 0 ? (uint64_t)(ms * 1e6) : 0);
    return known;
}

void rondel__stopwatch_report(rondel_stopwatch *watch, const rondel_gpu *gpu,
                              rondel_timeline *timeline)
{
    uint64_t now_ns = watch->count > 0 ? rondel_clock_ns() : 0;

    for (size_t i = 0; i < watch->count; i++) {
        const struct rondel_lap *lap = &watch->laps[i];
        CUevent last = watch->laps[watch->count - 1].end;
        uint64_t begin_ns, end_ns;

        if (time_of(gpu, lap->begin, last, now_ns, &begin_ns) &&
            time_of(gpu, lap->end, last, now_ns, &end_ns))
            rondel__timeline_gpu(timeline, lap->name, begin_ns, end_ns);
    }
    watch->count = 0;
}

void rondel__stopwatch_destroy(rondel_stopwatch *watch, const rondel_gpu *gpu)
{
    for (size_t i = 0; i < RONDEL_STOPWATCH_LAPS; i++) {
        rondel__gpu_destroy_event(gpu, watch->laps[i].begin);
        rondel__gpu_destroy_event(gpu, watch->laps[i].end);
    }
}
