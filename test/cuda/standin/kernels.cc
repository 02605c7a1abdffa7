/* The engine's kernels, run by a loop, with every memory access checked. */
#include "test/cuda/standin/kernels.h"

#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

namespace
{

struct Index {
    unsigned x;
};

thread_local Index gridDim, blockIdx, threadIdx;
thread_local CUcontext running_context;
thread_local CUresult fault;

void *translate(uint64_t address, size_t bytes)
{
    void *place = standin_translate(running_context, address, bytes);

    if (address % bytes != 0)
        fault = CUDA_ERROR_MISALIGNED_ADDRESS;
    else if (!place)
        fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    return fault == CUDA_SUCCESS ? place : nullptr;
}

template <typename T> T load(uint64_t address)
{
    T value = {};

    if (const void *place = translate(address, sizeof value))
        memcpy(&value, place, sizeof value);
    return value;
}

template <typename T> void store(uint64_t address, T value)
{
    if (void *place = translate(address, sizeof value))
        memcpy(place, &value, sizeof value);
}

void add_atomically(uint64_t address, uint64_t value)
{
    if (void *place = translate(address, sizeof value))
        __atomic_fetch_add(static_cast<uint64_t *>(place), value,
                           __ATOMIC_RELAXED);
}

} // namespace

/* The build has -ffp-contract=off, and streams run in the default mode. */
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __dadd_rn(a, b) ((a) + (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))
#define __fdiv_rn(a, b) ((a) / (b))
#define __ddiv_rn(a, b) ((a) / (b))

/* A kernel takes kilobytes by value, which inlining saves copying. */
#undef __global__
#define __global__ inline __attribute__((always_inline))

#include "ops/cuda/kernels/adasum.cuh"
#include "ops/cuda/kernels/int8.cuh"
#include "ops/cuda/kernels/move.cuh"
#include "ops/cuda/kernels/reduce.cuh"

#define KERNEL(name, Args)                                                     \
    {"rondel_" #name, sizeof(Args), [](const void *arguments) {                \
         rondel_##name(*static_cast<const Args *>(arguments));                 \
     }},
#define MOVE(name) KERNEL(name, rondel_move_args)
#define REDUCTION(name) KERNEL(name, rondel_reduce_args)
#define INT8(name) KERNEL(name, rondel_int8_args)
#define ADASUM(name) KERNEL(name, rondel_adasum_args)

const standin_kernel standin_kernels[] = {
    RONDEL_CUDA_MOVES(MOVE) RONDEL_CUDA_REDUCTIONS(REDUCTION)
        RONDEL_CUDA_INT8(INT8) RONDEL_CUDA_ADASUM(ADASUM){}};

CUresult standin_run_grid(const standin_kernel *kernel, CUcontext context,
                          unsigned blocks, unsigned threads,
                          const void *arguments)
{
    running_context = context;
    fault = CUDA_SUCCESS;
    gridDim.x = blocks;
    for (blockIdx.x = blocks; blockIdx.x-- > 0 && fault == CUDA_SUCCESS;)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            kernel->run_thread(arguments);
    return fault;
}
