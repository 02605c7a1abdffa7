#include "timeline/ring.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { WAKES_PER_PASS = 16 };

struct rondel_ring {
    /* This extends past the last cell by the largest record. A record that
     * would wrap runs on into that space, and leaves its cells at the start
     * unused. */
    char *data;
    /* At the first cell of a published record, its length; elsewhere 0. */
    _Atomic uint32_t *lengths;
    uint32_t cells;
    uint32_t wake_cells;
    size_t largest_bytes;
    /* A pipe is the portable wake-up that takes no lock and is never lost. */
    int wake_pipe[2];

    /* The head counts the cells ever claimed, and the tail those ever read. */
    char before_head[RONDEL_LINE_BYTES];
    _Atomic uint64_t head;
    _Atomic uint64_t refused;
    char before_tail[RONDEL_LINE_BYTES];
    _Atomic uint64_t tail;
};

static rondel_status open_pipe(int ends[2])
{
    if (pipe(ends) != 0)
        return rondel__fail_errno("cannot make a pipe for the timeline");
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
        fcntl(ends[i], F_SETFL, O_NONBLOCK);
    }
    return RONDEL_OK;
}

static void free_memory(rondel_ring *ring)
{
    free(ring->data);
    free(ring->lengths);
    free(ring);
}

rondel_status rondel__ring_create(uint32_t cells, size_t largest_bytes,
                                  rondel_ring **out)
{
    rondel_ring *ring = calloc(1, sizeof *ring);
    rondel_status status;

    *out = NULL;
    if (!ring)
        return rondel__no_memory("the timeline's ring");
    ring->cells = cells;
    ring->wake_cells = (uint32_t)rondel__divide_up(cells, WAKES_PER_PASS);
    ring->largest_bytes = largest_bytes;
    ring->data = malloc((size_t)cells * RONDEL_CELL_BYTES + largest_bytes);
    ring->lengths = calloc(cells, sizeof *ring->lengths);
    status = ring->data && ring->lengths
                 ? open_pipe(ring->wake_pipe)
                 : rondel__no_memory("the timeline's ring");
    if (status != RONDEL_OK) {
        free_memory(ring);
        return status;
    }
    *out = ring;
    return RONDEL_OK;
}

void rondel__ring_destroy(rondel_ring *ring)
{
    if (!ring)
        return;
    close(ring->wake_pipe[0]);
    close(ring->wake_pipe[1]);
    free_memory(ring);
}

static bool refuse(rondel_ring *ring)
{
    atomic_fetch_add_explicit(&ring->refused, 1, memory_order_relaxed);
    return false;
}

bool rondel__ring_claim(rondel_ring *ring, size_t bytes, rondel_claim *claim)
{
    uint64_t cells = rondel__divide_up(bytes, RONDEL_CELL_BYTES);
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);

    if (bytes == 0 || bytes > ring->largest_bytes)
        return refuse(ring);
    do {
        /* Acquire: the reader has finished with the cells before the tail. */
        uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_acquire);

        if (head + cells > tail + ring->cells)
            return refuse(ring);
    } while (!atomic_compare_exchange_weak_explicit(
        &ring->head, &head, head + cells, memory_order_relaxed,
        memory_order_relaxed));

    claim->first = (uint32_t)(head % ring->cells);
    claim->cells = (uint32_t)cells;
    claim->data = ring->data + (size_t)claim->first * RONDEL_CELL_BYTES;
    return true;
}

void rondel__ring_publish(rondel_ring *ring, const rondel_claim *claim)
{
    atomic_store_explicit(&ring->lengths[claim->first], claim->cells,
                          memory_order_release);
    if (claim->first % ring->wake_cells + claim->cells >= ring->wake_cells)
        rondel__ring_wake(ring);
}

uint64_t rondel__ring_take_refused(rondel_ring *ring)
{
    return atomic_exchange_explicit(&ring->refused, 0, memory_order_relaxed);
}

bool rondel__ring_drain(rondel_ring *ring,
                        void (*visit)(void *context, const void *record),
                        void *context)
{
    uint64_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);
    uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_relaxed);

    while (tail < head) {
        size_t first = tail % ring->cells;
        uint32_t cells =
            atomic_load_explicit(&ring->lengths[first], memory_order_acquire);

        if (cells == 0)
            return false;
        visit(context, ring->data + first * RONDEL_CELL_BYTES);
        atomic_store_explicit(&ring->lengths[first], 0, memory_order_relaxed);
        tail += cells;
        atomic_store_explicit(&ring->tail, tail, memory_order_release);
    }
    return true;
}

void rondel__ring_sleep(rondel_ring *ring, int timeout_ms)
{
    struct pollfd readable = {.fd = ring->wake_pipe[0], .events = POLLIN};
    char bytes[256];

    if (poll(&readable, 1, timeout_ms) > 0) {
        ssize_t ignored = read(readable.fd, bytes, sizeof bytes);

        (void)ignored;
    }
}

void rondel__ring_wake(rondel_ring *ring)
{
    /* It fails only if the pipe is full, and then the reader wakes anyway. */
    ssize_t ignored = write(ring->wake_pipe[1], "", 1);

    (void)ignored;
}
