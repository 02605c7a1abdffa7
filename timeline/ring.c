#include "timeline/ring.h"

#include "core/util/status.h"
#include "core/util/util.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { WAKES_PER_LAP = 16 };

struct rondel_ring {
    /* Goes on past the last cell by the largest record. One that would wrap
     * runs on into that, and leaves its cells at the start unused. */
    char *data;
    /* At the first cell of a published record, its length; elsewhere 0. */
    _Atomic uint32_t *marks;
    uint32_t cells;
    uint32_t wake_cells;
    size_t largest_bytes;
    /* A pipe is the portable wake-up that takes no lock and is never lost. */
    int bell[2];

    /* Cells ever claimed, and ever read. */
    char before_head[RONDEL_LINE_BYTES];
    _Atomic uint64_t head;
    _Atomic uint64_t refused;
    char before_tail[RONDEL_LINE_BYTES];
    _Atomic uint64_t tail;
};

static rondel_status open_bell(int bell[2])
{
    if (pipe(bell) != 0)
        return rondel__fail_errno("cannot make a pipe for the timeline");
    for (int end = 0; end < 2; end++) {
        fcntl(bell[end], F_SETFD, FD_CLOEXEC);
        fcntl(bell[end], F_SETFL, O_NONBLOCK);
    }
    return RONDEL_OK;
}

static void free_memory(rondel_ring *ring)
{
    free(ring->data);
    free(ring->marks);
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
    ring->wake_cells = (uint32_t)rondel__divide_up(cells, WAKES_PER_LAP);
    ring->largest_bytes = largest_bytes;
    ring->data = malloc((size_t)cells * RONDEL_CELL_BYTES + largest_bytes);
    ring->marks = calloc(cells, sizeof *ring->marks);
    status = ring->data && ring->marks
                 ? open_bell(ring->bell)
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
    close(ring->bell[0]);
    close(ring->bell[1]);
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
    atomic_store_explicit(&ring->marks[claim->first], claim->cells,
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
            atomic_load_explicit(&ring->marks[first], memory_order_acquire);

        if (cells == 0)
            return false;
        visit(context, ring->data + first * RONDEL_CELL_BYTES);
        atomic_store_explicit(&ring->marks[first], 0, memory_order_relaxed);
        tail += cells;
        atomic_store_explicit(&ring->tail, tail, memory_order_release);
    }
    return true;
}

void rondel__ring_sleep(rondel_ring *ring, int timeout_ms)
{
    struct pollfd bell = {.fd = ring->bell[0], .events = POLLIN};
    char rings[256];

    if (poll(&bell, 1, timeout_ms) > 0) {
        ssize_t ignored = read(bell.fd, rings, sizeof rings);

        (void)ignored;
    }
}

void rondel__ring_wake(rondel_ring *ring)
{
    /* It fails only if the pipe is full, and then the reader wakes anyway. */
    ssize_t ignored = write(ring->bell[1], "", 1);

    (void)ignored;
}
