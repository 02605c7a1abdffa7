/* Modules and launches. A kernel must be in the image that the caller loads,
 * though what runs is its source, compiled for the host. */
#include "ops/cuda/kernels/kernels.h"
#include "test/cuda/fatbin.h"
#include "test/cuda/standin/standin.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_KERNELS = 64, MAX_BLOCK_THREADS = 1024, MAX_ARGUMENT_BYTES = 4096 };

struct CUfunc_st {
    CUcontext context;
    const standin_kernel *kernel;
};

struct CUmod_st {
    fatbin_entry code;
    struct CUfunc_st functions[MAX_KERNELS];
};

typedef struct launch {
    const standin_kernel *kernel;
    unsigned blocks, threads;
    _Alignas(max_align_t) char arguments[MAX_ARGUMENT_BYTES];
} launch;

static unsigned launches[MAX_KERNELS], most_blocks[MAX_KERNELS];
static atomic_bool held[MAX_KERNELS];

static CUresult load(CUmodule *module, const void *image)
{
    bool is_text = strncmp(image, "//", 2) == 0;
    fatbin_entry code = {.data = image};

    for (int i = 0; !is_text && !code.is_cubin; i++)
        if (!fatbin_entry_at(image, i, &code))
            return CUDA_ERROR_INVALID_IMAGE;
    *module = standin_allocate(sizeof **module);
    (*module)->code = code;
    for (int i = 0; standin_kernels[i].name; i++)
        (*module)->functions[i] =
            (struct CUfunc_st){standin_current(), &standin_kernels[i]};
    standin_live++;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return STANDIN_CALL(NEEDS_CONTEXT, load(module, image));
}

static CUresult unload(CUmodule module)
{
    free(module);
    standin_live--;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    return STANDIN_CALL(NEEDS_CONTEXT, unload(hmod));
}

static bool has_kernel(const fatbin_entry *code, const char *name)
{
    char heading[80];

    snprintf(heading, sizeof heading, ".entry %s(", name);
    return code->is_cubin ? fatbin_has_kernel(code, name)
                          : strstr(code->data, heading) != NULL;
}

static CUresult find(CUfunction *function, CUmodule module, const char *name)
{
    for (int i = 0; standin_kernels[i].name; i++) {
        if (strcmp(standin_kernels[i].name, name) == 0 &&
            has_kernel(&module->code, name)) {
            *function = &module->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    return STANDIN_CALL(NEEDS_CONTEXT, find(hfunc, hmod, name));
}

static CUresult run(CUcontext context, const void *arguments)
{
    const launch *job = arguments;

    while (atomic_load(&held[job->kernel - standin_kernels])) {
        standin_set_stalled(true);
        usleep(200);
    }
    standin_set_stalled(false);
    return standin_run_grid(job->kernel, context, job->blocks, job->threads,
                            job->arguments);
}

static void count_launch(const launch *job, CUstream stream)
{
    const rondel_reduce_args *reduce = (const void *)job->arguments;
    const rondel_move_args *move = (const void *)job->arguments;
    uint64_t bytes = 0;

    if (strstr(job->kernel->name, "quantize") ||
        strstr(job->kernel->name, "adasum"))
        return;
    if (strstr(job->kernel->name, "reduce")) {
        standin_add_queued(stream, REDUCE_LAUNCHES, 1);
        standin_add_queued(stream, REDUCE_BYTES,
                           (uint64_t)reduce->words * RONDEL_WORD_BYTES);
        return;
    }
    for (uint32_t i = 0; i < move->piece_count; i++)
        bytes += move->pieces[i].wire_bytes;
    standin_add_queued(stream, MOVE_LAUNCHES, 1);
    standin_add_queued(stream, MOVE_BYTES, bytes);
}

static CUresult start(CUfunction function, unsigned blocks, unsigned threads,
                      CUstream stream, const void *arguments)
{
    launch job = {function->kernel, blocks, threads, {0}};
    ptrdiff_t index = job.kernel - standin_kernels;

    if (function->context != standin_current())
        return CUDA_ERROR_INVALID_HANDLE;
    if (blocks == 0 || threads == 0 || threads > MAX_BLOCK_THREADS ||
        job.kernel->argument_bytes > sizeof job.arguments)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(job.arguments, arguments, job.kernel->argument_bytes);
    launches[index]++;
    if (blocks > most_blocks[index])
        most_blocks[index] = blocks;
    count_launch(&job, stream);
    return standin_queue(stream, run, &job, sizeof job);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY,
                        unsigned gridDimZ, unsigned blockDimX,
                        unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra)
{
    if (gridDimY * gridDimZ * blockDimY * blockDimZ != 1 || sharedMemBytes ||
        extra)
        return CUDA_ERROR_NOT_SUPPORTED;
    return STANDIN_CALL(
        NEEDS_CONTEXT, start(f, gridDimX, blockDimX, hStream, kernelParams[0]));
}

static int index_of(const char *kernel)
{
    for (int i = 0; standin_kernels[i].name; i++)
        if (strcmp(standin_kernels[i].name, kernel) == 0)
            return i;
    standin_abort("no kernel has that name");
}

unsigned standin_launches(const char *kernel)
{
    unsigned count;

    pthread_mutex_lock(&standin_lock);
    count = launches[index_of(kernel)];
    pthread_mutex_unlock(&standin_lock);
    return count;
}

unsigned standin_take_most_blocks(const char *kernel)
{
    int index = index_of(kernel);
    unsigned blocks;

    pthread_mutex_lock(&standin_lock);
    blocks = most_blocks[index];
    most_blocks[index] = 0;
    pthread_mutex_unlock(&standin_lock);
    return blocks;
}

void standin_hold(const char *kernel, bool hold)
{
    atomic_store(&held[index_of(kernel)], hold);
}

/* A driver has every version of a call, and the engine loads the first. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
__attribute__((visibility("default"))) CUresult
cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
#endif
