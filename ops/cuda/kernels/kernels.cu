/*
 * The module of GPU kernels. Builds use kernels.ptx, so run ./dev ptx after any
 * change here or in the headers.
 *
 * The kernels reach memory only through the three functions below, and their
 * threads never cooperate. The tests can therefore run the same source on the
 * CPU, with their own such functions and a loop over blocks and threads.
 */
#include <stdint.h>

/* Each byte is touched once, so accesses bypass the first-level cache. */
template <typename T> static __device__ T load(uint64_t address)
{
    return __ldcg(reinterpret_cast<const T *>(address));
}

template <typename T> static __device__ void store(uint64_t address, T value)
{
    __stcg(reinterpret_cast<T *>(address), value);
}

static __device__ void add_atomically(uint64_t address, uint64_t value)
{
    asm volatile("red.global.add.u64 [%0], %1;" : : "l"(address), "l"(value));
}

#include "ops/cuda/kernels/adasum.cuh"
#include "ops/cuda/kernels/int8.cuh"
#include "ops/cuda/kernels/move.cuh"
#include "ops/cuda/kernels/reduce.cuh"
