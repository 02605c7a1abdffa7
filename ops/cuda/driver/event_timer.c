#include "ops/cuda/driver/event_timer.h"

#include "core/util/util.h"

static void record(rondel_gpu_stream stream, CUevent *event)
{
    if (*stream.status == RONDEL_OK)
        *stream.status =
            rondel__gpu_create_event(stream.gpu, event, CU_EVENT_DEFAULT);
    rondel__stream_record(stream, *event);
}

void rondel__timer_begin(rondel_event_timer *timer, rondel_gpu_stream stream,
                         const char *name)
{
    if (!timer->running)
        return;
    timer->intervals[timer->count].name = name;
    record(stream, &timer->intervals[timer->count].begin);
}

void rondel__timer_end(rondel_event_timer *timer, rondel_gpu_stream stream)
{
    if (timer->running)
        record(stream, &timer->intervals[timer->count++].end);
}

/* If the driver cannot give a time, the trace only loses that span. */
static bool time_of(const rondel_gpu *gpu, CUevent event, CUevent last,
                    uint64_t last_ns, uint64_t *ns)
{
    float ms = 0;
    bool known =
        gpu->driver->cuEventElapsedTime(&ms, event, last) == CUDA_SUCCESS;

    *ns = last_ns - rondel__min(last_ns, ms > 0 ? (uint64_t)(ms * 1e6) : 0);
    return known;
}

void rondel__timer_report(rondel_event_timer *timer, const rondel_gpu *gpu,
                          rondel_timeline *timeline)
{
    uint64_t now_ns = timer->count > 0 ? rondel_clock_ns() : 0;

    for (size_t i = 0; i < timer->count; i++) {
        const struct rondel_interval *interval = &timer->intervals[i];
        CUevent last = timer->intervals[timer->count - 1].end;
        uint64_t begin_ns, end_ns;

        if (time_of(gpu, interval->begin, last, now_ns, &begin_ns) &&
            time_of(gpu, interval->end, last, now_ns, &end_ns))
            rondel__timeline_gpu(timeline, interval->name, begin_ns, end_ns);
    }
    timer->count = 0;
}

void rondel__timer_destroy(rondel_event_timer *timer, const rondel_gpu *gpu)
{
    for (size_t i = 0; i < RONDEL_TIMER_INTERVALS; i++) {
        rondel__gpu_destroy_event(gpu, timer->intervals[i].begin);
        rondel__gpu_destroy_event(gpu, timer->intervals[i].end);
    }
}
