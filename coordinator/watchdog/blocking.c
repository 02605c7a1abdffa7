#include "coordinator/watchdog/blocking.h"

#include "core/os/thread_states.h"
#include "core/util/util.h"

#define SAMPLE_INTERVAL_NS RONDEL_SECOND
#define SHORTEST_PERIOD_NS (2 * RONDEL_SECOND)

/* A blocked rank may be active for a tenth of the time. Waiting itself takes
 * under half of that, in polls and between the slices of a binding's wait. */
enum { IDLE_DIVISOR = 10 };

static void sample_threads(rondel_blocking *self, rondel_waiter waiter,
                           uint64_t now_ns)
{
    self->next_sample_ns = now_ns + SAMPLE_INTERVAL_NS;
    self->cpu_ns = rondel__threads_cpu_ns();
    self->threads_await_each_other =
        waiter == RONDEL_OTHERS_WAIT && rondel__threads_await_each_other();
}

static void begin_period(rondel_blocking *self, uint64_t now_ns)
{
    self->period_began_ns = now_ns;
    self->period_cpu_ns = self->cpu_ns;
    self->unblocked_ns = 0;
}

/* Processor time drops when a child exits. The difference then wraps around,
 * so that counts as activity too. */
static bool was_active(const rondel_blocking *self, uint64_t period_ns)
{
    return rondel__max(self->unblocked_ns, self->cpu_ns - self->period_cpu_ns) >
           period_ns / IDLE_DIVISOR;
}

uint64_t rondel__blocking_update(rondel_blocking *self, rondel_waiter waiter,
                                 uint64_t now_ns, uint64_t stall_ns)
{
    uint64_t period_ns = rondel__max(stall_ns, SHORTEST_PERIOD_NS);
    bool blocked;

    if (now_ns >= self->next_sample_ns)
        sample_threads(self, waiter, now_ns);
    blocked = waiter == RONDEL_MAIN_WAITS ||
              (waiter == RONDEL_OTHERS_WAIT && self->threads_await_each_other);
    if (!blocked)
        self->unblocked_ns += now_ns - self->updated_ns;
    self->updated_ns = now_ns;

    if (!self->measuring || was_active(self, period_ns)) {
        self->measuring = blocked;
        self->since_ns = now_ns;
        begin_period(self, now_ns);
    } else if (now_ns - self->period_began_ns >= period_ns) {
        begin_period(self, now_ns);
    }
    return blocked ? now_ns - self->since_ns : 0;
}
