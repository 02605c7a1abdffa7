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
    _Alignas(RONDEL_LINE_BYTES) rondel_bell thread_bell;
    rondel_bell caller_bell;
} door;

struct rondel_node {
    const rondel_os *os;
    rondel_region segment;
    size_t carved_bytes; /* of each part */
    int local_rank, local_size;
    bool pinned;
    door *doors[]; /* [local_size] */
};

static door *door_of(const rondel_node *node, int local_rank)
{
    return node->doors[local_rank];
}

static rondel_bell *bell_of(door *at, rondel_sleeper sleeper)
{
    return sleeper == RONDEL_SLEEPER_CALLER ? &at->caller_bell
                                            : &at->thread_bell;
}

static size_t segment_bytes(const rondel_node *node)
{
    return node->segment.stride * (size_t)node->local_size;
}

size_t rondel__node_footprint(size_t bytes)
{
    return rondel__round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
}

static rondel_status create(const rondel_os *os, size_t bytes, int local_rank,
                            int local_size, rondel_node **node)
{
    size_t door_bytes = rondel__node_footprint(sizeof(door));

    *node = malloc(sizeof **node + (size_t)local_size * sizeof(door *));
    if (!*node)
        return rondel__no_memory("the shared segment");
    **node = (rondel_node){.os = os,
                           .segment.stride = door_bytes + bytes,
                           .carved_bytes = door_bytes,
                           .local_rank = local_rank,
                           .local_size = local_size};
    return RONDEL_OK;
}

static rondel_status map(rondel_node *node, int flags, int fd)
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

static rondel_status open_door(rondel_node *node)
{
    door *mine = door_of(node, node->local_rank);
    rondel_status status = node->os->bell_init(&mine->thread_bell);

    return status == RONDEL_OK ? node->os->bell_init(&mine->caller_bell)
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
static rondel_status move_in(rondel_node *node, const rondel_topology *topology,
                             int fd)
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

static rondel_status publish(rondel_status status, rondel_node *node,
                             rondel_node **out)
{
    if (status != RONDEL_OK)
        rondel__node_close(node);
    *out = status == RONDEL_OK ? node : NULL;
    return status;
}

rondel_status rondel__node_open_shared(const rondel_meeting *local,
                                       const rondel_os *os,
                                       const rondel_topology *topology,
                                       size_t bytes, rondel_node **node)
{
    const rondel_placement *placement = local->placement;
    rondel_node *made;
    int fd = -1;
    rondel_status status =
        create(os, bytes, placement->local_rank, placement->local_size, &made);

    if (status == RONDEL_OK)
        status = check_file_limit(segment_bytes(made));
    if (status == RONDEL_OK && placement->local_rank == 0)
        status = os->memory_create(segment_bytes(made), &fd);
    status = rondel__meeting_agree(local, status);
    if (status == RONDEL_OK)
        status = rondel__handoff(os, local, &fd);
    if (status == RONDEL_OK && made)
        status = rondel__meeting_agree(local, move_in(made, topology, fd));
    if (fd >= 0)
        close(fd);
    return publish(status, made, node);
}

rondel_status rondel__node_open_private(const rondel_os *os, size_t bytes,
                                        rondel_node **node)
{
    rondel_node *made;
    rondel_status status = create(os, bytes, 0, 1, &made);

    if (status == RONDEL_OK)
        status = map(made, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (status == RONDEL_OK)
        status = open_door(made);
    return publish(status, made, node);
}

void rondel__node_close(rondel_node *node)
{
    if (node && node->segment.base && !node->pinned)
        munmap(node->segment.base, segment_bytes(node));
    free(node);
}

void rondel__node_lodge(rondel_node *node, int local_rank,
                        const rondel_node *host, int host_local_rank)
{
    node->doors[local_rank] = door_of(host, host_local_rank);
}

void rondel__node_pin(rondel_node *node)
{
    node->pinned = true;
}

rondel_region rondel__node_carve(rondel_node *node, size_t bytes)
{
    rondel_region region = node->segment;

    region.base += node->carved_bytes;
    node->carved_bytes += rondel__node_footprint(bytes);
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

void rondel__node_notify(rondel_node *node)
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
            node->os->bell_ring(bell_of(at, sleeper));
    }
}

void rondel__node_alert(rondel_node *node)
{
    rondel__node_notify(node);
    for (int peer = 0; peer < node->local_size; peer++)
        if (peer != node->local_rank)
            node->os->bell_ring(&door_of(node, peer)->thread_bell);
}

uint32_t rondel__node_ticket(rondel_node *node, rondel_sleeper sleeper)
{
    return atomic_load(
        &bell_of(door_of(node, node->local_rank), sleeper)->rings);
}

void rondel__node_listen(rondel_node *node, rondel_sleeper sleeper)
{
    door *mine = door_of(node, node->local_rank);

    if (atomic_load(&mine->listener) == sleeper)
        return;
    atomic_store(&mine->listener, sleeper);
    full_fence();
}

void rondel__node_sleep(rondel_node *node, rondel_sleeper sleeper,
                        uint32_t ticket, uint64_t timeout_ns)
{
    node->os->bell_wait(bell_of(door_of(node, node->local_rank), sleeper),
                        ticket, timeout_ns);
}

void rondel__node_wake(rondel_node *node, rondel_sleeper sleeper)
{
    node->os->bell_ring(bell_of(door_of(node, node->local_rank), sleeper));
}
