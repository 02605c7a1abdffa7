#include "core/node/segment.h"

#include "core/node/fd_passing.h"
#include "core/util/status.h"
#include "core/util/util.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The start of each rank's part. Peers read `listener` after every store they
 * publish, so it has a line to itself and changes only around a sleep. */
typedef struct door {
    _Alignas(RONDEL_LINE_BYTES) _Atomic rondel_sleeper listener;
    _Alignas(RONDEL_LINE_BYTES) rondel_doorbell thread_bell;
    rondel_doorbell caller_bell;
} door;

struct rondel_segment {
    const rondel_os *os;
    rondel_region segment;
    size_t carved_bytes; /* of each part */
    int local_rank, local_size;
    bool pinned;
    door *doors[]; /* [local_size] */
};

static door *door_of(const rondel_segment *node, int local_rank)
{
    return node->doors[local_rank];
}

static rondel_doorbell *bell_of(door *at, rondel_sleeper sleeper)
{
    return sleeper == RONDEL_SLEEPER_CALLER ? &at->caller_bell
                                            : &at->thread_bell;
}

static size_t segment_bytes(const rondel_segment *node)
{
    return node->segment.stride * (size_t)node->local_size;
}

size_t rondel__segment_footprint(size_t bytes)
{
    return rondel__round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
}

static rondel_status create(const rondel_os *os, size_t bytes, int local_rank,
                            int local_size, rondel_segment **node)
{
    size_t door_bytes = rondel__segment_footprint(sizeof(door));

    *node = malloc(sizeof **node + (size_t)local_size * sizeof(door *));
    if (!*node)
        return rondel__no_memory("the shared segment");
    **node = (rondel_segment){.os = os,
                              .segment.stride = door_bytes + bytes,
                              .carved_bytes = door_bytes,
                              .local_rank = local_rank,
                              .local_size = local_size};
    return RONDEL_OK;
}

static rondel_status map(rondel_segment *node, int flags, int fd)
{
    void *base =
        mmap(NULL, segment_bytes(node), PROT_READ | PROT_WRITE, flags, fd, 0);

    if (base == MAP_FAILED)
        return rondel__fail_errno("cannot map the shared segment");
    node->segment.base = base;
    for (int i = 0; i < node->local_size; i++)
        node->doors[i] = rondel__region_at(node->segment, i);
    return RONDEL_OK;
}

static rondel_status open_door(rondel_segment *node)
{
    door *mine = door_of(node, node->local_rank);
    rondel_status status = node->os->doorbell_init(&mine->thread_bell);

    return status == RONDEL_OK ? node->os->doorbell_init(&mine->caller_bell)
                               : status;
}

static rondel_status check_file_limit(size_t bytes)
{
    if (!rondel__exceeds_file_limit(bytes))
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_SYSTEM,
                        "the file size limit (ulimit -f) is below the %zu "
                        "bytes of the shared segment",
                        bytes);
}

/* Each rank backs its own part, so that the pages are near it. */
static rondel_status move_in(rondel_segment *node,
                             const rondel_topology *topology, int fd)
{
    size_t part_bytes = node->segment.stride;
    rondel_status status = map(node, MAP_SHARED, fd);

    if (status != RONDEL_OK)
        return status;
    rondel__topology_place_memory(topology, door_of(node, node->local_rank),
                                  part_bytes);
    status = node->os->memory_reserve(fd, (size_t)node->local_rank * part_bytes,
                                      part_bytes);
    return status == RONDEL_OK ? open_door(node) : status;
}

static rondel_status publish(rondel_status status, rondel_segment *node,
                             rondel_segment **out)
{
    if (status != RONDEL_OK)
        rondel__segment_close(node);
    *out = status == RONDEL_OK ? node : NULL;
    return status;
}

rondel_status rondel__segment_open_shared(const rondel_bootstrap *local,
                                          const rondel_os *os,
                                          const rondel_topology *topology,
                                          size_t bytes, rondel_segment **node)
{
    const rondel_placement *placement = local->placement;
    rondel_segment *made;
    int fd = -1;
    rondel_status status =
        create(os, bytes, placement->local_rank, placement->local_size, &made);

    if (status == RONDEL_OK)
        status = check_file_limit(segment_bytes(made));
    if (status == RONDEL_OK && placement->local_rank == 0)
        status = os->memory_create(segment_bytes(made), &fd);
    status = rondel__bootstrap_agree(local, status);
    if (status == RONDEL_OK)
        status = rondel__fd_broadcast(os, local, &fd);
    if (status == RONDEL_OK && made)
        status = rondel__bootstrap_agree(local, move_in(made, topology, fd));
    if (fd >= 0)
        close(fd);
    return publish(status, made, node);
}

rondel_status rondel__segment_open_private(const rondel_os *os, size_t bytes,
                                           rondel_segment **node)
{
    rondel_segment *made;
    rondel_status status = create(os, bytes, 0, 1, &made);

    if (status == RONDEL_OK)
        status = map(made, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (status == RONDEL_OK)
        status = open_door(made);
    return publish(status, made, node);
}

void rondel__segment_close(rondel_segment *node)
{
    if (node && node->segment.base && !node->pinned)
        munmap(node->segment.base, segment_bytes(node));
    free(node);
}

void rondel__segment_share_doorbells(rondel_segment *node, int local_rank,
                                     const rondel_segment *host,
                                     int host_local_rank)
{
    node->doors[local_rank] = door_of(host, host_local_rank);
}

void rondel__segment_pin(rondel_segment *node)
{
    node->pinned = true;
}

rondel_region rondel__segment_reserve(rondel_segment *node, size_t bytes)
{
    rondel_region region = node->segment;

    region.base += node->carved_bytes;
    node->carved_bytes += rondel__segment_footprint(bytes);
    assert(node->carved_bytes <= region.stride);
    return region;
}

/* A publisher stores and then reads `listener`; a sleeper stores `listener`
 * and then looks for news. With this in between, one of them sees the other. */
static void full_fence(void)
{
#ifdef __SANITIZE_THREAD__ /* which rejects fences */
    atomic_int dummy = 0;

    atomic_fetch_add(&dummy, 0);
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

void rondel__segment_notify(rondel_segment *node)
{
    full_fence();
    for (int peer = 0; peer < node->local_size; peer++) {
        door *at = door_of(node, peer);
        rondel_sleeper sleeper;

        if (peer == node->local_rank ||
            !atomic_load_explicit(&at->listener, memory_order_relaxed))
            continue;
        sleeper = atomic_exchange(&at->listener, RONDEL_SLEEPER_NONE);
        if (sleeper != RONDEL_SLEEPER_NONE)
            node->os->doorbell_ring(bell_of(at, sleeper));
    }
}

void rondel__segment_notify_all(rondel_segment *node)
{
    rondel__segment_notify(node);
    for (int peer = 0; peer < node->local_size; peer++)
        if (peer != node->local_rank)
            node->os->doorbell_ring(&door_of(node, peer)->thread_bell);
}

uint32_t rondel__segment_doorbell_count(rondel_segment *node,
                                        rondel_sleeper sleeper)
{
    return atomic_load(
        &bell_of(door_of(node, node->local_rank), sleeper)->rings);
}

void rondel__segment_listen(rondel_segment *node, rondel_sleeper sleeper)
{
    door *mine = door_of(node, node->local_rank);

    if (atomic_load(&mine->listener) == sleeper)
        return;
    atomic_store(&mine->listener, sleeper);
    full_fence();
}

void rondel__segment_sleep(rondel_segment *node, rondel_sleeper sleeper,
                           uint32_t ticket, uint64_t timeout_ns)
{
    node->os->doorbell_wait(bell_of(door_of(node, node->local_rank), sleeper),
                            ticket, timeout_ns);
}

void rondel__segment_wake(rondel_segment *node, rondel_sleeper sleeper)
{
    node->os->doorbell_ring(bell_of(door_of(node, node->local_rank), sleeper));
}
