/* The counters that control.h describes. */
#include "test/cuda/standin/standin.h"

#include <string.h>

static const char *const names[COUNTERS] = {"host_waits",
                                            "move_launches",
                                            "move_bytes",
                                            "reduce_launches",
                                            "reduce_bytes",
                                            "bytes_to_device",
                                            "bytes_to_host",
                                            "bytes_on_device",
                                            "graph_launches",
                                            "nccl_launches",
                                            "nccl_calls",
                                            "nccl_window_calls",
                                            "nccl_bytes_between_hosts"};

static _Atomic uint64_t counts[COUNTERS];

typedef struct increment {
    standin_counter counter;
    uint64_t amount;
} increment;

void standin_add(standin_counter counter, uint64_t amount)
{
    counts[counter] += amount;
}

static void add_at_launch(CUstream stream, const void *arguments)
{
    const increment *by = arguments;

    (void)stream;
    standin_add(by->counter, by->amount);
}

void standin_add_queued(CUstream stream, standin_counter counter,
                        uint64_t amount)
{
    increment by = {counter, amount};

    if (standin_is_captured(stream))
        standin_defer(stream, add_at_launch, &by, sizeof by);
    else
        standin_add(counter, amount);
}

uint64_t standin_count(const char *counter)
{
    for (int i = 0; i < COUNTERS; i++)
        if (strcmp(names[i], counter) == 0)
            return counts[i];
    standin_abort("no counter has that name");
}

void standin_reset_counts(void)
{
    for (int i = 0; i < COUNTERS; i++)
        counts[i] = 0;
}
