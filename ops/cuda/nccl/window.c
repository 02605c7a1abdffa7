#include "ops/cuda/nccl/window.h"

#include "core/util/util.h"

#include <stdlib.h>

/* NCCL registers whole pages. */
#define PAGE_BYTES (4 * RONDEL_KIB)

static rondel_status allocate(rondel_window *window)
{
    CUcontext context;
    void *memory;
    rondel_status status = RONDEL_CU(&window->driver, cuDevicePrimaryCtxRetain,
                                     &context, window->gpu.device);

    if (status != RONDEL_OK)
        return status;
    status = RONDEL_NCCL(&window->nccl, ncclMemAlloc, &memory, window->bytes);
    if (status == RONDEL_OK)
        window->memory = (uintptr_t)memory;
    else
        window->driver.cuDevicePrimaryCtxRelease(window->gpu.device);
    return status;
}

rondel_status rondel__window_open(const rondel_gpu *gpu,
                                  const rondel_nccl *nccl, size_t bytes,
                                  rondel_window **out)
{
    rondel_window *window;
    rondel_status status;

    if (bytes == 0 || bytes > PTRDIFF_MAX)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "a window cannot have %zu bytes", bytes);
    window = malloc(sizeof *window);
    if (!window)
        return rondel__no_memory("a window");
    *window = (rondel_window){
        *gpu->driver,    *gpu,
        *nccl,           .bytes = rondel__round_up(bytes, PAGE_BYTES),
        .references = 1, .memory_users = 1};
    window->gpu.driver = &window->driver;
    status = allocate(window);
    if (status == RONDEL_OK)
        *out = window;
    else
        free(window);
    return status;
}

void rondel__window_release_memory(rondel_window *window)
{
    bool entered;

    if (atomic_fetch_sub(&window->memory_users, 1) > 1)
        return;
    entered = rondel__gpu_try_enter(&window->gpu);

    window->nccl.ncclMemFree((void *)(uintptr_t)window->memory);
    if (entered)
        rondel__gpu_leave(&window->gpu);
    window->driver.cuDevicePrimaryCtxRelease(window->gpu.device);
}

void rondel__window_release(rondel_window *window)
{
    if (atomic_fetch_sub(&window->references, 1) == 1)
        free(window);
}

void *rondel_window_memory(const rondel_window *window)
{
    return window ? (void *)(uintptr_t)window->memory : NULL;
}

void rondel__window_close(rondel_window *window)
{
    window->freed = true;
    rondel__window_release_memory(window);
    rondel__window_release(window);
}

/* Unmapping need not wait for kernels that use the memory. The wait is here,
 * even if the memory lasts longer, because in the background it could spoil a
 * capture. */
void rondel_window_free(rondel_window *window)
{
    if (!window)
        return;
    if (rondel__gpu_try_enter(&window->gpu)) {
        window->driver.cuCtxSynchronize();
        rondel__gpu_leave(&window->gpu);
    }
    rondel__window_close(window);
}
