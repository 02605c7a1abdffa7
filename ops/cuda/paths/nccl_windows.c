/*
 * Keeps a group's windows, and registers them with NCCL.
 *
 * NCCL needs all ranks to register and deregister in one order, but
 * applications free memory whenever they like. So the first agreed call that
 * uses a window registers it. Just before, the ranks deregister the windows
 * that all of them have freed.
 */
#include "core/containers/hash.h"
#include "ops/cuda/paths/nccl.h"

/* ---- The list, under the lock ---- */

static rondel_window *window_at(const rondel_cuda *cuda, const void *address)
{
    rondel_window *window;

    LIST_FOREACH (window, &cuda->windows.all, link)
        if ((uintptr_t)address - window->memory < window->bytes &&
            !window->freed)
            break;
    return window;
}

static void drop_freed(rondel_cuda *cuda)
{
    for (rondel_window *window = LIST_FIRST(&cuda->windows.all), *next; window;
         window = next) {
        next = LIST_NEXT(window, link);
        if (window->freed && !window->has_slot) {
            LIST_REMOVE(window, link);
            rondel__window_release(window);
        }
    }
}

/* ---- For any thread ---- */

rondel_status rondel__nccl_window_create(rondel_cuda *cuda, size_t bytes,
                                         rondel_window **out)
{
    uint64_t number = ++cuda->windows.created;
    rondel_status status = rondel__gpu_enter(&cuda->gpu);

    if (status != RONDEL_OK)
        return status;
    status = rondel__window_open(&cuda->gpu, &cuda->nccl, bytes, out);
    rondel__gpu_leave(&cuda->gpu);
    if (status != RONDEL_OK)
        return status;
    (*out)->number = number;
    (*out)->references++;
    pthread_mutex_lock(&cuda->lock);
    drop_freed(cuda);
    LIST_INSERT_HEAD(&cuda->windows.all, *out, link);
    pthread_mutex_unlock(&cuda->lock);
    return RONDEL_OK;
}

uint64_t rondel__nccl_window_hash(rondel_cuda *cuda, const void *address,
                                  uint64_t index, uint64_t hash)
{
    const rondel_window *window;

    pthread_mutex_lock(&cuda->lock);
    window = window_at(cuda, address);
    if (window) {
        const uint64_t place[] = {index, window->number, window->bytes,
                                  (uintptr_t)address - window->memory};

        hash = rondel__hash(hash, place, sizeof place) | 1;
    }
    pthread_mutex_unlock(&cuda->lock);
    return hash;
}

rondel_window *rondel__nccl_find_window(rondel_cuda *cuda,
                                        const rondel_batch *batch, bool unused)
{
    rondel_window *found = NULL;

    if (cuda->windows.created == 0)
        return NULL;
    pthread_mutex_lock(&cuda->lock);
    for (size_t i = 0; i < 2 * batch->span_count && !found; i++) {
        const rondel_span *span = &batch->spans[i / 2];
        rondel_window *window =
            window_at(cuda, i % 2 ? span->output : span->input);

        found = window && !(unused && window->used) ? window : NULL;
    }
    pthread_mutex_unlock(&cuda->lock);
    return found;
}

/* Only in these calls have the ranks compared their places in windows. */
rondel_window *rondel__nccl_unused_window(rondel_cuda *cuda,
                                          const rondel_batch *batch)
{
    return !batch->uneven &&
                   rondel__is_symmetric(rondel__traits(batch->collective))
               ? rondel__nccl_find_window(cuda, batch, true)
               : NULL;
}

/* ---- Registering ---- */

static void compare_freed(rondel_cuda *cuda)
{
    static const rondel_reduction on_all_ranks = {
        .dtype = RONDEL_UINT8, .op = RONDEL_MIN, .prescale = 1, .postscale = 1};
    rondel_window_list *windows = &cuda->windows;

    for (size_t i = 0; i < RONDEL_WINDOW_SLOTS; i++)
        windows->freed[i] = windows->slots[i] && windows->slots[i]->freed;
    rondel__host_collective_begin(&cuda->host, RONDEL_ALLREDUCE, &on_all_ranks,
                                  0,
                                  (rondel_span){windows->freed, windows->freed,
                                                .count = RONDEL_WINDOW_SLOTS});
}

/* Returns false if none is left. */
static bool deregister_next(rondel_cuda *cuda)
{
    rondel_window_list *windows = &cuda->windows;
    const uint8_t *found = memchr(windows->freed, 1, RONDEL_WINDOW_SLOTS);
    size_t slot = found ? (size_t)(found - windows->freed) : 0;
    rondel_window *window = windows->slots[slot];

    if (!found)
        return false;
    rondel__nccl_keep_error(
        cuda, rondel__communicator_deregister(cuda->communicator, window));

    windows->slots[slot] = NULL;
    windows->freed[slot] = false;
    pthread_mutex_lock(&cuda->lock);
    window->has_slot = false;
    pthread_mutex_unlock(&cuda->lock);
    return true;
}

/* With no slot left it stays ordinary memory, on all ranks alike. */
static void register_window(rondel_cuda *cuda, rondel_window *window)
{
    rondel_window **slot = cuda->windows.slots;

    while (slot < cuda->windows.slots + RONDEL_WINDOW_SLOTS && *slot)
        slot++;
    pthread_mutex_lock(&cuda->lock);
    window->used = true;
    window->has_slot = slot < cuda->windows.slots + RONDEL_WINDOW_SLOTS;
    pthread_mutex_unlock(&cuda->lock);
    if (!window->has_slot)
        return;
    *slot = window;

    rondel__nccl_keep_error(
        cuda, rondel__communicator_register(cuda->communicator, window));
}

rondel_progress rondel__nccl_register_windows(rondel_cuda *cuda,
                                              rondel_round *round)
{
    rondel_window_list *windows = &cuda->windows;
    rondel_status status = rondel__communicator_poll(cuda->communicator);
    rondel_window *window;

    (void)round;
    rondel__nccl_keep_error(cuda, status);
    if (status != RONDEL_OK)
        return RONDEL_POLLING;
    window = rondel__nccl_unused_window(cuda, cuda->splitter.batch);
    if (!window) {
        windows->compared = false;
        return RONDEL_DONE;
    }
    if (!windows->compared) {
        rondel_progress progress;

        if (!cuda->host.running)
            compare_freed(cuda);
        progress = rondel__host_collective_poll(&cuda->host, &cuda->status);
        windows->compared = progress == RONDEL_DONE;
        return windows->compared ? RONDEL_MOVED : progress;
    }
    if (!deregister_next(cuda))
        register_window(cuda, window);
    return RONDEL_MOVED;
}

void rondel__nccl_close_windows(rondel_cuda *cuda)
{
    rondel_window *window;

    while ((window = LIST_FIRST(&cuda->windows.all))) {
        LIST_REMOVE(window, link);

        rondel__window_release(window);
    }
}
