#include "test/cuda/ptx/machine.h"

#include "core/util/util.h"
#include "test/cuda/ptx/kernel.h"
#include "test/support/suite.h"

#include <dlfcn.h>
#include <string.h>

enum { MEMORY_BYTES = 32 << 20, READABLE = 1, WRITABLE = 2 };

static _Alignas(RONDEL_WORD_BYTES) char memory[MEMORY_BYTES];
static char rights[MEMORY_BYTES]; /* for each byte of the memory */
static size_t used_bytes;

static struct {
    const ptx_kernel *kernel;
    const char *parameters;
    unsigned blocks, leading_loads;
    unsigned thread_loads;
    bool thread_has_stored;
} grid;

/* A word with no rights follows each allocation, so an access that starts and
 * ends in allocations lies within one. */
void *machine_allocate(size_t bytes, size_t skew, bool writable)
{
    size_t start = used_bytes + skew;

    used_bytes =
        rondel__round_up(start + bytes, RONDEL_WORD_BYTES) + RONDEL_WORD_BYTES;
    REQUIRE(used_bytes <= MEMORY_BYTES);
    memset(memory + start, 0xa5, bytes);
    memset(rights + start, writable ? WRITABLE : READABLE, bytes);
    return memory + start;
}

void machine_free_all(void)
{
    memset(rights, 0, used_bytes);
    used_bytes = 0;
}

static void *global(uint64_t address, size_t bytes, bool writes)
{
    uint64_t at = address - (uintptr_t)memory;
    int needed = writes ? WRITABLE : READABLE;

    REQUIRE(address % bytes == 0);
    REQUIRE(at < used_bytes && rights[at] >= needed &&
            rights[at + bytes - 1] >= needed);
    grid.thread_has_stored |= writes;
    grid.thread_loads += !grid.thread_has_stored;
    return memory + at;
}

static const void *parameter(uint64_t offset, size_t bytes)
{
    REQUIRE(offset % bytes == 0 &&
            offset <= grid.kernel->parameter_bytes - bytes);
    return grid.parameters + offset;
}

static void run_thread(unsigned block, unsigned thread)
{
    grid.thread_loads = 0;
    grid.thread_has_stored = false;
    grid.kernel->run(
        &(ptx_thread){thread, block, grid.blocks, parameter, global});
    grid.leading_loads =
        (unsigned)rondel__max(grid.leading_loads, grid.thread_loads);
}

static CUresult launch(CUfunction function, unsigned blocks, unsigned grid_y,
                       unsigned grid_z, unsigned threads, unsigned block_y,
                       unsigned block_z, unsigned shared_bytes, CUstream stream,
                       void **parameters, void **extra)
{
    grid.kernel = (const ptx_kernel *)function;
    grid.parameters = parameters[0];
    grid.blocks = blocks;
    grid.leading_loads = 0;
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !shared_bytes &&
            !stream && !extra);
    REQUIRE(blocks > 0 && threads <= grid.kernel->most_threads);
    while (blocks-- > 0)
        for (unsigned thread = 0; thread < threads; thread++)
            run_thread(blocks, thread);
    return CUDA_SUCCESS;
}

unsigned machine_blocks(void)
{
    return grid.blocks;
}

unsigned machine_leading_loads(void)
{
    return grid.leading_loads;
}

static CUfunction find(void *module, const char *name, size_t parameter_bytes)
{
    ptx_kernel *kernel = dlsym(module, name);

    REQUIRE(kernel && kernel->parameter_bytes == parameter_bytes);
    return (CUfunction)kernel;
}

rondel_gpu_stream machine_open(const char *library)
{
    static const rondel_cuda_driver driver = {.cuLaunchKernel = launch};
    static rondel_gpu gpu = {.driver = &driver};
    static rondel_status status;
    void *module = dlopen(library, RTLD_NOW);

    REQUIRE(module != NULL);
#define FIND(name, args)                                                       \
    gpu.kernels[RONDEL_GPU_##name] =                                           \
        find(module, "rondel_" #name, sizeof(args));
#define FIND_MOVE(name) FIND(name, rondel_move_args)
#define FIND_REDUCTION(name) FIND(name, rondel_reduce_args)
#define FIND_INT8(name) FIND(name, rondel_int8_args)
#define FIND_ADASUM(name) FIND(name, rondel_adasum_args)
    RONDEL_CUDA_MOVES(FIND_MOVE)
    RONDEL_CUDA_INT8(FIND_INT8)
    RONDEL_CUDA_ADASUM(FIND_ADASUM)
    RONDEL_CUDA_REDUCTIONS(FIND_REDUCTION)
    return (rondel_gpu_stream){.gpu = &gpu, .status = &status};
}
